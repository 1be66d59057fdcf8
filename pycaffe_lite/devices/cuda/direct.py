"""Lower any convolution to plain loops: for small ones, depthwise ones, and those that nothing else takes."""

from collections.abc import Iterator

from pycaffe_lite.devices.cuda.kernels import direct
from pycaffe_lite.devices.cuda.kernels.geometry import Image, Slide, divisors
from pycaffe_lite.devices.cuda.launches import Kernel, Launch
from pycaffe_lite.devices.cuda.product import Product, add_parts, parts_of
from pycaffe_lite.graph import ops

_ENOUGH_THREADS = 1 << 18
_FEWEST_PIXELS = 16  # For a thread of the filter gradient.


def lower(product: Product) -> Iterator[Launch]:
    x, w, y, groups = product.x, product.w, product.y, product.op.groups
    window, outputs, inputs = Slide.of(product.op.window), w.shape[0] // groups, w.shape[1]
    if isinstance(product.op, ops.FilterGradient):
        parts = max(1, min(_ENOUGH_THREADS // w.size, product.pixels // _FEWEST_PIXELS))
        partials, axes = parts_of(w, parts, is_filters=True), divisors((parts, window.taps, inputs, groups, outputs))
        pixels = (product.pixels, divisors(Image.of(y).shape))
        kernel = Kernel(direct.filter_gradient, reads=[x, y], writes=[partials])
        yield kernel.for_each(partials.size, axes, window, *pixels, Image.of(x), Image.of(y), partials)
        yield from add_parts(partials, w)
        return

    transposed = isinstance(product.op, ops.ConvolveTransposed)
    source, result = (y, x) if transposed else (x, y)
    filters = Image.of(w.transpose((1, 0, *range(2, len(w.shape)))) if transposed else w)
    axes = divisors((*Image.of(result).shape, groups, result.shape[1] // groups))
    depth, filter_strides = source.shape[1] // groups, (outputs * w.strides[0], filters.strides[0])
    kernel = Kernel(direct.convolve, (transposed,), reads=[source, w], writes=[result])
    yield kernel.for_each(result.size, axes, window, depth, Image.of(source), filters, filter_strides, result)
