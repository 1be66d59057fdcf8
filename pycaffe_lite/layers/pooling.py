"""Pooling over windows and over pyramids."""

from math import ceil, floor, prod
from typing import TypeAlias

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Context, GraphLayer
from pycaffe_lite.layers.convolution import unfold
from pycaffe_lite.layers.maths import FLOAT_MIN
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import checked_shape, image_size, per_side, positive, require, rows
from pycaffe_lite.proto import caffe_pb2

Options: TypeAlias = caffe_pb2.PoolingParameter


@register()
class Pooling(GraphLayer):
    """The maximum or the mean of each window.

    The size of the result is rounded up unless `round_mode` is FLOOR (or `ceil_mode` is false). AVE counts the
    padding in its divisor. A window that starts past the edge gives 0. With MAX, a second top holds the place of each
    maximum in its channel, row * width + column. STOCHASTIC is for values that are not negative: TRAIN picks one with
    a probability in proportion to it, and TEST gives the expected pick.
    """

    tops = (1, 2)
    options = ("pooling_param",)

    def forward(self, net: Context, x: Tensor) -> list[Tensor]:
        options = self.spec.pooling_param
        window, size = geometry(options, image_size(x.shape))
        y = _pool(net, x, options.pool, window, size, self.phase)
        if len(self.spec.top) == 1:
            return [y]
        require(options.pool == Options.MAX, "only MAX pooling has a second top, the mask.")
        return [y, places_of_maxima(x, y, window)]


@register()
class SPP(GraphLayer):
    """Spatial pyramid pooling: pools over grids of 1, 2, 4... cells a side, and joins the flattened results."""

    options = ("spp_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, size, levels = self.spec.spp_param, image_size(x.shape), []
        for level in range(positive(options, "pyramid_height")):
            kernel = tuple(ceil(length / 2**level) for length in size)
            pad = tuple((k * 2**level - length + 1) // 2 for k, length in zip(kernel, size, strict=True))
            require(
                pad[0] < kernel[0] and pad[1] < kernel[1],
                f"an image of {size} cannot be cut into {2**level} cells a side. Lower pyramid_height to {level}.",
            )
            window = Window(kernel, kernel, pad, (1, 1))
            levels.append(_pool(net, x, options.pool, window, _pooled_size(window, size, Options.CEIL), self.phase))
        return levels[0] if len(levels) == 1 else fn.concat([rows(level) for level in levels], 1)


def geometry(options: Options, size: Shape) -> tuple[Window, Shape]:
    kernel = per_side(options, "kernel", "kernel_size")
    stride, pad = per_side(options, "stride", "stride"), per_side(options, "pad", "pad")
    if options.global_pooling:
        is_plain = (kernel, stride, pad) == ((0, 0), (1, 1), (0, 0))
        require(is_plain, "global_pooling takes no kernel_size, stride or pad. Remove them.")
        kernel = size[0], size[1]
    require(all(kernel), f"kernel_size is {kernel}; set it to 1 or more, or set global_pooling.")
    require(all(stride), f"stride is {stride}; set it to 1 or more on both axes.")
    require(pad[0] < kernel[0] and pad[1] < kernel[1], f"pad is {pad}, and must be less than the kernel, {kernel}.")
    require(options.pool != Options.STOCHASTIC or not any(pad), "STOCHASTIC pooling takes no pad.")
    window = Window(checked_shape(kernel), checked_shape(stride), pad, (1, 1))
    return window, _pooled_size(window, size, options.round_mode)


def _pooled_size(window: Window, size: Shape, round_mode: int) -> Shape:
    pooled = []
    for length, kernel, stride, pad in zip(size, window.kernel, window.stride, window.pad, strict=True):
        last = (ceil if round_mode == Options.CEIL else floor)((length + 2 * pad - kernel) / stride)
        # Caffe drops a last window that starts past the edge only if some axis is padded.
        pooled.append(last if any(window.pad) and last * stride >= length + pad else last + 1)
    require(min(pooled) > 0, f"the kernel {window.kernel} is larger than the bottom's size {size}. Use a larger input.")
    return checked_shape(pooled)


def _pool(net: Context, x: Tensor, method: int, window: Window, size: Shape, phase: int) -> Tensor:
    if method == Options.MAX:
        return fn.max_pool(x, window, size)
    if method == Options.AVE:
        return average(x, window, size)
    if phase == caffe_pb2.TEST:
        return fn.sum_pool(x * x, window, size) / (fn.sum_pool(x, window, size) + FLOAT_MIN)
    # In a race of exponential clocks, each wins with a probability in proportion to its rate.
    taps = window_taps(x, window, size)
    speed = taps / -fn.log(net.uniform(taps.shape))
    wins = speed.equals(speed.max(2))
    return ((taps * wins).sum(2) / wins.sum(2)).reshape((*x.shape[:2], *size))


def average(x: Tensor, window: Window, size: Shape) -> Tensor:
    """The mean of each window over the padded image."""
    if (window.kernel, window.pad, size) == (x.shape[2:], (0, 0), (1, 1)):
        return x.mean((2, 3))
    require_room(24 * prod(size))
    shares = 1 / window.divisors(x.shape[2:], size)
    return fn.sum_pool(x, window, size) * (fn.table(shares) if np.ptp(shares) else shares.item(0))


def window_taps(x: Tensor, window: Window, size: Shape) -> Tensor:
    return unfold(x, window, size).reshape((*x.shape[:2], prod(window.kernel), *size))


def places_of_maxima(x: Tensor, y: Tensor, window: Window) -> Tensor:
    """The first place in each window that holds its maximum, or -1."""
    count = prod(x.shape[2:])
    countdown = fn.table(np.arange(count, 0, -1).reshape(1, 1, *x.shape[2:]))
    is_largest = window_taps(x, window, y.shape[2:]).equals(y.reshape((*y.shape[:2], 1, *y.shape[2:])))
    first = (is_largest * window_taps(countdown, window, y.shape[2:])).max(2).reshape(y.shape)
    return fn.detach(fn.where(first, count - first, -1))
