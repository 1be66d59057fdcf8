"""A lazy float32 array. Arithmetic on it builds the graph and computes nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import prod

import numpy as np

from pycaffe_lite.graph import ops
from pycaffe_lite.graph.view import Shape

_serials = itertools.count()
_origin = ContextVar("origin", default="")


@contextmanager
def originating_in(layer: str) -> Iterator[None]:
    """Name the layer that the tensors made inside belong to, for profiles."""
    token = _origin.set(layer)
    try:
        yield
    finally:
        _origin.reset(token)


class Tensor:
    """A node of the graph. Operators broadcast as in NumPy; `==` is identity, so tensors can be dictionary keys."""

    __slots__ = ("__weakref__", "inputs", "op", "origin", "serial", "shape", "size")
    __array_ufunc__ = None  # A NumPy scalar on the left defers to our operators.

    def __init__(self, op: ops.Op, inputs: Sequence[Tensor], shape: Iterable[int]) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape: Shape = tuple(map(int, shape))
        self.size = prod(self.shape)
        self.serial = next(_serials)  # Inputs are older than their readers, so this is a topological order.
        self.origin = _origin.get()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.shape})"

    def __bool__(self) -> bool:
        raise TypeError("A tensor has no value while the graph is being built; use where().")

    def __add__(self, other: Operand) -> Tensor:
        return _add(*_larger_first(self, other))

    def __mul__(self, other: Operand) -> Tensor:
        return _multiply(*_larger_first(self, other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Tensor:
        return self * -1.0

    def __sub__(self, other: Operand) -> Tensor:
        return self + -other if as_tensor(other).size < self.size else elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return elementwise("sub", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return elementwise("div", other, self)

    def __gt__(self, other: Operand) -> Tensor:
        return elementwise("gt", self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return elementwise("ge", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return elementwise("gt", other, self)

    def __le__(self, other: Operand) -> Tensor:
        return elementwise("ge", other, self)

    def equals(self, other: Operand) -> Tensor:
        return elementwise("eq", self, other)

    def sum(self, axes: int | Iterable[int] | None = None) -> Tensor:
        """Sum over `axes` (all by default), which stay, with length 1."""
        return self._reduce(ops.Reduce("sum"), axes)

    def max(self, axes: int | Iterable[int] | None = None) -> Tensor:
        return self._reduce(ops.Reduce("max"), axes)

    def mean(self, axes: int | Iterable[int] | None = None) -> Tensor:
        total = self.sum(axes)
        return total * (total.size / max(self.size, 1))

    def _reduce(self, op: ops.Reduce, axes: int | Iterable[int] | None) -> Tensor:
        listed = range(self.ndim) if axes is None else [axes] if isinstance(axes, int) else axes
        reduced = {axis % self.ndim for axis in listed}
        shape = tuple(1 if axis in reduced else length for axis, length in enumerate(self.shape))
        return self if shape == self.shape else Tensor(op, [self], shape)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        """The same elements in Caffe's (C) order. One length may be -1."""
        wanted = tuple(shape)
        wanted = tuple(self.size // max(-prod(wanted), 1) if length == -1 else length for length in wanted)
        if prod(wanted) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {wanted}")
        base = self.inputs[0] if isinstance(self.op, ops.Reshape) else self
        return base if wanted == base.shape else Tensor(ops.Reshape(), [base], wanted)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        if sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"{tuple(axes)} is not an order of {self.ndim} axes")
        return Tensor(ops.Transpose(tuple(axes)), [self], (self.shape[axis] for axis in axes))

    def narrow(self, axis: int, start: int, length: int) -> Tensor:
        """Elements `start` to `start + length` along `axis`."""
        axis %= self.ndim
        if not 0 <= start <= start + length <= self.shape[axis]:
            raise ValueError(f"{start} to {start + length} is outside axis {axis} of {self.shape}")
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        if shape == self.shape:
            return self
        part = Tensor(ops.Narrow(axis, start), [self], shape)
        if not _is_affine(self):
            return part
        # Narrowing the operands instead spares storing the whole, and lets a maxout see its convolution.
        assert isinstance(self.op, ops.Elementwise)
        narrowed = [x.narrow(axis, start, length) if x.shape[axis] > 1 else x for x in self.inputs]
        return Tensor(ops.Alias(elementwise(self.op.function, *narrowed), lambda gradient: [gradient]), [part], shape)

    def broadcast(self, shape: Shape) -> Tensor:
        if np.broadcast_shapes(self.shape, shape) != tuple(shape):
            raise ValueError(f"cannot broadcast {self.shape} to {shape}")
        return self if shape == self.shape else Tensor(ops.Elementwise("copy"), [_with_rank(self, len(shape))], shape)


Operand = Tensor | float


def as_tensor(value: Operand) -> Tensor:
    return value if isinstance(value, Tensor) else Tensor(ops.Scalar(float(value)), (), ())


def elementwise(function: str, *operands: Operand) -> Tensor:
    tensors = [as_tensor(operand) for operand in operands]
    shapes = {tensor.shape for tensor in tensors} - {()}
    shape = next(iter(shapes)) if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return Tensor(ops.Elementwise(function), [_with_rank(tensor, len(shape)) for tensor in tensors], shape)


def _with_rank(tensor: Tensor, ndim: int) -> Tensor:
    return tensor.reshape((1,) * (ndim - tensor.ndim) + tensor.shape) if 0 < tensor.ndim < ndim else tensor


# A chain such as bias, BatchNorm and Scale becomes one x * a + b: the small operands are combined with each other,
# so that the large one is touched once, and a test net works out a and b only when its weights change.


def _add(x: Tensor, shift: Tensor) -> Tensor:
    if isinstance(shift.op, ops.Scalar) and shift.op.value == 0:
        return x
    if _is_foldable(x, "add", shift):
        return x.inputs[0] + (x.inputs[1] + shift)
    return elementwise("add", x, shift)


def _multiply(x: Tensor, factor: Tensor) -> Tensor:
    if isinstance(factor.op, ops.Scalar) and factor.op.value == 1:
        return x
    if _is_foldable(x, "mul", factor):
        return x.inputs[0] * (x.inputs[1] * factor)
    if _is_foldable(x, "add", factor):
        return x.inputs[0] * factor + x.inputs[1] * factor
    return elementwise("mul", x, factor)


def _is_affine(x: Tensor) -> bool:
    if x.op not in (ops.Elementwise("add"), ops.Elementwise("mul")):
        return False
    large, small = x.inputs
    return large.shape == x.shape and 1 < small.size < large.size


def _is_foldable(x: Tensor, function: str, operand: Tensor) -> bool:
    return _is_affine(x) and x.op == ops.Elementwise(function) and operand.shape == x.inputs[1].shape


def _larger_first(first: Tensor, second: Operand) -> tuple[Tensor, Tensor]:
    other = as_tensor(second)
    return (other, first) if other.size > first.size else (first, other)
