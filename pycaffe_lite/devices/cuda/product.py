"""One of the three products of a convolution, described in the same terms whichever it is."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from pycaffe_lite.devices.cuda.launches import Launch
from pycaffe_lite.devices.cuda.maps import lower_map
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import View, channels_last

# Ways to compute a product, by name. Each is lowered, and so compiled, only if it is called.
Methods = dict[str, Callable[[], Iterator[Launch]]]
Convolution = tuple[View, View, ops.Window, View]  # Source, filters, window and result.


@dataclass(frozen=True)
class Product:
    """Images x (N, C, ...), filters w (K, C / groups, ...) and y (N, K, ...). `op` says which is the result."""

    op: ops.Filtering
    x: View
    w: View
    y: View

    @staticmethod
    def of(op: ops.Filtering, first: View, second: View, result: View) -> Product:
        if isinstance(op, ops.Convolve):
            return Product(op, first, second, result)
        return (
            Product(op, first, result, second)
            if isinstance(op, ops.FilterGradient)
            else Product(op, result, second, first)
        )

    @property
    def pixels(self) -> int:
        return self.y.size // self.y.shape[1]

    @property
    def multiplications(self) -> int:
        return self.pixels * self.w.size

    @property
    def is_exact(self) -> bool:
        """Whether y has the size that the window gives x. Pooling rounds it up."""
        return self.op.window.output_size(self.x.shape[2:]) == self.y.shape[2:]

    def as_convolution(self) -> Convolution | None:
        """The plain convolution that gives x or y, if there is one."""
        window = self.op.window
        if isinstance(self.op, ops.Convolve):
            return self.x, self.w, window, self.y
        if isinstance(self.op, ops.FilterGradient) or prod(window.stride) > 1:
            return None
        backwards = ops.Window(window.kernel, window.stride, _negated(window.pad), _negated(window.dilation))
        return self.y, self.w.transpose((1, 0, *range(2, len(self.w.shape)))), backwards, self.x


def _negated(numbers: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-number for number in numbers)


def taps_first(ndim: int) -> tuple[int, ...]:
    """The order that makes filters a matrix of (taps, input channels) by output channels."""
    return (*range(2, ndim), 1, 0)


def parts_of(result: View, parts: int, is_filters: bool = False) -> View:
    """Room for partial sums of `result`, along a new first axis."""
    order = (taps_first if is_filters else channels_last)(len(result.shape))
    shape, order = (parts, *result.shape), (0, *(axis + 1 for axis in order))
    if parts == 1 and result.broadcast(shape).is_dense(order):
        return result.broadcast(shape)
    return View.dense(shape, order)


def add_parts(partials: View, result: View) -> Iterator[Launch]:
    if partials.buffer is not result.buffer:
        yield from lower_map(Map.copy(partials, result, "sum" if partials.shape[0] > 1 else "store"))
