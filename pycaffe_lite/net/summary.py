"""What each layer of a net holds and costs, counted on its traced graph."""

from dataclasses import dataclass

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.integers import IntegerConvolve
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape, View
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.parameters import Parameter
from pycaffe_lite.net.tracing import Trace
from pycaffe_lite.net.wiring import Node


@dataclass(frozen=True)
class LayerSummary:
    name: str
    type: str
    tops: dict[str, Shape]
    parameters: int  # Stored values, statistics included. A shared blob counts for the first layer that has it.
    multiply_adds: int  # Of the convolutions and inner products in one forward pass of the whole batch.


def summarise(net: Net) -> list[LayerSummary]:
    """One row for each layer, at the present shapes of the inputs. Nothing is computed or compiled."""
    shapes, rows, counted = net.engine.reshape(), [], set[Parameter]()
    for node in (node for node in net.engine.nodes if not node.is_added):
        own = {blob.parameter: blob.count for blob in node.blobs if blob.parameter not in counted}
        counted.update(own)
        tops = {top.name: shapes[top] for top in node.tops if top.is_named}
        work = _multiply_adds(node, [shapes[value] for value in node.bottoms])
        rows.append(LayerSummary(node.name, node.layer.spec.type, tops, sum(own.values()), work))
    return rows


def _multiply_adds(node: Node, shapes: list[Shape]) -> int:
    if not (node.blobs and isinstance(node.layer, GraphLayer)):  # Average pooling convolves too, but only adds.
        return 0
    trace = Trace(View.dense, lambda parameter: View.dense(parameter.value.shape))
    tops = trace.run(node, [fn.source(View.dense(shape)) for shape in shapes])
    # Along the gradient's path, a layer of several binary bases is the one product that they stand for.
    tensors = ancestors(tops, lambda tensor: tensor.inputs)
    return sum(_products(tensor) for tensor in tensors if isinstance(tensor.op, ops.Filtering | IntegerConvolve))


def _products(tensor: Tensor) -> int:
    given, filters, *_ = tensor.inputs
    filtered = tensor if isinstance(tensor.op, ops.Convolve | IntegerConvolve) else given
    return filtered.size * filters.size // filters.shape[0]
