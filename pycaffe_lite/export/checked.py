"""Exporting a net, and proving on ONNX Runtime that the model computes what the net does."""

import itertools
import logging
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export.tracing import Graph, trace_net
from pycaffe_lite.export.translation import Translation
from pycaffe_lite.extras import require
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.graph.integers import Integral
from pycaffe_lite.limits import MAX_MESSAGE_BYTES
from pycaffe_lite.net.deploy import Shapes, make_deploy
from pycaffe_lite.net.net import Net, Weights, load_net
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.simd.threads import thread_count

logger = logging.getLogger(__name__)

TOLERANCE = 1e-4  # Of an output's largest value, or absolute if that is below 1.
# ONNX scales sums in floats and rounds once, so some integers differ by a step, and later layers pass that on.
INTEGER_TOLERANCE = 0.25


@dataclass(frozen=True)
class Exported:
    model: Any  # The onnx.ModelProto.
    has_dynamic_batch: bool
    error: float  # The largest that the check saw, measured as TOLERANCE is.


def export_onnx(
    model: StrPath | caffe_pb2.NetParameter,
    weights: Weights | None,
    output: StrPath | None = None,
    *,
    shapes: Shapes | None = None,
    blobs: Sequence[str] = (),
    dynamic_batch: bool = True,
    tolerance: float | None = None,
    source: str = "The net",
) -> Exported:
    """Export the deploy form of a net, up to `blobs` if given. Nothing is written unless the check passes."""
    if isinstance(model, str | os.PathLike):
        source, model = os.fspath(model), load_net(model)
    runtime = _onnx_runtime()
    net = Net(make_deploy(model, shapes, blobs, source), caffe_pb2.TEST, source=source)
    net.copy_from(*([] if weights is None else [weights]), strict=True)
    fixed = trace_net(net, blobs or net.outputs)
    if sum(array.nbytes for array in fixed.constants.values()) > MAX_MESSAGE_BYTES:
        raise CaffeError(f"The weights of {source} are past the 2 GiB that one ONNX file holds. Export a part of it.")
    has_integers = any(isinstance(tensor.op, Integral) for tensor in fixed.tensors)
    limit = (INTEGER_TOLERANCE if has_integers else TOLERANCE) if tolerance is None else tolerance
    if fixed.has_state:
        logger.warning("The recurrent state starts from zero at each run. To carry it over, set expose_hidden.")

    def checked(graph: Graph, batches: Sequence[int | None]) -> Exported:
        built = Translation(graph).run()
        run = _session(runtime, built, source)
        error = max(_error(net, fixed, batch, run, limit) for batch in batches)
        return Exported(built, graph.batch is not None, error)

    result = None
    sizes = {tensor.shape[:1] for tensor in fixed.inputs.values()}
    if dynamic_batch and len(sizes) == 1 and not fixed.has_state:
        try:
            result = checked(trace_net(net, list(fixed.outputs), _foreign_prime(fixed)), (1, 2))
        except CaffeError as error:
            logger.info("The batch size is fixed, since the model does not work at others. %s", error)
    result = result or checked(fixed, [None])
    if output is not None:
        atomic.write_bytes(output, result.model.SerializeToString())
    return result


def _onnx_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = require("onnxruntime", "onnx")
    runtime.disable_telemetry_events()  # In case it was loaded already.
    return runtime


def _foreign_prime(graph: Graph) -> int:
    """A batch size that divides no length in the graph, so that tracing with it marks those that follow the batch."""
    lengths = {length for tensor in graph.tensors for length in tensor.shape if length}
    primes = (n for n in itertools.count(3) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    return next(prime for prime in primes if all(length % prime for length in lengths))


def _session(runtime: Any, model: Any, source: str) -> Callable[[dict[str, np.ndarray]], list[np.ndarray]]:
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Its errors come as exceptions.
    options.intra_op_num_threads = thread_count()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Or its int8 sums saturate without VNNI.
    session = None

    def run(inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        nonlocal session
        try:
            session = session or runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            return session.run(None, inputs)
        except Exception as error:  # Its exceptions have no common base.
            raise CaffeError(f"ONNX Runtime cannot run the export of {source}: {error}") from error

    return run


def _error(net: Net, graph: Graph, batch: int | None, run: Callable[[Any], list[np.ndarray]], limit: float) -> float:
    rng, inputs = np.random.default_rng(0), dict[str, Any]()
    for name, tensor in graph.inputs.items():
        inputs[name] = rng.random((batch, *tensor.shape[1:]) if batch else tensor.shape, np.float32)
        net.blobs[name].reshape(*inputs[name].shape)
    results, worst = run(inputs), 0.0
    expected = net.forward(list(graph.outputs), **inputs)
    for name, got in zip(graph.outputs, results, strict=True):
        want = expected[name]
        if not np.isfinite(want).all():
            raise CaffeError(f"{net.source}: '{name}' is not finite for inputs from 0 to 1. Check the weights.")
        error = np.abs(got - want).max(initial=0) / np.abs(want).max(initial=1) if got.shape == want.shape else np.inf
        if not error <= limit:
            raise CaffeError(
                f"{net.source}: ONNX Runtime's '{name}' differs from the net's by {error:.2g}, and {limit:g} is "
                "allowed. If that is the rounding of a sensitive net, raise --tolerance."
            )
        worst = max(worst, float(error))
    return worst
