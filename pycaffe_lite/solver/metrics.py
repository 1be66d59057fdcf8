"""A run's record: its metrics as a CSV file, and its best weights."""

from __future__ import annotations

import csv
import io
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.tables import as_text
from pycaffe_lite.solver.evaluation import Evaluation, Outputs, read_outputs
from pycaffe_lite.solver.observers import Observer

if TYPE_CHECKING:
    from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)

COLUMNS = ("iteration", "net", "name", "value")


class MetricsFile(Observer):
    """One row for each number. A run that starts at `iteration` keeps the rows from before it."""

    def __init__(self, path: Path, iteration: int) -> None:
        self.path = path
        old = path.read_bytes() if iteration and path.is_file() else b""
        whole_lines = old[: old.rfind(b"\n") + 1].decode("utf-8-sig", "replace")  # A kill may have cut the last.
        rows = csv.reader(io.StringIO(whole_lines, newline=""))
        earlier = [row for row in rows if row and row[0].isdecimal() and int(row[0]) < iteration]
        atomic.write_bytes(path, _encode([COLUMNS, *earlier]))

    def on_display(self, solver: Solver) -> None:
        own = {"total_loss": solver.smoothed_loss, "lr": solver.lr}
        self._append(solver.iter, "train", own | _means(read_outputs(solver.net)))

    def on_test(self, solver: Solver, index: int, result: Evaluation) -> None:
        total = {"total_loss": result.loss} if solver.test_nets[index].engine.has_loss else {}
        self._append(solver.iter, f"test{index or ''}", total | _means(result.outputs))

    def _append(self, iteration: int, net: str, numbers: dict[str, float]) -> None:
        rows = [(iteration, net, as_text(name), f"{value:.7g}") for name, value in numbers.items()]
        with atomic.reporting(self.path), self.path.open("ab") as file:
            file.write(_encode(rows))


class BestKeeper(Observer):
    """Saves the weights whenever the test output that `keep_best` names is better than ever."""

    def __init__(self, solver: Solver) -> None:
        self._name = name = solver.param.keep_best
        self._index = next((index for index, net in enumerate(solver.test_nets) if name in net.outputs), -1)
        if self._index < 0:
            known = [output for net in solver.test_nets for output in net.outputs]
            advice = did_you_mean(name, known) or (f" Choose from {known}." if known else " Set test_interval.")
            raise CaffeError(f"{solver.source}: keep_best is '{name}', but no test net has that output.{advice}")
        is_loss = solver.test_nets[self._index].blob_loss_weights[name] > 0 or "loss" in name.lower()
        is_lowest = solver.param.best_is_lowest if solver.param.HasField("best_is_lowest") else is_loss
        self._sign = -1 if is_lowest else 1

    def on_test(self, solver: Solver, index: int, result: Evaluation) -> None:
        score = _means(result.outputs).get(self._name, math.nan) if index == self._index else math.nan
        if self._sign * score > (-math.inf if solver.best_score is None else self._sign * solver.best_score):
            logger.info("The best %s so far is %g, at iteration %d", self._name, score, solver.iter)
            solver.snapshots.save_weights("best")
            solver.best_score = score


def _means(outputs: Outputs) -> dict[str, float]:
    return {name: float(values.mean()) for name, values in outputs.items() if values.size}


def _encode(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
