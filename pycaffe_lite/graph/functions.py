"""The functions that layers and solvers are written with."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pycaffe_lite.graph import ops
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Operand, Tensor, as_tensor, elementwise
from pycaffe_lite.graph.view import Shape, View


def source(view: View) -> Tensor:
    return Tensor(ops.Source(view), (), view.shape)


def table(values: np.ndarray) -> Tensor:
    return Tensor(ops.Table(np.asarray(values, np.float32)), (), values.shape)


def full(shape: Shape, value: float) -> Tensor:
    return as_tensor(value).broadcast(shape)


def assign(updates: Mapping[Tensor, Operand]) -> Tensor:
    """Overwrite sources of one shape, in one pass, at the end of the phase that lists the result."""
    views = tuple(target.op.view for target in updates if isinstance(target.op, ops.Source))
    if len(views) != len(updates) or len({view.shape for view in views}) != 1:
        raise ValueError("only sources of one shape can be assigned together")
    shape = views[0].shape
    return Tensor(ops.Assign(views), [as_tensor(value).broadcast(shape) for value in updates.values()], shape)


def with_gradient(value: Tensor, inputs: Sequence[Tensor], rule: Callable[[Tensor], Sequence[Tensor | None]]) -> Tensor:
    """`value`, differentiated by `rule`, which maps its gradient to those of `inputs`."""
    return Tensor(ops.Alias(value, rule), inputs, value.shape)


def detach(x: Tensor) -> Tensor:
    """`x`, passing no gradient."""
    return with_gradient(x, [], lambda _: [])


def pin(x: Tensor) -> Tensor:
    """`x` as a node of its own that no algebra looks through, so that it has a gradient of its own."""
    return with_gradient(x, [x], lambda gradient: [gradient])


def where(condition: Tensor, if_nonzero: Operand, otherwise: Operand) -> Tensor:
    return elementwise("where", condition, if_nonzero, otherwise)


def maximum(a: Operand, b: Operand) -> Tensor:
    """At a tie `b` takes the gradient. A NaN in `a` passes through."""
    return elementwise("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return elementwise("min", a, b)


def absolute(x: Tensor) -> Tensor:
    return elementwise("abs", x)


def sqrt(x: Tensor) -> Tensor:
    return elementwise("sqrt", x)


def exp(x: Tensor) -> Tensor:
    return elementwise("exp", x)


def log(x: Tensor) -> Tensor:
    return elementwise("log", x)


def floor(x: Tensor) -> Tensor:
    return elementwise("floor", x)


def relu(x: Tensor, slope: float = 0.0) -> Tensor:
    y = where(x > 0, x, x * slope) if slope else maximum(x, 0)
    # The output tells the sign as well as the input does, and the next layer keeps it anyway.
    sign = y if slope >= 0 else x
    return with_gradient(y, [x], lambda dy: [where(sign > 0, dy, dy * slope if slope else 0)])


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, in one pass."""
    # Measured from one of the samples, the squares stay small however far the data is from zero.
    pivot = x
    for axis in axes:
        pivot = pivot.narrow(axis, 0, 1)
    pivot = detach(pivot)
    offset = elementwise("sub", x, pivot)
    shift, square = offset.mean(axes), (offset * offset).mean(axes)
    return pivot + shift, maximum(square - shift * shift, 0)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis %= first.ndim
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"cannot join {[part.shape for part in parts]} along axis {axis}")
    if len(parts) == 1:
        return first
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return Tensor(ops.Concat(axis), [elementwise("copy", part) for part in parts], shape)


def pad(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """`x` with zeros at both ends of `axis`."""

    def zeros(length: int) -> list[Tensor]:
        return [full((*x.shape[:axis], length, *x.shape[axis + 1 :]), 0)] if length else []

    return concat([*zeros(before), x, *zeros(after)], axis)


def convolve(x: Tensor, w: Tensor, window: Window, groups: int = 1, size: Shape | None = None) -> Tensor:
    """Caffe's convolution of x (N, C, ...) with w (K, C / groups, ...). `size` overrides the size of the result."""
    size = window.output_size(x.shape[2:]) if size is None else size
    _check_filters(x.shape, w.shape, (x.shape[0], w.shape[0], *size), window, groups)
    return Tensor(ops.Convolve(window, groups), [x, w], (x.shape[0], w.shape[0], *size))


def convolve_transposed(y: Tensor, w: Tensor, window: Window, groups: int = 1, size: Shape | None = None) -> Tensor:
    shape = (y.shape[0], w.shape[1] * groups, *(window.input_size(y.shape[2:]) if size is None else size))
    _check_filters(shape, w.shape, y.shape, window, groups)
    return Tensor(ops.ConvolveTransposed(window, groups), [y, w], shape)


def _check_filters(x: Shape, w: Shape, y: Shape, window: Window, groups: int) -> None:
    """Kernels check no bounds, so nothing inconsistent may pass this point."""
    if (
        len({len(x), len(w), len(y)}) > 1
        or w[2:] != window.kernel
        or min((groups, *x[1:], *w, *y[1:], *window.stride, *window.dilation)) < 1
        or (x[1], y[1], w[0] % groups) != (w[1] * groups, w[0], 0)
    ):
        raise ValueError(f"filters {w} in {groups} group(s) do not connect {x} with {y}")


def inner_product(x: Tensor, w: Tensor) -> Tensor:
    """x (N, C) times the transpose of w (K, C)."""
    return convolve(x, w, Window())


def max_pool(x: Tensor, window: Window, size: Shape) -> Tensor:
    if len(size) != x.ndim - 2 or min((*size, *window.kernel, *window.stride)) < 1:
        raise ValueError(f"cannot pool {x.shape} to {size} with {window}")
    return Tensor(ops.MaxPool(window), [x], (*x.shape[:2], *size))


def sum_pool(x: Tensor, window: Window, size: Shape) -> Tensor:
    return convolve(x, full((x.shape[1], 1, *window.kernel), 1), window, x.shape[1], size)


def uniform(key: Tensor, stream: int, shape: Shape) -> Tensor:
    return Tensor(ops.Uniform(stream), [detach(key)], shape)
