"""Functions that several layers share, each with a stable gradient."""

from collections.abc import Callable

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.shapes import aligned, rows

FLOAT_MIN = float(np.finfo(np.float32).tiny)


def sigmoid(x: Tensor) -> Tensor:
    y = 1 / (fn.exp(-x) + 1)
    return fn.with_gradient(y, [x], lambda dy: [dy * y * (1 - y)])


def tanh(x: Tensor) -> Tensor:
    # Near zero the closed form cancels to nothing, so the series takes over.
    square = x * x
    series = x * (1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315))))
    y = fn.where(square < 0.01, series, 1 - 2 / (fn.exp(x + x) + 1))
    return fn.with_gradient(y, [x], lambda dy: [dy * (1 - y * y)])


def softplus(x: Tensor) -> Tensor:
    y = fn.maximum(x, 0) + fn.log(fn.exp(-fn.absolute(x)) + 1)
    return fn.with_gradient(y, [x], lambda dy: [dy * sigmoid(x)])


def softmax(x: Tensor, axis: int) -> Tensor:
    exponentials = fn.exp(x - x.max(axis))
    y = exponentials * (1 / exponentials.sum(axis))
    return fn.with_gradient(y, [x], lambda dy: [y * (dy - (dy * y).sum(axis))])


def power(x: Tensor, exponent: float) -> Tensor:
    """As C's pow: a negative base needs a whole exponent."""
    if exponent == 0:
        return fn.full(x.shape, 1)
    if exponent == 1:
        return x
    return fn.with_gradient(_power(x, exponent), [x], lambda dy: [dy * power(x, exponent - 1) * exponent])


def _power(x: Tensor, exponent: float) -> Tensor:
    if not float(4 * exponent).is_integer():
        return fn.exp(fn.log(x) * exponent)
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if exponent < 1:
        return fn.sqrt(_power(x, 2 * exponent))
    if exponent == 1:
        return x
    return _power(x * x, exponent / 2) if exponent % 2 == 0 else x * _power(x, exponent - 1)


def truncate(x: Tensor) -> Tensor:
    """Round towards zero, as Caffe does when it reads a label."""
    return fn.where(x < 0, -fn.floor(-x), fn.floor(x))


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2... along one axis of `x`."""
    return aligned(fn.table(np.arange(x.shape[axis])), x.ndim, axis)


def along(x: Tensor, axis: int, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of a matrix's rows to the vectors that run along `axis`."""
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    moved = x.transpose(order)
    result = transform(rows(moved, x.ndim - 1))
    return result.reshape((*moved.shape[:-1], result.shape[1])).transpose([order.index(i) for i in range(x.ndim)])
