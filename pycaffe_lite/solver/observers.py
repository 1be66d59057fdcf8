"""Ways to watch, or to join in, a solver's work."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pycaffe_lite.solver.evaluation import Evaluation, read_outputs, score_lines

if TYPE_CHECKING:
    from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)


class Observer:
    """Add one to `solver.observers`. The methods are in the order in which an iteration calls them."""

    def on_test_batch(self, solver: Solver) -> None:
        """A test goes on."""

    def on_test(self, solver: Solver, index: int, result: Evaluation) -> None:
        """Test net `index` has been scored."""

    def on_start(self, solver: Solver) -> None:
        """The forward pass is next."""

    def on_gradients(self, solver: Solver) -> None:
        """The parameters' diffs and `solver.loss` are complete, and may be changed before the update."""

    def on_display(self, solver: Solver) -> None:
        """The iteration is one in `display`."""

    def on_snapshot(self, solver: Solver, weights: Path, state: Path) -> None:
        """Both files are whole."""

    def on_iteration(self, solver: Solver) -> None:
        """The weights are updated, and `solver.iter` has moved on."""


@dataclass
class Callbacks(Observer):
    """What pycaffe's `add_callback` takes."""

    start: Callable[[], object]
    gradients_ready: Callable[[], object]

    def on_start(self, solver: Solver) -> None:
        self.start()

    def on_gradients(self, solver: Solver) -> None:
        self.gradients_ready()


class Log(Observer):
    """Caffe's lines, which people parse."""

    def on_test(self, solver: Solver, index: int, result: Evaluation) -> None:
        logger.info("Tested on %s", result.coverage)
        if solver.param.test_compute_loss:
            logger.info("Test loss: %g", result.loss)
        for number, line in enumerate(score_lines(solver.test_nets[index], result.outputs)):
            logger.info("    Test net output #%d: %s", number, line)

    def on_display(self, solver: Solver) -> None:
        if logger.isEnabledFor(logging.INFO):
            logger.info("Iteration %d, loss = %g", solver.iter, solver.smoothed_loss)
            for number, line in enumerate(score_lines(solver.net, read_outputs(solver.net))):
                logger.info("    Train net output #%d: %s", number, line)
            logger.info("Iteration %d, lr = %g", solver.iter, solver.lr)
