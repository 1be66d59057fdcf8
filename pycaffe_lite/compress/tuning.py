"""Train a pruned or rounded model, so that it wins back its accuracy."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.statistics import forgetful
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.prototxt import write_prototxt
from pycaffe_lite.graph.device import Device
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)

Watcher = Callable[[Solver], AbstractContextManager[object]]

STATISTICS_BATCHES = 50


def fine_tune(
    model: Model, solver_file: StrPath, prefix: StrPath, watch: Watcher = nullcontext, device: Device | None = None
) -> Model:
    """Train with the file's settings. The pair and PREFIX_solver.prototxt come first, so that `train` can resume."""
    model = forgetful(model)
    solver = model.solver(solver_file, prefix, device)
    net_path, weights_path = model.save(prefix)
    _write_solver(solver, net_path, weights_path)
    with watch(solver):
        model = model.trained_by(solver)
    if not any(spec.type == "BatchNorm" for spec in model.net.layer):
        return model
    # BatchNorm averages over a thousand iterations by default, and after a short run most of those are out of date.
    solver.net.copy_from(forgetful(model).arrays())
    for _ in range(STATISTICS_BATCHES):
        solver.net.forward()
    return replace(model, weights={**model.weights, **solver.net.read_weights()})


def _write_solver(solver: Solver, net: Path, weights: Path) -> None:
    path = net.with_name(f"{net.stem}_solver.prototxt")
    if solver.path is not None and path.exists() and path.samefile(solver.path):
        return  # It is the user's own.
    options = caffe_pb2.SolverParameter()
    options.CopyFrom(solver.param)
    options.ClearField("net_param")
    options.net, options.snapshot_prefix = str(net.absolute()), str(net.absolute().with_suffix(""))
    options.weights.append(str(weights.absolute()))
    write_prototxt(path, options)
    logger.info("If this run is stopped, resume it with: pycaffe-lite train --solver %s --snapshot STATE", path)
