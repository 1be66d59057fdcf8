"""Convolutions as plain loops, one thread for each result. They take any window, any groups and any strides."""

from collections.abc import Callable

from numpy import float32

from pycaffe_lite.devices.cuda.kernels.geometry import Divisor, Image, Slide, input_under, output_over, thread_index
from pycaffe_lite.devices.cuda.kernels.intrinsics import dot, load, store, unravel

Axes = tuple[Divisor, ...]


def convolve(transposed: bool) -> Callable[..., None]:
    """`axes` are the result's positions, groups and channels in a group; `depth` counts the source's channels in one.

    The filters are an image whose positions are taps, with `filter_strides` for the last two of `axes`.
    """
    reach = output_over if transposed else input_under

    def kernel(
        count: int,
        axes: Axes,
        window: Slide,
        depth: int,
        source: Image,
        filters: Image,
        filter_strides: tuple[int, int],
        result: int,
    ) -> None:
        index = thread_index()
        if index >= count:
            return
        place, total = unravel(index, axes), float32(0)
        for number in range(window.taps):
            tap = unravel(number, window.kernel)
            position, exists = reach(window, place[:-2], tap, source)
            if exists:
                first_value = dot(position, source.strides) + place[-2] * depth * source.channel_stride
                first_weight = dot(tap, filters.strides) + dot(place[-2:], filter_strides)
                for channel in range(depth):
                    value = load(source.address, first_value + channel * source.channel_stride, 1)[0]
                    total += value * load(filters.address, first_weight + channel * filters.channel_stride, 1)[0]
        store(result, index, (total,))

    return kernel


def filter_gradient() -> Callable[..., None]:
    """`axes` are parts, taps, a group's inputs, groups and a group's outputs. Each part sums a share of the pixels."""

    def kernel(
        count: int, axes: Axes, window: Slide, pixels: int, pixel_axes: Axes, x: Image, y: Image, w: int
    ) -> None:
        index = thread_index()
        if index >= count:
            return
        part, number, channel, group, output = unravel(index, axes)
        tap, total = unravel(number, window.kernel), float32(0)
        x_channel = (group * axes[2].value + channel) * x.channel_stride
        y_channel = (group * axes[4].value + output) * y.channel_stride
        while part < pixels:
            pixel = unravel(part, pixel_axes)
            position, exists = input_under(window, pixel, tap, x)
            if exists:
                value = load(x.address, dot(position, x.strides) + x_channel, 1)[0]
                total += value * load(y.address, dot(pixel, y.strides) + y_channel, 1)[0]
            part += axes[0].value
        store(w, index, (total,))

    return kernel
