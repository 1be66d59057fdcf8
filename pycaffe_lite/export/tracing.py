"""A whole net as one tensor graph, from its inputs and its weights to its outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export.idioms import IDIOMS
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.tensor import Tensor, originating_in
from pycaffe_lite.graph.view import View
from pycaffe_lite.layers.base import HostLayer
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.tracing import Trace
from pycaffe_lite.net.wiring import Value


@dataclass(frozen=True)
class Graph:
    name: str
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    constants: dict[Tensor, np.ndarray]  # The values of every other source.
    tensors: list[Tensor]  # All that the outputs need, oldest first.
    batch: int | None  # If set, a length that this divides grows with the batch, and no other does.
    has_state: bool


def trace_net(net: Net, outputs: Sequence[str], batch: int | None = None) -> Graph:
    """Trace at the shapes of the net's inputs, or with `batch` as their first length."""
    _refuse_host_layers(net)
    trace = Trace(View.dense, lambda parameter: View.dense(parameter.value.shape))
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    inputs = {name: fn.source(View.dense((batch, *shape[1:]) if batch else shape)) for name, shape in shapes.items()}
    tensors: dict[Value, Tensor] = {}
    for node in net.engine.nodes:
        if node.is_source:
            tops = [inputs[top.name] for top in node.tops]
        else:
            bottoms = [tensors[value] for value in node.bottoms]
            tops = trace.run(node, bottoms)
            if trace.key is not None:
                raise node.error("it draws random numbers, which an ONNX model cannot repeat. Remove its phase.")
            if (idiom := IDIOMS.get(node.layer.spec.type)) and not node.is_added:
                with originating_in(node.name):
                    tops[0] = idiom(node.layer.spec, bottoms[0], tops[0], *trace.weights)
        tensors.update(zip(node.tops, tops, strict=True))
    latest = {value.name: resolve(tensor) for value, tensor in tensors.items()}
    results = {name: latest[name] for name in outputs}
    constants = {tensor: parameter.value.read().reshape(tensor.shape) for parameter, tensor in trace.sources.items()}
    constants |= {state: np.zeros(state.shape, np.float32) for state in trace.states.values()}
    needed = ancestors(results.values(), operands)
    return Graph(net.name or "net", inputs, results, constants, needed, batch, bool(trace.states))


def _refuse_host_layers(net: Net) -> None:
    nodes = [node for node in net.engine.nodes if isinstance(node.layer, HostLayer) and node.layer.spec.type != "Input"]
    if nodes:
        listed = ", ".join(f"'{node.name}' ({node.layer.spec.type})" for node in nodes)
        before = ",".join(value.name for value in nodes[0].bottoms if value.name not in net.inputs)
        advice = f" To export what comes before, give --blobs={before}" if before else ""
        raise CaffeError(f"{net.source}: these layers run in Python, and cannot be exported: {listed}.{advice}")
