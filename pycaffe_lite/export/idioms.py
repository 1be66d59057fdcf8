"""Layers that ONNX has an operator for. Any other layer is exported as the arithmetic that it traces."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.tensor import Operand, Tensor, as_tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.shapes import aligned


@dataclass(frozen=True, eq=False)
class Native(ops.Op):
    """An ONNX operator, in a graph that is only exported."""

    kind: str
    attributes: Mapping[str, Any]


def native(kind: str, shape: Shape, *inputs: Operand, **attributes: Any) -> Tensor:
    return Tensor(Native(kind, attributes), [as_tensor(operand) for operand in inputs], shape)


def end_pads(window: ops.Window, x: Shape, y: Shape) -> list[int]:
    """The padding after each spatial axis of `x` that gives the size of `y`, when sizes are rounded down."""
    return [max(reach - length, 0) for reach, length in zip(window.input_size(y[2:]), x[2:], strict=True)]


def _relu(x: Tensor, slope: float) -> Tensor:
    return native("LeakyRelu", x.shape, x, alpha=slope) if slope else native("Relu", x.shape, x)


def _relu6(spec: Any, x: Tensor, y: Tensor) -> Tensor:
    slope = spec.relu6_param.negative_slope
    return fn.minimum(_relu(x, slope), 6) if slope else native("Clip", x.shape, x, 0, 6)


def _lrn(spec: Any, x: Tensor, y: Tensor) -> Tensor:
    options = spec.lrn_param
    if options.norm_region == options.WITHIN_CHANNEL or min(options.alpha, options.beta) <= 0:
        return y
    return native("LRN", x.shape, x, size=options.local_size, alpha=options.alpha, beta=options.beta, bias=options.k)


def _average(spec: Any, x: Tensor, y: Tensor) -> Tensor:
    if spec.pooling_param.pool != spec.pooling_param.AVE or y is x:
        return y
    sums = y.inputs[0] if isinstance(y.op, ops.Elementwise) else y
    if not isinstance(sums.op, ops.Convolve):
        return native("GlobalAveragePool", y.shape, x)
    window = sums.op.window
    overhang = end_pads(window, x.shape, y.shape)
    # Caffe's divisor counts the padding but not the overhang. ONNX counts both or neither.
    if any(overhang) and (any(window.pad) or any(map(int.__ge__, overhang, window.kernel))):
        return y
    pads = [*window.pad, *map(max, window.pad, overhang)]
    attributes = {"kernel_shape": window.kernel, "strides": window.stride, "count_include_pad": int(any(window.pad))}
    return native("AveragePool", y.shape, x, pads=pads, **attributes)


def _upsample(spec: Any, x: Tensor, y: Tensor) -> Tensor:
    assert isinstance(y.op, ops.ConvolveTransposed)
    if y.op.window.input_size(x.shape[2:]) != y.shape[2:]:
        return y
    scales = fn.table(np.array([1, 1, *y.op.window.stride]))
    rules = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return native("Resize", y.shape, x, fn.table(np.empty(0)), scales, **rules)


# By layer type, a function of the layer, its bottom, its traced top and its blobs, which returns the top to export.
IDIOMS: dict[str, Callable[..., Tensor]] = {
    "BNLL": lambda spec, x, y: native("Softplus", y.shape, x),
    "Clip": lambda spec, x, y: native("Clip", y.shape, x, spec.clip_param.min, spec.clip_param.max),
    "ELU": lambda spec, x, y: native("Elu", y.shape, x, alpha=spec.elu_param.alpha),
    "LRN": _lrn,
    "Pooling": _average,
    "PReLU": lambda spec, x, y, slope: native("PRelu", y.shape, x, aligned(slope, x.ndim - 1, 0)),
    "ReLU": lambda spec, x, y: _relu(x, spec.relu_param.negative_slope),
    "ReLU6": _relu6,
    "Sigmoid": lambda spec, x, y: native("Sigmoid", y.shape, x),
    "Softmax": lambda spec, x, y: native("Softmax", y.shape, x, axis=spec.softmax_param.axis),
    "Swish": lambda spec, x, y: x * native("Sigmoid", y.shape, x * spec.swish_param.beta),
    "TanH": lambda spec, x, y: native("Tanh", y.shape, x),
    "Upsample": _upsample,
}
