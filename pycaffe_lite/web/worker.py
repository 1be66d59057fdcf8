"""The process in which the page's work runs. It reads one task as JSON, and prints events as lines of JSON."""

import json
import logging
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune import fine_tune, prune
from pycaffe_lite.compress.prune.filters import CRITERIA
from pycaffe_lite.compress.quantise import quantise
from pycaffe_lite.compress.report import compare
from pycaffe_lite.data.feed import FEED_TYPES
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.prototxt import write_prototxt
from pycaffe_lite.net.deploy import make_deploy
from pycaffe_lite.net.summary import summarise
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.simd.threads import set_threads
from pycaffe_lite.solver.observers import Observer
from pycaffe_lite.solver.solver import Solver
from pycaffe_lite.web.folder import Folder
from pycaffe_lite.web.loading import load
from pycaffe_lite.web.order import Order

_SECONDS_BETWEEN_EVENTS = 0.2


@cache
def _events() -> TextIO:
    """A private copy of stdout. Processes that this one starts must not hold the pipe open once it is killed."""
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return events


def tell(**event: Any) -> None:
    print(json.dumps(event), file=_events(), flush=True)


def describe(model: Model) -> dict[str, Any]:
    """The layers that cost something, for one record."""
    net = replace(model, net=make_deploy(model.net, source=model.source)).build()
    records = (next(iter(net.blobs.values())).shape or (1,))[0]
    layers = [
        {"name": row.name, "type": row.type, "shape": next(iter(row.tops.values()))[1:]}
        | {"parameters": row.parameters, "operations": row.multiply_adds // records}
        for row in summarise(net)
        if row.parameters
    ]
    return {"layers": layers, "trains": _has_data(model, caffe_pb2.TRAIN), "tests": _has_data(model, caffe_pb2.TEST)}


def shrink(model: Model, order: Order, output: Path) -> dict[str, Any]:
    if order.steps and not _has_data(model, caffe_pb2.TRAIN):
        raise CaffeError("Retraining needs training data. Choose some, or set the steps to 0.")
    if order.method == "int8":
        smaller, notes = _quantised(model), ["8-bit weights run in pycaffe-lite, and not in Caffe itself."]
    else:
        tell(stage="Choosing what to remove")
        ratio, operations = (None, order.amount) if order.method in CRITERIA else (order.amount, None)
        pruning = prune(model, order.method, ratio, operations=operations)
        model, notes = pruning.original, pruning.notes
        smaller = _retrained(pruning.model, order, output / "model") if order.steps else pruning.model
    smaller.save(output / "model")
    write_prototxt(output / "deploy.prototxt", make_deploy(smaller.net, source=model.source))
    tell(stage="Measuring size, time and accuracy")
    report = compare(model, smaller)
    (output / "report.md").write_text("\n\n".join([f"```\n{report}\n```", *notes]) + "\n", encoding="utf-8")
    return {"order": asdict(order), "notes": notes, **asdict(report)}


def _quantised(model: Model) -> Model:
    if not (model.weights and _has_data(model, caffe_pb2.TEST)):
        raise CaffeError("8-bit needs trained weights, and data from which to learn their range. Choose both.")
    tell(stage="Finding each layer's range of values")
    return quantise(model)


def _retrained(model: Model, order: Order, prefix: Path) -> Model:
    solver = caffe_pb2.SolverParameter(
        type="Nesterov", momentum=0.9, weight_decay=1e-4, random_seed=0, snapshot_after_train=False
    )
    solver.base_lr, solver.lr_policy = order.rate, "cosine"
    solver.max_iter, solver.warmup_iter, solver.average_loss = order.steps, order.steps // 20, 20
    with tempfile.TemporaryDirectory() as scratch:
        write_prototxt(path := Path(scratch, "solver.prototxt"), solver)
        return fine_tune(model, path, prefix, _showing_progress)


def _has_data(model: Model, phase: int) -> bool:
    return any(spec.type in FEED_TYPES for spec in select_layers(model.net, phase))


class _Progress(Observer):
    _told = 0.0

    def on_iteration(self, solver: Solver) -> None:
        if time.monotonic() > self._told + _SECONDS_BETWEEN_EVENTS:
            self._told = time.monotonic()
            tell(stage="Retraining", done=solver.iter, total=solver.param.max_iter, loss=solver.smoothed_loss)


@contextmanager
def _showing_progress(solver: Solver) -> Iterator[None]:
    tell(stage="Getting ready to retrain")
    with solver.observed_by([_Progress()]):
        yield


def main() -> None:
    task = json.load(sys.stdin)
    logging.basicConfig(format="%(message)s")
    tell(stage="Loading the model")
    if task["threads"]:
        set_threads(task["threads"])
    try:
        model = load(Folder("."), order := Order(**task["order"]))
        tell(result=shrink(model, order, Path(task["output"])) if task["output"] else describe(model))
    except (CaffeError, OSError) as error:
        tell(error=str(error))
    except KeyboardInterrupt:  # Ctrl+C in the server's terminal.
        tell(cancelled=True)
    except MemoryError:
        tell(error="Out of memory. Use a smaller batch or a smaller net.")


if __name__ == "__main__":
    main()
