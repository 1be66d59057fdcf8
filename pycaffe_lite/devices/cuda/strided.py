"""The data gradient of a strided convolution as an unstrided one, whose channels are a block of pixels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from pycaffe_lite.devices.cuda import tiled
from pycaffe_lite.devices.cuda.launches import Launch
from pycaffe_lite.devices.cuda.maps import lower_map
from pycaffe_lite.devices.cuda.product import Methods, Product
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import View, channels_last


def methods(product: Product) -> Methods:
    window, (batch, channels, *size) = product.op.window, product.x.shape
    is_plain = isinstance(product.op, ops.ConvolveTransposed) and product.op.groups == 1
    if not is_plain or (window.stride, window.dilation) != ((2, 2), (1, 1)) or any(length % 2 for length in size):
        return {}
    # An odd pad gives the filters a first tap of zeros, so that their blocks line up with the image's.
    kernel = tuple((taps + pad % 2 + 1) // 2 for taps, pad in zip(window.kernel, window.pad, strict=True))
    op = ops.ConvolveTransposed(ops.Window(kernel, (1, 1), tuple((pad + 1) // 2 for pad in window.pad), (1, 1)), 1)
    x = View.dense((batch, 4 * channels, size[0] // 2, size[1] // 2), channels_last(4))
    w = View.dense((product.w.shape[0], 4 * channels, *kernel), (2, 3, 0, 1))
    blocked = Product(op, x, w, product.y)
    return {f"blocked {name}": partial(_lower, product, blocked, way) for name, way in tiled.methods(blocked).items()}


def _lower(product: Product, blocked: Product, convolve: Callable[[], Iterator[Launch]]) -> Iterator[Launch]:
    window = product.op.window
    taps = padded = View.dense((*product.w.shape[:2], *(2 * length for length in blocked.w.shape[2:])))
    for axis, (length, pad) in enumerate(zip(window.kernel, window.pad, strict=True), 2):
        taps = taps.narrow(axis, pad % 2, length)
    yield from lower_map(Map.fill(padded, 0))
    yield from lower_map(Map.copy(product.w, taps))
    yield from lower_map(Map.copy(_split_pixels(padded), _split_channels(blocked.w)))
    yield from convolve()
    yield from lower_map(Map.copy(_split_channels(blocked.x), _split_pixels(product.x)))


def _split_pixels(view: View) -> View:
    """As (first axis, row in the block, column in the block, channel, block's row, block's column)."""
    (count, channels, height, width), (first, across, down, along) = view.shape, view.strides
    shape = (count, 2, 2, channels, height // 2, width // 2)
    return replace(view, shape=shape, strides=(first, down, along, across, 2 * down, 2 * along))


def _split_channels(view: View) -> View:
    """In the same order as `_split_pixels`."""
    split = view.reshape((view.shape[0], 2, 2, view.shape[1] // 4, *view.shape[2:]))
    assert split is not None
    return split
