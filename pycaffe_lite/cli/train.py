from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.parsing import UsageError
from pycaffe_lite.cli.running import SharedCommand

if TYPE_CHECKING:
    from pycaffe_lite.mpi.team import Team
    from pycaffe_lite.solver.solver import Solver

Effect = Literal["stop", "snapshot", "none"]


class Command(SharedCommand):
    """Train a net, or resume or fine-tune one.

      pycaffe-lite train --solver solver.prototxt
      pycaffe-lite train --solver solver.prototxt --snapshot lenet_iter_5000.solverstate
      pycaffe-lite train --solver solver.prototxt --weights pretrained.caffemodel
      mpiexec -n 4 pycaffe-lite train --solver solver.prototxt

    Snapshots and PREFIX_metrics.csv go where the solver's snapshot_prefix says. Ctrl+C writes a snapshot and stops.
    """

    solver: str = flag("The solver's prototxt file.")
    snapshot: str | None = flag("A .solverstate to resume from.", None)
    weights: list[str] = flag("One or more .caffemodel files to start from. Layers are matched by name.", [])
    sigint_effect: Effect = flag("What Ctrl+C does. To stop includes a snapshot.", "stop")
    sighup_effect: Effect = flag("What SIGHUP does.", "snapshot")

    def run_on(self, team: Team) -> None:
        from pycaffe_lite.cli.progress import showing_progress

        solver = self.create_solver(team)
        if self.snapshot:
            solver.restore(self.snapshot)
        with showing_progress(solver):
            solver.solve()

    def create_solver(self, team: Team) -> Solver:
        from pycaffe_lite.solver.solver import Solver, device_asked_by, load_solver

        if self.snapshot and self.weights:
            raise UsageError("Give --snapshot to resume, or --weights to fine-tune, but not both.")
        options = load_solver(self.solver)
        self.add_to(options.train_state)
        if self.snapshot or self.weights:
            options.weights[:] = self.weights
        device = self.device(team.local_rank, team.local_size) if self.gpu else device_asked_by(options, team)
        solver = Solver(options, device=device, path=self.solver, team=team)
        solver.signal_effects |= {"SIGINT": self.sigint_effect, "SIGHUP": self.sighup_effect}
        return solver
