"""Lower 3x3 and 5x5 convolutions to Winograd's transforms around a batch of matrix products."""

from collections.abc import Generator, Iterator
from functools import partial
from math import isqrt, prod

from pycaffe_lite.devices.cuda.cublas import Cublas
from pycaffe_lite.devices.cuda.kernels import winograd as kernels
from pycaffe_lite.devices.cuda.kernels.geometry import Image, divisors
from pycaffe_lite.devices.cuda.launches import Kernel, Launch
from pycaffe_lite.devices.cuda.maps import lower_map
from pycaffe_lite.devices.cuda.product import Convolution, Methods, Product
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Shape, View
from pycaffe_lite.kernels.transforms import Matrix, transposed, winograd

_SIDES: dict[Shape, Shape] = {(3, 3): (3, 4, 6), (5, 5): (2, 4)}  # Of a tile of results, for each size of filter.
_FEWEST_CHANNELS = 16
_TILES_PER_PART = (
    1 << 30,
    1024,
    256,
    64,
)  # The filter gradient sums over tiles, which makes its matrices few and deep.


def methods(product: Product, cublas: Cublas) -> Methods:
    window = product.op.window
    if {product.op.groups, *window.stride, *window.dilation} != {1} or min(product.w.shape[:2]) < _FEWEST_CHANNELS:
        return {}
    found: Methods = {}
    for side in _SIDES.get(window.kernel, ()):
        if convolution := product.as_convolution():
            found[f"winograd {side}"] = partial(_convolve, convolution, side, cublas)
        else:
            tiles = prod(_tiling(product.y, side))
            even_splits = [n for n in range(1, 8 * isqrt(tiles)) if tiles % n == 0]
            for parts in {min(even_splits, key=lambda n: abs(n - tiles / wanted)) for wanted in _TILES_PER_PART}:
                found[f"winograd {side} in {parts}"] = partial(_filter_gradient, product, side, parts, cublas)
    return found


def _convolve(convolution: Convolution, side: int, cublas: Cublas) -> Iterator[Launch]:
    source, filters, window, result = convolution
    taps, pad = window.kernel[0], window.pad
    data, weights, outputs = winograd(side, taps)
    if window.dilation[0] < 0:
        weights, pad = tuple(row[::-1] for row in weights), tuple(taps - 1 + before for before in pad)
    tiling = _tiling(result, side)
    u = yield from _spectrum(filters, weights, (filters.shape[0], 1, 1), taps)
    v = yield from _spectrum(source, data, tiling, side, pad)
    m = View.dense((*v.shape[:2], result.shape[1]))
    yield cublas.multiply(v, u.transpose((0, 2, 1)), m)
    yield _transform(result, m, outputs, tiling, side, (0, 0), to_spectrum=False)


def _filter_gradient(product: Product, side: int, parts: int, cublas: Cublas) -> Iterator[Launch]:
    w, tiling = product.w, _tiling(product.y, side)
    data, weights, outputs = winograd(side, w.shape[2])
    v = yield from _spectrum(product.x, data, tiling, side, product.op.window.pad)
    m = yield from _spectrum(product.y, transposed(outputs), tiling, side)
    places, tiles, _ = v.shape
    v, m = (View.dense((places * parts, tiles // parts, view.shape[2]), buffer=view.buffer) for view in (v, m))
    u = partials = View.dense((places * parts, *w.shape[:2]))
    yield cublas.multiply(m.transpose((0, 2, 1)), v, partials)
    if parts > 1:
        u = View.dense((places, 1, *w.shape[:2]))
        yield from lower_map(Map.copy(View.dense((places, parts, *w.shape[:2]), buffer=partials.buffer), u, "sum"))
    yield _transform(w, u, transposed(weights), (w.shape[0], 1, 1), w.shape[2], (0, 0), to_spectrum=False)


def _tiling(result: View, side: int) -> Shape:
    return (result.shape[0], *(-(-length // side) for length in result.shape[2:]))


def _spectrum(
    image: View, matrix: Matrix, tiling: Shape, step: int, pad: Shape = (0, 0)
) -> Generator[Launch, None, View]:
    spectrum = View.dense((len(matrix) ** 2, prod(tiling), image.shape[1]))
    yield _transform(image, spectrum, matrix, tiling, step, pad, to_spectrum=True)
    return spectrum


def _transform(
    image: View,
    spectrum: View,
    matrix: Matrix,
    tiling: Shape,
    step: int,
    pad: Shape,
    to_spectrum: bool,
) -> Launch:
    source, target = (image, spectrum) if to_spectrum else (spectrum, image)
    kernel = Kernel(kernels.transform, (len(matrix[0]), len(matrix), to_spectrum), reads=[source], writes=[target])
    axes, entries = (*tiling, image.shape[1]), tuple(float(entry) for row in matrix for entry in row)
    return kernel.for_each(prod(axes), divisors(axes), entries, step, pad, Image.of(image), spectrum)
