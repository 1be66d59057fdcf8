"""Lower max pooling and its gradient."""

from collections.abc import Generator, Iterator
from typing import Any

from pycaffe_lite.devices.cuda.kernels import pooling
from pycaffe_lite.devices.cuda.kernels.geometry import Image, Slide, divisors
from pycaffe_lite.devices.cuda.launches import Kernel, Launch
from pycaffe_lite.devices.cuda.maps import as_dense, vector_width
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.view import View, channels_last


def with_adjacent_channels(x: View) -> Generator[Launch, None, View]:
    return x if vector_width(x) else (yield from as_dense(x))


def max_pool(window: Window, x: View, y: View, gives_winners: bool = False) -> Iterator[Launch]:
    x = yield from with_adjacent_channels(x)
    width = vector_width(x)
    kernel = Kernel(pooling.max_pool, (width, gives_winners), reads=[x], writes=[y])
    yield kernel.for_each(*_vectors(y, width), Slide.of(window), Image.of(x), y)


def max_pool_gradient(window: Window, x: View, dy: View, dx: View) -> Iterator[Launch]:
    winners = View.dense(dy.shape, channels_last(len(dy.shape)))
    yield from max_pool(window, x, winners, gives_winners=True)
    dy = yield from with_adjacent_channels(dy)
    width = vector_width(dy)
    kernel = Kernel(pooling.max_pool_gradient, (width,), reads=[winners, dy], writes=[dx])
    yield kernel.for_each(*_vectors(dx, width), Slide.of(window), Image.of(winners), Image.of(dy), dx)


def _vectors(result: View, width: int) -> tuple[int, Any]:
    return result.size // width, divisors((*Image.of(result).shape, result.shape[1] // width))
