"""Turn a strided convolution into one of stride 1, which Winograd's algorithm can run.

Each block of stride x stride pixels, of the image and of the filters alike, becomes one pixel of that many times the
channels. So a 7 x 7 filter of stride 2 on 3 channels is a 4 x 4 filter on 12.
"""

from collections.abc import Generator, Iterator
from math import prod

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.operands import Sink, as_pixels, filters_for
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.devices.cpu.winograd import convolve_winograd
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Shape, View, channels_last
from pycaffe_lite.simd.memory import round_up
from pycaffe_lite.simd.target import Target

_MARGIN = 0.8  # The saving must also pay for the copies.


def side_in_blocks(x: View, w: View, sweep: Sweep, target: Target) -> int | None:
    """As `costs.winograd_side`, for a convolution of one group."""
    area = prod(line.stride for line in sweep.lines)
    if area == 1 or any(line.dilation > 1 for line in sweep.lines):
        return None
    blocks = sweep.in_blocks()
    share = _MARGIN * sweep.taps / (blocks.taps * area)
    return costs.winograd_side(target, blocks, x.shape[0], w.shape[1] * area, w.shape[0], None, share)


def convolve_in_blocks(x: View, w: View, sweep: Sweep, side: int, sink: Sink, target: Target) -> Iterator[Call]:
    block, blocks = tuple(line.stride for line in sweep.lines), sweep.in_blocks()
    x = yield from _gathered(x, block, (0, 0), target)
    w = yield from _gathered(w, block, tuple(line.origin % line.stride for line in sweep.lines), target)
    yield from convolve_winograd(x, filters_for(w, 1, blocks, transposed=False), blocks, side, sink, target)


def _gathered(images: View, block: Shape, before: Shape, target: Target) -> Generator[Call, None, View]:
    """With `before` zeros in front of each axis, and as many behind as fill the last block."""
    count, channels, *size = images.shape
    height, width = (round_up(start + length, step) for start, length, step in zip(before, size, block, strict=True))
    if [height, width] == size:
        whole = (yield from as_pixels(images, target)).view
    else:
        whole = View.dense((count, channels, height, width), channels_last(4))
        yield from lower_map(Map.fill(whole, 0), target)
        yield from lower_map(
            Map.copy(images, whole.narrow(2, before[0], size[0]).narrow(3, before[1], size[1])), target
        )
    rows, columns = height // block[0], width // block[1]
    split = whole.reshape((count, channels, rows, block[0], columns, block[1]))
    assert split is not None
    pixels = split.transpose((0, 2, 4, 3, 5, 1))
    gathered = View.dense((count, prod(block) * channels, rows, columns), channels_last(4))
    yield from lower_map(Map.copy(pixels, View.dense(pixels.shape, buffer=gathered.buffer)), target)
    return gathered
