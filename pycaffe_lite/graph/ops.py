"""The operations that every layer is written in. A device that runs these runs every net."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Literal

import numpy as np

from pycaffe_lite.graph.view import Shape, View

if TYPE_CHECKING:
    from pycaffe_lite.graph.tensor import Tensor


class Op:
    """How a tensor is made from its inputs. The shape of the result is on the tensor."""


@dataclass(frozen=True)
class Source(Op):
    """Memory that lives outside the plan: an input, a parameter or a solver's history."""

    view: View


@dataclass(frozen=True)
class Scalar(Op):
    value: float


@dataclass(frozen=True, eq=False)
class Table(Op):
    """A constant array."""

    values: np.ndarray


@dataclass(frozen=True)
class Alias(Op):
    """The value of `of`, whose gradient goes through `rule` to the tensor's inputs instead."""

    of: Tensor
    rule: Callable[[Tensor], Sequence[Tensor | None]]


@dataclass(frozen=True)
class Elementwise(Op):
    """One function of broadcast operands.

    One operand: copy, abs, sqrt, exp, log, floor. Two: add, sub, mul, div, max and min (which return the first
    operand if either is NaN), and gt, ge and eq (which give 1 or 0). Three: where.
    """

    function: str


@dataclass(frozen=True)
class Reduce(Op):
    """Combine along every axis that has length 1 in the result."""

    how: Literal["sum", "max"]


@dataclass(frozen=True)
class Reshape(Op):
    pass


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Narrow(Op):
    axis: int
    start: int


@dataclass(frozen=True)
class Concat(Op):
    """Its inputs are element-wise tensors with no other reader, so each is computed straight into its place."""

    axis: int


@dataclass(frozen=True)
class Assign(Op):
    """Overwrite sources at the end of the phase. The inputs are the new values, all read before any is written."""

    targets: tuple[View, ...]


@dataclass(frozen=True)
class Window:
    """A filter sliding over the axes after the channels. Taps outside the input, at either end, are absent."""

    kernel: Shape = ()
    stride: Shape = ()
    pad: Shape = ()
    dilation: Shape = ()

    def output_size(self, size: Shape) -> Shape:
        return tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in self._axes(size))

    def input_size(self, size: Shape) -> Shape:
        return tuple((n - 1) * s + d * (k - 1) + 1 - 2 * p for n, k, s, p, d in self._axes(size))

    def divisors(self, size: Shape, result_size: Shape) -> np.ndarray:
        """For each result of an average, how many of its taps fall on the padded input."""
        sides = zip(self._axes(size), result_size, strict=True)
        counts = [np.clip(n + 2 * p - s * np.arange(m), 1, k) for (n, k, s, p, _), m in sides]
        return np.asarray(prod(np.ix_(*counts)))

    def _axes(self, size: Shape) -> zip[tuple[int, int, int, int, int]]:
        return zip(size, self.kernel, self.stride, self.pad, self.dilation, strict=True)


class Primitive(Op):
    """An operation with a kernel of its own on each device. Its result is laid out channels-last."""


@dataclass(frozen=True)
class Filtering(Primitive):
    """The three products of one convolution: images x (N, C, ...), filters w (K, C / groups, ...), y (N, K, ...)."""

    window: Window
    groups: int


class Convolve(Filtering):
    """y from (x, w). With no spatial axes it is an inner product."""


class ConvolveSigns(Convolve):
    """A Convolve whose operands hold only +1 and -1. A device may work on bits, or take no notice."""


class ConvolveTransposed(Filtering):
    """x from (y, w): the gradient of the data, and Deconvolution."""


class FilterGradient(Filtering):
    """w from (x, y)."""


@dataclass(frozen=True)
class MaxPool(Primitive):
    """y from (x). A window with no tap inside the input gives 0."""

    window: Window


@dataclass(frozen=True)
class MaxPoolGradient(Primitive):
    """dx from (x, dy). The first of equal maxima in a window takes the gradient."""

    window: Window


@dataclass(frozen=True)
class Uniform(Primitive):
    """Numbers in [0, 1) from (key), whose four words hold two int64: the seed and the count of earlier passes.

    Element i, counted channels-last, is `kernels.random.uniform(seed + stream, passes * size + i)`.
    """

    stream: int
