"""Integer operations in ONNX's QDQ form: each is its float operator, and then QuantizeLinear and DequantizeLinear."""

import numpy as np

from pycaffe_lite.export.idioms import end_pads
from pycaffe_lite.export.translation import Translation, translate
from pycaffe_lite.graph import integers, ops
from pycaffe_lite.graph.fusion import operands
from pycaffe_lite.graph.tensor import Tensor


def _rounded(to: Translation, op: integers.Integral, x: str) -> str:
    grid = op.grid
    scale = to.constant(grid.scale, np.float32, "scale")
    if (op.low, op.high) != (-128, 127) or grid.bits > 8:
        x = to.node("Clip", x, *(to.constant((end - grid.zero) * grid.scale, np.float32) for end in (op.low, op.high)))
    if grid.bits > 8:  # This opset quantises only to bytes.
        return to.node("Mul", to.node("Round", to.node("Div", x, scale)), scale)
    zero = to.constant(grid.zero, np.int8, "zero_point")
    return to.node("DequantizeLinear", to.node("QuantizeLinear", x, scale, zero), scale, zero)


def _dequantised(to: Translation, value: str, kind: type, scales: np.ndarray) -> str:
    whole, scale = to.constant(to.constants[value], kind, "integers"), to.constant(scales, np.float32, "scale")
    return to.node("DequantizeLinear", whole, scale, to.constant(np.zeros(len(scales)), kind), fold=False, axis=0)


@translate.register
def _quantise(op: integers.Quantise, to: Translation, tensor: Tensor, x: str) -> str:
    return _rounded(to, op, x)


@translate.register
def _dequantise(op: integers.Dequantise, to: Translation, tensor: Tensor, x: str) -> str:
    return x


@translate.register
def _add(op: integers.IntegerAdd, to: Translation, tensor: Tensor, *terms: str) -> str:
    return _sum(to, op, [_grid_of(operand) for operand in operands(tensor)], *terms)


def _grid_of(q: Tensor) -> integers.Grid:
    assert isinstance(q.op, integers.Integral)
    return (getattr(q.op, "addition", None) or q.op).grid


def _sum(to: Translation, op: integers.IntegerAdd, grids: list[integers.Grid], *terms: str) -> str:
    """The operation's own scales include the layer's coefficients."""
    factors = [own.scale / grid.scale for own, grid in zip(op.sources, grids, strict=True)]
    scaled = (
        x if f == 1 else to.node("Mul", x, to.constant(f, np.float32)) for x, f in zip(terms, factors, strict=True)
    )
    return _rounded(to, op, to.node("Add", *scaled))


@translate.register
def _convolve(op: integers.IntegerConvolve, to: Translation, tensor: Tensor, *inputs: str) -> str:
    (x, w, bias, scales, *rest), (image, filters, *_) = inputs, operands(tensor)
    shape, w_scales = (image.shape[0], filters.shape[0], *tensor.shape[2:]), to.constants[scales]
    if len(shape) < image.ndim:
        x, w = to.node("Flatten", x), to.node("Flatten", w)
    w = _dequantised(to, w, np.int8 if op.weight_bits <= 8 else np.int32, w_scales)
    bias = _dequantised(to, bias, np.int32, w_scales * op.source.scale)
    plain = ops.Convolve(op.window if tensor.ndim > 2 else ops.Window(), op.groups)
    y = translate(plain, to, Tensor(plain, [image, filters], shape), x, w)
    to.producers[y].input.append(bias)
    if op.leaks:
        y = to.node("PRelu", y, to.node("Reshape", rest[0], to.integers([-1, *[1] * (tensor.ndim - 2)])))
    y = _rounded(to, op, y)
    if op.parts > 1:
        halves = (_channels(to, y, range(start, start + tensor.shape[1])) for start in (0, tensor.shape[1]))
        y = _rounded(to, op, to.node("Max", *halves))
    return _sum(to, op.addition, [op.grid, _grid_of(operands(tensor)[-1])], y, rest[-1]) if op.addition else y


def _channels(to: Translation, x: str, channels: range) -> str:
    return to.node("Slice", x, *(to.integers([n]) for n in (channels.start, channels.stop, 1)))


@translate.register
def _concat(op: integers.IntegerConcat, to: Translation, tensor: Tensor, *inputs: str) -> str:
    parts = zip(inputs, op.ranges, tensor.inputs, strict=True)
    chosen = (x if len(channels) == whole.shape[1] else _channels(to, x, channels) for x, channels, whole in parts)
    return _rounded(to, op, to.node("Concat", *chosen, axis=1))


@translate.register
def _max_pool(op: integers.IntegerMaxPool, to: Translation, tensor: Tensor, x: str) -> str:
    return _rounded(to, op, translate(ops.MaxPool(op.window), to, tensor, x) if op.window.kernel else x)


@translate.register
def _average(op: integers.IntegerAverage, to: Translation, tensor: Tensor, x: str) -> str:
    window, shape = op.window, tensor.inputs[0].shape
    ends = [pad + extra for pad, extra in zip(window.pad, end_pads(window, shape, tensor.shape), strict=True)]
    if any(ends):
        x = to.node("Pad", x, to.integers([0, 0, *window.pad, 0, 0, *ends]))
    x = to.node("AveragePool", x, kernel_shape=window.kernel, strides=window.stride)
    shares = np.prod(window.kernel) / window.divisors(shape[2:], tensor.shape[2:])
    return _rounded(to, op, to.node("Mul", x, to.constant(shares, np.float32)) if (shares != 1).any() else x)
