"""pycaffe's Solver."""

from __future__ import annotations

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import numpy as np

from pycaffe_lite.devices.selection import choose_device, current_device, gpu_available, gpu_count
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.dialects import upgrade_solver
from pycaffe_lite.formats.paths import StrPath, resolve_paths
from pycaffe_lite.formats.prototxt import read_solver
from pycaffe_lite.formats.weights import read_weights
from pycaffe_lite.graph.device import Device
from pycaffe_lite.mpi.team import ALONE, Team
from pycaffe_lite.net.draws import new_seed
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.parameters import ParamBlob
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.solver.evaluation import Evaluation, Outputs, evaluate
from pycaffe_lite.solver.metrics import BestKeeper, MetricsFile
from pycaffe_lite.solver.nets import check_can_learn, create_nets
from pycaffe_lite.solver.observers import Callbacks, Log, Observer
from pycaffe_lite.solver.parallel import Averaging
from pycaffe_lite.solver.rates import check_policy, learning_rate
from pycaffe_lite.solver.rules import check_rule
from pycaffe_lite.solver.signals import DEFAULT_EFFECTS, SignalWatcher
from pycaffe_lite.solver.snapshots import Snapshots
from pycaffe_lite.solver.updater import Constraint, Updater

logger = logging.getLogger(__name__)


def load_solver(path: StrPath) -> caffe_pb2.SolverParameter:
    """Read a solver, and find the files that it names."""
    options = read_solver(path)
    resolve_paths(options, Path(path).parent)
    return options


def device_asked_by(options: caffe_pb2.SolverParameter, team: Team = ALONE) -> Device:
    """A file that does not mention `solver_mode` takes a GPU if there is one, and says nothing if there is none."""
    wants_gpu = options.solver_mode == options.GPU and (options.HasField("solver_mode") or gpu_available())
    if wants_gpu and team.local_rank and gpu_available():
        return choose_device((options.device_id + team.local_rank) % gpu_count())
    return choose_device(options.device_id if wants_gpu else None)


def _scripted_device(options: caffe_pb2.SolverParameter) -> Device:
    """As in pycaffe, `set_mode_gpu` decides and the file does not. A file that asks in vain still gets its notice."""
    return device_asked_by(options) if options.HasField("solver_mode") and not gpu_available() else current_device()


class Solver:
    """Trains the net that a solver file, or a SolverParameter message, describes.

    `path` is the file that a message came from. Without `device`, the solver follows `set_mode_gpu`, as in pycaffe.
    Every rank of `team` makes the same solver and the same calls. Its root alone logs scores and writes files.
    """

    type = ""  # Set by a subclass to override the file's.

    def __init__(
        self,
        solver: StrPath | caffe_pb2.SolverParameter,
        *,
        device: Device | None = None,
        path: StrPath | None = None,
        team: Team = ALONE,
    ) -> None:
        self.team = team
        if isinstance(solver, str | os.PathLike):
            path, self.param = solver, load_solver(solver)
        else:
            self.param = upgrade_solver(deepcopy(solver))
        self.path = None if path is None else Path(path)
        self.source = "The solver" if path is None else os.fspath(path)
        options = self.param
        options.type = self.type = self._choose_type()
        try:
            check_rule(options)
            check_policy(options)
        except CaffeError as error:
            raise CaffeError(f"{self.source}: {error}") from None

        seed = team.exchange(new_seed() if options.random_seed < 0 else options.random_seed)[0]
        self.net, self.test_nets = create_nets(options, self.source, device or _scripted_device(options), seed)
        if options.weights:
            files = [file.strip() for entry in options.weights for file in entry.split(",")]
            self.load_weights(*files)
        self.updater = Updater(self.net.engine, options)
        self._share_with_test_nets()

        self.iter = 0
        self.loss = math.nan  # Of the latest iteration.
        self.recent_losses: deque[float] = deque(maxlen=options.average_loss)
        self.best_score: float | None = None
        self.signal_effects = dict(DEFAULT_EFFECTS)
        self.observers: list[Observer] = [Averaging(self)] if team.size > 1 else []
        if team.is_root:
            self.observers += [Log(), *([BestKeeper(self)] if options.keep_best else [])]
        self._is_checked = False
        self._last_state: tuple[int, Path] | None = None

    def _choose_type(self) -> str:
        if self.type and self.param.HasField("type") and self.param.type != self.type:
            logger.warning(
                "%s has type %s, but %s is always %s, as in Caffe. Use get_solver to follow the file.",
                *(self.source, self.param.type, type(self).__name__, self.type),
            )
        return self.type or self.param.type

    def _share_with_test_nets(self) -> None:
        for net in self.test_nets:
            net.share_with(self.net, self.updater.averages)

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self)

    @property
    def lr(self) -> float:
        return learning_rate(self.param, self.iter)

    @property
    def smoothed_loss(self) -> float:
        return sum(self.recent_losses) / len(self.recent_losses) if self.recent_losses else math.nan

    @property
    def batch_size(self) -> int:
        """The rows of one pass."""
        if self.net.feeds:
            return self.net.feeds[0].feed.batch_size
        return max((next(iter(self.net.blobs.values())).shape or (1,))[0], 1)

    @property
    def rows_an_iteration(self) -> int:
        return self.batch_size * self.param.iter_size * self.team.size

    def load_weights(self, *files: StrPath) -> None:
        """Fine-tune: fill the layers whose names match, in the test nets too."""
        self.net.copy_from(*files)
        for net in self.test_nets:
            if own := net.params.keys() - self.net.params.keys():
                for file in files:
                    stored = read_weights(file)
                    net.engine.parameters.load({name: stored[name] for name in own & stored.keys()}, os.fspath(file))

    def read_weights(self) -> dict[str, list[np.ndarray]]:
        """The weights that tests and snapshots use: with `average_decay`, the averaged ones."""
        return self.net.read_weights(self.updater.averages)

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def add_callback(self, on_start: Callable[[], object], on_gradients_ready: Callable[[], object]) -> None:
        self.observers.append(Callbacks(on_start, on_gradients_ready))

    def constrain(self, blob: ParamBlob, constraint: Constraint) -> None:
        """Pass a parameter through `constraint`, a function of a tensor, as part of each update."""
        self.updater.constrain(blob.parameter, constraint)

    def step(self, iterations: int = 1) -> None:
        """Run iterations, with the tests and snapshots that fall among them."""
        options, engine = self.param, self.net.engine
        self._check()
        for _ in range(iterations):
            if self._is_due(options.test_interval) and (self.iter or options.test_initialization):
                self.test_all()
            for observer in self.observers:
                observer.on_start(self)
            if (count := options.iter_size) == 1:
                self.loss = engine.train(clear=True)
            else:
                self.net.clear_param_diffs()
                self.loss = sum(engine.train(clear=False) for _ in range(count)) / count
            for observer in self.observers:
                observer.on_gradients(self)
            if not math.isfinite(self.loss):
                node = engine.first_unsound()
                place = max(self.team.exchange(f", first in layer '{node.name}'" if node else ""))
                raise self.diverged(f"the loss is {self.loss}{place}")
            self.recent_losses.append(self.loss)
            if self._is_due(options.display):
                for observer in self.observers:
                    observer.on_display(self)
            self.apply_update()
            if self._is_due(options.snapshot):
                self.snapshot()
            for observer in self.observers:
                observer.on_iteration(self)

    def apply_update(self) -> None:
        """Update the weights from their diffs as they stand, and count an iteration."""
        self.updater.update(self.lr, self.iter)
        self.iter += 1

    def solve(self, resume_file: StrPath | None = None) -> None:
        """Train up to `max_iter`, write the metrics, and end with a snapshot and a test."""
        options = self.param
        if not options.HasField("max_iter") or options.max_iter < 0:
            raise CaffeError(f"{self.source} has no max_iter. Set it to the number of iterations to train for.")
        logger.info("Solving %s", self.net.name or self.net.source)
        logger.info("Learning Rate Policy: %s", options.lr_policy or "fixed")
        if resume_file is not None:
            self.restore(resume_file)
        self._check()
        watcher = SignalWatcher(self.signal_effects)
        with self.observed_by([*self._open_files(), watcher]), watcher.installed():
            self.step(options.max_iter - self.iter)
            if options.snapshot_after_train and (self._last_state is None or self._last_state[0] != self.iter):
                self.snapshot()
            if self._is_due(options.display):
                logger.info("Iteration %d, loss = %g", self.iter, self._final_loss())
            if self._is_due(options.test_interval):
                self.test_all()
        logger.info("Optimization Done.")

    def test_all(self) -> list[Evaluation]:
        return [self.test(index) for index in range(len(self.test_nets))]

    def test(self, index: int = 0) -> Evaluation:
        """Score one test net from its first record."""

        def on_batch(number: int, outputs: Outputs) -> None:
            for observer in self.observers:
                observer.on_test_batch(self)

        if not 0 <= index < len(self.test_nets):
            raise CaffeError(f"{self.source} has {len(self.test_nets)} test net(s). For one, set test_interval.")
        logger.info("Iteration %d, Testing net (#%d)", self.iter, index)
        self._share_with_test_nets()
        batches = self.param.test_iter[index] if self.param.test_iter else None
        result = evaluate(self.test_nets[index], batches, on_batch, self.team)
        for observer in self.observers:
            observer.on_test(self, index, result)
        return result

    def snapshot(self) -> None:
        """Write PREFIX_iter_N.caffemodel and PREFIX_iter_N.solverstate."""
        if self.team.is_root:
            weights, state = self.snapshots.save()
            self._last_state = self.iter, state
            for observer in self.observers:
                observer.on_snapshot(self, weights, state)

    def restore(self, state_file: StrPath) -> None:
        """Go on from a .solverstate, ours or Caffe's."""
        logger.info("Restoring previous solver status from %s", state_file)
        self.snapshots.restore(state_file)
        self._last_state = self.iter, Path(state_file)

    def diverged(self, cause: str) -> CaffeError:
        kept = f" The last good snapshot is {self._last_state[1]}." if self._last_state else ""
        return CaffeError(
            f"Training stopped at iteration {self.iter}: {cause}. "
            f"Lower base_lr, set clip_gradients, or check the scale of the data.{kept}"
        )

    def _is_due(self, interval: int) -> bool:
        return interval > 0 and self.iter % interval == 0

    def _check(self) -> None:
        """What must hold when the first step starts, by when a script may have set the weights."""
        if not self._is_checked:
            self.team.check_same(self._outline(), "their solver, net or data")
            check_can_learn(self.net)
            if self.team.is_root and (self.param.snapshot > 0 or self.param.keep_best):
                self.snapshots.check()
            if not self.iter:
                self.updater.restart_averages()
            self._is_checked = True

    def _outline(self) -> object:
        nets = [self.net, *self.test_nets]
        shapes = [parameter.value.shape for parameter in self.net.engine.parameters.unique]
        feeds = [(layer.feed.records, layer.feed.shapes) for net in nets for layer in net.feeds]
        return self.param.SerializeToString(), self.iter, shapes, feeds

    def _open_files(self) -> list[Observer]:
        options = self.param
        saves = options.snapshot_after_train or options.snapshot > 0 or options.snapshot_prefix
        if not (self.team.is_root and saves):
            return []
        self.snapshots.check()
        if not self.iter and (state := self.snapshots.latest()):
            logger.warning("This run replaces the files of an earlier one. To go on with that: --snapshot %s", state)
        return [MetricsFile(self.snapshots.path("metrics.csv"), self.iter)]

    @contextmanager
    def observed_by(self, observers: list[Observer]) -> Iterator[None]:
        """Add observers for a while."""
        self.observers.extend(observers)
        try:
            yield
        finally:
            self.observers[:] = [kept for kept in self.observers if all(kept is not gone for gone in observers)]

    def _final_loss(self) -> float:
        """Caffe ends with one more forward pass. Here it leaves the statistics and the data position as they were."""
        engine = self.net.engine
        statistics = {p.value: p.value.read() for p in engine.parameters.unique if not p.learnable}
        passes, states, losses = self.net.passes, dict(engine.states), self.recent_losses.copy()
        losses.append(engine.forward(engine.whole))
        self.net.passes, engine.states = passes, states
        for slot, values in statistics.items():
            slot.write(values)
        return sum(losses) / len(losses)


def get_solver(solver: StrPath | caffe_pb2.SolverParameter) -> Solver:
    """The solver of the type that the file names."""
    return Solver(solver)
