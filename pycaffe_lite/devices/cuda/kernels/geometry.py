"""Arrays and windows as kernels take them, and the index arithmetic that kernels share."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import Any, NamedTuple

from numba import cuda
from numpy import int32

from pycaffe_lite.devices.cuda.kernels.intrinsics import add, contains, multiply, quotients, subtract
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.view import Shape, View

device_function = cuda.jit(device=True, forceinline=True)


class Divisor(NamedTuple):
    """For n below 2**31, n // value is (n * multiplier) >> shift. A GPU has no instruction that divides integers."""

    value: int
    multiplier: int
    shift: int


def divisor(value: int) -> Divisor:
    shift = 31 + (value - 1).bit_length()
    return Divisor(value, -(-(1 << shift) // value), shift)


def divisors(lengths: Iterable[int]) -> tuple[Divisor, ...]:
    return tuple(map(divisor, lengths))


class Image(NamedTuple):
    """A batch of images. A position is an image's number and a pixel's coordinates; the channels stand apart."""

    address: Any  # A View on the host.
    shape: Shape
    strides: tuple[int, ...]
    channel_stride: int

    @staticmethod
    def of(view: View) -> Image:
        return Image(view, (view.shape[0], *view.shape[2:]), (view.strides[0], *view.strides[2:]), view.strides[1])


class Slide(NamedTuple):
    """A window over positions: it is one tap wide along the batch."""

    taps: int
    kernel: tuple[Divisor, ...]
    stride: Shape
    stride_divisors: tuple[Divisor, ...]
    pad: Shape
    dilation: Shape

    @staticmethod
    def of(window: Window) -> Slide:
        kernel, stride = (1, *window.kernel), (1, *window.stride)
        return Slide(prod(kernel), divisors(kernel), stride, divisors(stride), (0, *window.pad), (1, *window.dilation))


@device_function
def thread_index() -> Any:
    return int32(cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)


@device_function
def input_under(window: Slide, output: Shape, tap: Shape, x: Image) -> tuple[Shape, bool]:
    """The position in `x` that a tap reads for a position in the output, and whether there is one."""
    position = add(subtract(multiply(output, window.stride), window.pad), multiply(tap, window.dilation))
    return position, contains(x.shape, position)


@device_function
def output_over(window: Slide, position: Shape, tap: Shape, y: Image) -> tuple[Shape, bool]:
    """The position in `y` for which a tap reads a position in the input, and whether there is one."""
    scaled = subtract(add(position, window.pad), multiply(tap, window.dilation))
    output = quotients(scaled, window.stride_divisors)
    return output, contains(y.shape, output) & (multiply(output, window.stride) == scaled)
