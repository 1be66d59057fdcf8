"""The Hessian of the loss times its gradient, by differentiating the backward pass.

A difference of two gradients will not do: it also sees each ReLU and maximum that flips between them.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.gradient import Gradients, gradients, pull_back
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.layers.pooling import places_of_maxima, window_taps
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.tracing import Trace
from pycaffe_lite.net.wiring import Value


def hessian_times_gradient(
    net: Net, shapes: Mapping[str, tuple[int, ...]], temperature: float
) -> dict[str, np.ndarray]:
    """On the net's next batch, for the first blob of each layer named. Softmax losses see scores / `temperature`."""
    device, nodes = net.device, net.engine.nodes
    batch = net.forward([top.name for node in nodes if node.is_source for top in node.tops])
    trace = Trace(device.new_view, lambda parameter: parameter.value.view)
    tensors: dict[Value, Tensor] = {}
    for node in nodes:
        bottoms = [tensors[value] for value in node.bottoms]
        if node.layer.spec.type == "SoftmaxWithLoss":
            bottoms[0] = bottoms[0] / temperature
        if node.is_source:
            tops = [fn.table(batch[top.name]) for top in node.tops]
        elif isinstance(node.layer, GraphLayer):
            tops = trace.run(node, bottoms)
        else:
            raise node.error("grasp needs second derivatives, which this layer lacks. Use snip or synflow.")
        tensors |= zip(node.tops, tops, strict=True)
    losses = {tensor: fn.full(tensor.shape, top.loss_weight) for top, tensor in tensors.items() if top.loss_weight}
    weights = {name: trace.sources[net.params[name][0].parameter] for name in shapes}
    first = gradients(losses, weights.values())
    second = gradients({gradient: fn.detach(gradient) for gradient in first.values()}, weights.values())
    plan = Plan(device, [list(second.values())])
    plan.run()
    results = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for name, weight in weights.items():
        if weight in second:
            device.download(plan.view(second[weight]), results[name].reshape(weight.shape))
    return results


@pull_back.register
def _(op: ops.FilterGradient, dw: Tensor, change: Tensor) -> Gradients:
    x, dy = dw.inputs
    return [
        fn.convolve_transposed(dy, change, op.window, op.groups, x.shape[2:]),
        fn.convolve(x, change, op.window, op.groups, dy.shape[2:]),
    ]


@pull_back.register
def _(op: ops.MaxPoolGradient, dx: Tensor, change: Tensor) -> Gradients:
    """Each window takes the value at the place of its maximum."""
    x, dy = dx.inputs
    size = dy.shape[2:]
    places = fn.table(np.arange(1, prod(x.shape[2:]) + 1).reshape(1, 1, *x.shape[2:]))
    chosen = places_of_maxima(x, fn.max_pool(x, op.window, size), op.window).reshape((*dy.shape[:2], 1, *size))
    is_chosen = window_taps(places, op.window, size).equals(chosen + 1)
    return [None, fn.where(is_chosen, window_taps(change, op.window, size), 0).sum(2).reshape(dy.shape)]
