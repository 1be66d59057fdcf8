"""Winograd's transforms: a square of pixels, multiplied on both sides by one matrix.

A spectrum holds one matrix of tiles by channels for each place in the transformed square.
"""

from collections.abc import Callable
from typing import Any

from numba import cuda
from numpy import float32

from pycaffe_lite.devices.cuda.kernels.geometry import Divisor, Image, device_function, thread_index
from pycaffe_lite.devices.cuda.kernels.intrinsics import contains, dot, load, multiply_add, repeat, store, unravel


def transform(before: int, after: int, to_spectrum: bool) -> Callable[..., None]:
    """Turn squares of side `before` into squares of side `after`. A thread takes one channel of one tile."""
    inputs, halfway, outputs = before * before, after * before, after * after
    side = before if to_spectrum else after

    @device_function
    def locate(image: Image, corner: Any, channel: int, number: int) -> tuple[int, bool]:
        position = (corner[0], corner[1] + number // side, corner[2] + number % side)
        return dot(position, image.strides) + channel * image.channel_stride, contains(image.shape, position)

    def kernel(
        count: int,
        axes: tuple[Divisor, Divisor, Divisor, Divisor],
        matrix: tuple[float, ...],
        step: int,
        pad: tuple[int, int],
        image: Image,
        spectrum: int,
    ) -> None:
        index = thread_index()
        if index >= count:
            return
        item, row, column, channel = unravel(index, axes)
        corner = (item, row * step - pad[0], column * step - pad[1])

        square = cuda.local.array(inputs, float32, alignment=16)
        for number in range(inputs):
            if to_spectrum:
                offset, exists = locate(image, corner, channel, number)
                store(square, number, load(image.address, offset, 1) if exists else repeat(0.0, 1))
            else:
                store(square, number, load(spectrum, number * count + index, 1))

        left = multiply_add(repeat(0.0, halfway), matrix, load(square, 0, inputs), before, False, False)
        result = cuda.local.array(outputs, float32, alignment=16)
        store(result, 0, multiply_add(repeat(0.0, outputs), left, matrix, before, False, True))

        for number in range(outputs):
            if to_spectrum:
                store(spectrum, number * count + index, load(result, number, 1))
            else:
                offset, exists = locate(image, corner, channel, number)
                if exists:
                    store(image.address, offset, load(result, number, 1))

    return kernel
