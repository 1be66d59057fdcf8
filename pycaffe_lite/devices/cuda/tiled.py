"""Lower convolutions to the tiled kernel, which has tiles for the few channels that cuDNN's are too wide for."""

from collections.abc import Iterator
from functools import partial
from math import gcd

from pycaffe_lite.devices.cuda.kernels import tiled
from pycaffe_lite.devices.cuda.kernels.geometry import Image, Slide, divisors
from pycaffe_lite.devices.cuda.kernels.maps import WARP
from pycaffe_lite.devices.cuda.kernels.tiled import Patches, Tile
from pycaffe_lite.devices.cuda.launches import Kernel, Launch
from pycaffe_lite.devices.cuda.maps import as_dense, processors, vector_width
from pycaffe_lite.devices.cuda.product import Methods, Product, add_parts, parts_of, taps_first
from pycaffe_lite.devices.cuda.windows import with_adjacent_channels
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.view import View

_TILES = [
    Tile(256, 16, 8, 4, 16),
    Tile(256, 16, 4, 8, 16),
    Tile(128, 16, 4, 4, 16),
    Tile(128, 32, 8, 4, 16),
    Tile(128, 32, 4, 8, 16),
    Tile(256, 32, 8, 8, 16),
    Tile(64, 32, 4, 4, 16),
    Tile(128, 64, 8, 8, 16),
    Tile(128, 64, 8, 8, 8),
    Tile(64, 64, 8, 4, 16),
    Tile(64, 64, 4, 8, 16),
    Tile(32, 64, 4, 4, 16),
    Tile(128, 128, 8, 8, 16),
]
_GRADIENT_TILES = [
    Tile(32, 16, 4, 4, 16),
    Tile(144, 16, 4, 4, 16),
    Tile(144, 16, 8, 4, 16),
    Tile(32, 32, 4, 4, 16),
    Tile(96, 32, 8, 4, 16),
    Tile(288, 32, 8, 8, 16),
    Tile(16, 64, 4, 4, 16),
    Tile(64, 64, 8, 4, 16),
    Tile(96, 64, 8, 8, 16),
    Tile(128, 64, 8, 8, 16),
    Tile(128, 128, 8, 8, 16),
]
_WARPS_PER_PROCESSOR = (4, 8, 12, 16, 24)  # The inner axis is cut into parts to come near each of these.
_FEWEST_STEPS = 2  # Of a tile's depth, in a part.
_MOST_WASTE = 2.0  # The work of whole tiles, over the work that is needed.


def methods(product: Product) -> Methods:
    if product.op.groups > 1:
        return {}
    if convolution := product.as_convolution():
        source, filters, _, result = convolution
        tiles, shape = _TILES, (result.size // result.shape[1], result.shape[1], filters.size // filters.shape[0])
    elif isinstance(product.op, ops.FilterGradient):
        source, filters = product.x, product.w
        tiles, shape = _GRADIENT_TILES, (filters.size // filters.shape[0], filters.shape[0], product.pixels)
    else:
        return {}

    found: Methods = {}
    height, length, inner = shape
    for tile in tiles:
        blocks = -(-height // tile.rows) * -(-length // tile.columns)
        is_wasteful = blocks * tile.rows * tile.columns > _MOST_WASTE * height * length
        is_narrow = tile.columns * 2 < min(length, 128) - 8
        if is_wasteful or is_narrow or (not convolution and tile.threads * (vector_width(source) or 1) < tile.rows):
            continue
        for warps in _WARPS_PER_PROCESSOR:
            steps = -(-inner // tile.depth)
            wanted = max(1, warps * processors() // (blocks * -(-tile.threads // WARP)))
            share = tile.depth * max(-(-steps // wanted), _FEWEST_STEPS)
            found[f"tiled {tuple(tile)} in {-(-inner // share)}"] = partial(_lower, product, tile, shape, share)
    return found


def _lower(product: Product, tile: Tile, shape: tuple[int, int, int], share: int) -> Iterator[Launch]:
    convolution = product.as_convolution()
    if convolution:
        source, filters, window, result = convolution
        matrix, pixels = (yield from as_dense(filters, taps_first(len(filters.shape)))), result
    else:
        source, window, result = product.x, product.op.window, product.w
        matrix = pixels = yield from as_dense(product.y)
    source = yield from with_adjacent_channels(source)

    height, length, inner = shape
    partials: View = parts_of(result, -(-inner // share), is_filters=not convolution)
    entries = divisors((1, *window.kernel, source.shape[1]))
    patches = Patches(Image.of(source), Slide.of(window), divisors(Image.of(pixels).shape), entries)
    variant = (tile, not convolution, vector_width(source), gcd(4, length))
    grid = (-(-height // tile.rows), -(-length // tile.columns), partials.shape[0])
    kernel = Kernel(tiled.product, variant, reads=[source, matrix], writes=[partials])
    yield kernel.launch(grid, (tile.threads,), patches, matrix, length, partials, shape, share)
    yield from add_parts(partials, result)
