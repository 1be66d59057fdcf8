"""Max pooling. Channels lie side by side, and a thread takes `width` of them at one position."""

from collections.abc import Callable

from numpy import float32

from pycaffe_lite.devices.cuda.kernels.geometry import Divisor, Image, Slide, input_under, output_over, thread_index
from pycaffe_lite.devices.cuda.kernels.intrinsics import add, dot, equal, greater, load, repeat, store, unravel, where


def max_pool(width: int, gives_winners: bool) -> Callable[..., None]:
    """Write each window's maximum, or the number of the first tap that holds it."""

    def kernel(count: int, axes: tuple[Divisor, ...], window: Slide, x: Image, y: int) -> None:
        index = thread_index()
        if index >= count:
            return
        place = unravel(index, axes)
        best, winners = repeat(0.0, width), repeat(-1.0, width)
        for number in range(window.taps):
            position, exists = input_under(window, place[:-1], unravel(number, window.kernel), x)
            if exists:
                values = load(x.address, dot(position, x.strides) + place[-1] * width, width)
                wins = repeat(1.0, width) if winners[0] < 0 else greater(values, best)
                best, winners = where(wins, values, best), where(wins, repeat(float32(number), width), winners)
        store(y, index * width, winners if gives_winners else best)

    return kernel


def max_pool_gradient(width: int) -> Callable[..., None]:
    """Each input gathers from the windows that it won, so no two threads add to one place."""

    def kernel(count: int, axes: tuple[Divisor, ...], window: Slide, winners: Image, dy: Image, dx: int) -> None:
        index = thread_index()
        if index >= count:
            return
        place = unravel(index, axes)
        channel, total = place[-1] * width, repeat(0.0, width)
        for number in range(window.taps):
            position, exists = output_over(window, place[:-1], unravel(number, window.kernel), dy)
            if exists:
                winner = load(winners.address, dot(position, winners.strides) + channel, width)
                gradient = load(dy.address, dot(position, dy.strides) + channel, width)
                total = where(equal(winner, repeat(float32(number), width)), add(total, gradient), total)
        store(dx, index * width, total)

    return kernel
