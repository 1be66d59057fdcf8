"""Saving a solver, and bringing one back exactly."""

from __future__ import annotations

import glob
import logging
import os
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.solverstate import SolverState, read_solverstate, write_solverstate
from pycaffe_lite.formats.weights import check_serialisable, fits
from pycaffe_lite.net.arena import Slot
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.solver.rates import steps_passed

if TYPE_CHECKING:
    from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)


class Snapshots:
    """With `average_decay`, the .caffemodel has the averaged weights, and the trained ones follow the history."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver

    def path(self, ending: str) -> Path:
        """As in Caffe, the solver file's name stands in for a missing prefix, or completes one that is a folder."""
        solver = self._solver
        prefix, stem = solver.param.snapshot_prefix.replace("\\", "/"), solver.path.stem if solver.path else "solver"
        if not prefix:
            prefix = str(solver.path.with_name(stem)) if solver.path else stem
        elif prefix.endswith("/") or Path(prefix).is_dir():
            prefix = str(Path(prefix, stem))
        return Path(f"{prefix}_{ending}")

    def latest(self) -> Path | None:
        """The newest solver state under this prefix."""
        start = self.path("iter_")
        return max(start.parent.glob(f"{glob.escape(start.name)}*.solverstate*"), key=os.path.getmtime, default=None)

    def check(self) -> None:
        """Fail now, and not after the training, if a snapshot could not be written."""
        atomic.check_writable(self.path("iter").parent)
        if self._is_hdf5:
            require("h5py", "hdf5")
        else:
            weights = sum(blob.count for blobs in self._solver.net.params.values() for blob in blobs)
            history = sum(prod(slot.shape) for slot in self._state_slots())
            check_serialisable(max(weights * (1 + self._solver.param.snapshot_diff), history))

    def save_weights(self, label: str) -> Path:
        solver, net = self._solver, self._solver.net
        weights = solver.read_weights()
        for name, arrays in weights.items():
            if not all(np.isfinite(array).all() for array in arrays):
                raise solver.diverged(f"the weights of layer '{name}' are not finite")
        path = self._file(f"{label}.caffemodel")
        logger.info("Snapshotting to %s file %s", self._format_name, path)
        net.save_weights(path, weights, net.read_diffs() if solver.param.snapshot_diff else None)
        return path

    def save(self) -> tuple[Path, Path]:
        """The state is written last, so that it never names weights that are not there."""
        solver = self._solver
        weights, path = self.save_weights(f"iter_{solver.iter}"), self._file(f"iter_{solver.iter}.solverstate")
        state = SolverState(
            iteration=solver.iter,
            learned_net=os.fspath(weights),
            history=[slot.read() for slot in self._state_slots()],
            current_step=steps_passed(solver.param, max(solver.iter - 1, 0)),
            solver_type=solver.type,
            random_seed=solver.net.seed,
            train_draw=solver.net.passes * solver.batch_size,
            recent_losses=list(solver.recent_losses),
            best_score=solver.best_score,
            layer_states=[state for _, state in sorted(solver.net.engine.states.items())],
        )
        logger.info("Snapshotting solver state to %s file %s", self._format_name, path)
        write_solverstate(path, state)
        return weights, path

    def restore(self, path: StrPath) -> None:
        solver, net = self._solver, self._solver.net
        state = read_solverstate(path)
        self._check_state(state, path)
        if state.learned_net:
            net.copy_from(state.learned_net, strict=True)
        solver.updater.restart_averages()
        for slot, values in zip(self._state_slots(), state.history, strict=False):
            slot.write(values)
        net.engine.states.update(zip(sorted(net.engine.states), state.layer_states, strict=False))
        if state.random_seed is not None:
            for one in (net, *solver.test_nets):
                one.seed = state.random_seed
        passes = state.iteration * solver.param.iter_size * solver.team.size
        if state.train_draw is not None:
            passes = -(-state.train_draw // solver.batch_size)
        net.passes = passes + solver.team.rank
        solver.iter, solver.best_score = state.iteration, state.best_score
        solver.recent_losses.clear()
        solver.recent_losses.extend(state.recent_losses)

    def _check_state(self, state: SolverState, path: StrPath) -> None:
        solver = self._solver
        if state.solver_type not in (None, solver.type):
            raise CaffeError(
                f"{path} was written by the {state.solver_type} solver, and this one is {solver.type}. "
                "Set the same type, or start from its .caffemodel with --weights."
            )
        slots, count = self._state_slots(), len(solver.net.engine.parameters.unique)
        squares = [flag for flag in solver.updater.rule.history for _ in range(count)]
        if (
            len(state.history) not in (len(squares), len(slots))
            or not all(fits(array.shape, slot.shape) for array, slot in zip(state.history, slots, strict=False))
            or any(flag and (array < 0).any() for array, flag in zip(state.history, squares, strict=False))
        ):
            raise CaffeError(
                f"The history in {path} is not that of the {solver.type} solver on {solver.net.source}. Use the net, "
                "the type and the average_decay that wrote it, or start from its .caffemodel with --weights."
            )
        if not all(np.isfinite(array).all() for array in state.history):
            raise CaffeError(f"The history in {path} is not finite. Resume from an earlier snapshot.")

    def _state_slots(self) -> list[Slot]:
        updater, parameters = self._solver.updater, self._solver.net.engine.parameters.unique
        history = [slots[parameter] for slots in updater.history for parameter in parameters]
        return history + [parameter.value for parameter in parameters if updater.averages]

    @property
    def _is_hdf5(self) -> bool:
        return self._solver.param.snapshot_format == caffe_pb2.SolverParameter.HDF5

    @property
    def _format_name(self) -> str:
        return "HDF5" if self._is_hdf5 else "binary proto"

    def _file(self, ending: str) -> Path:
        return self.path(f"{ending}.h5" if self._is_hdf5 else ending)
