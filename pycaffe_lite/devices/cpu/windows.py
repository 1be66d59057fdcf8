"""Lower everything that the direct nest runs: convolution, depthwise convolution and max pooling."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.calls import invoke, task_count
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.operands import Pixels, Sink, as_pixels, as_runs, pack, strip_table, zeros
from pycaffe_lite.devices.cpu.tables import Sweep, images_per_run, in_tiles
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import View, channels_last
from pycaffe_lite.kernels import tiles
from pycaffe_lite.kernels.convolution import direct
from pycaffe_lite.simd.target import Target
from pycaffe_lite.simd.threads import thread_count

_NEAR_WORDS = 4096
_FEWEST_PIXELS = 48  # For a thread.
_MOST_UNROLLED_TAPS = 9

Padding = Callable[[int], np.ndarray]  # Makes this many words for an absent tap to read.


class Walk(NamedTuple):
    """A sweep's tables for one run of images."""

    runs: int
    reads: np.ndarray
    writes: np.ndarray
    run_inputs: int
    run_outputs: int

    @staticmethod
    def over(sweep: Sweep, batch: int, images: int | None = None) -> "Walk":
        images = images or images_per_run(batch, sweep.pixels)
        inputs, outputs = images * sweep.input_pixels, images * sweep.output_pixels
        return Walk(batch // images, sweep.reads(images), sweep.writes(images), inputs, outputs)


class Weights(NamedTuple):
    """Where a tile finds its weights: the distances between taps, panels and runs."""

    view: View | np.ndarray | int = 0
    tap: int = 0
    panel: int = 0
    run: int = 0


def run_tiles(
    arithmetic: type[tiles.Arithmetic],
    shape: tiles.TileShape,
    x: Pixels,
    walk: Walk,
    strips: np.ndarray,
    weights: Weights,
    sink: Sink,
    target: Target,
    depth: int = 1,
    block_rows: int = 192,
    padding: Padding = zeros,
) -> Call:
    if shape.span > 1:  # The walk already goes a tile at a time.
        table, rows = walk.reads.reshape(len(walk.reads), -1, shape.inputs), walk.writes
    else:
        table, rows = in_tiles(walk.reads, shape.rows), in_tiles(walk.writes, shape.rows)
    pixels, taps = rows.size, table.shape[1]
    work = depth / 2 if arithmetic.mixes_channels else shape.span
    panels = -(-strips[:, 2] * sink.pattern.parts // (shape.vectors * target.lanes))
    cycles = walk.runs * pixels * int(panels.sum()) * shape.vectors * (taps * work + 2)
    if arithmetic.mixes_channels:
        cycles += int(panels.sum()) * weights.panel / 4  # With few pixels, fetching the weights is most of the work.
    # Threads that share out the pixels keep them in their own caches between layers, but each reads all the weights.
    by_panel = walk.runs * pixels < _FEWEST_PIXELS * thread_count()
    split = costs.split_work(
        walk.runs, len(table), len(strips), max(1, block_rows // shape.rows), task_count(cycles), by_panel
    )
    unrolled = taps if panels.max() > 1 and taps <= (1 if arithmetic.mixes_channels else _MOST_UNROLLED_TAPS) else 0
    return invoke(
        direct,
        split.tasks,
        split=list(split),
        kernel=tiles.window_tiles(target, arithmetic, shape, sink.pattern, unrolled, pitch=x.pitch, depth=depth),
        tile_rows=shape.rows,
        tile_inputs=shape.inputs,
        x=x.view,
        zeros=padding(depth + int(strips[:, 2].max()) + shape.vectors * target.lanes),
        pitch=x.pitch,
        run_inputs=walk.run_inputs,
        run_outputs=walk.run_outputs,
        table=table,
        rows=rows,
        taps=taps,
        depth=depth,
        strips=strips,
        w=weights.view,
        w_tap=weights.tap,
        w_panel=weights.panel,
        w_run=weights.run,
        panel_width=shape.vectors * target.lanes,
        epilogue=sink.record,
    )


def convolve_directly(x: View, filters: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    groups, *_, inputs, outputs = filters.shape
    pixels, sweep, depth = yield from as_runs(x, sweep, groups, target)
    walk = Walk.over(sweep, pixels.batch)
    parts = sink.pattern.parts
    shape, _ = costs.product_tile(target, len(walk.reads), outputs, parts)
    packed = yield from pack(filters, shape.vectors * target.lanes // parts, target, parts)
    yield dense_tiles(tiles.Dense, shape, pixels, walk, depth, (groups, inputs, outputs), packed, sink, target)


def dense_tiles(
    arithmetic: type[tiles.Arithmetic],
    shape: tiles.TileShape,
    x: Pixels,
    walk: Walk,
    depth: int,
    sizes: tuple[int, int, int],
    packed: View,
    sink: Sink,
    target: Target,
    padding: Padding = zeros,
) -> Call:
    """`sizes` has the number of groups, and the input words and the outputs of each."""
    (groups, inputs, outputs), parts = sizes, sink.pattern.parts
    width, taps = shape.vectors * target.lanes, walk.reads.shape[1]
    weights = Weights(packed if taps else 0, depth * width, taps * depth * width)
    # Weights that all fit in the first cache are run through for each tile, which writes whole pixels in order.
    panels_each = max(1, _NEAR_WORDS // max(weights.panel, 1))
    block_rows = costs.rows_in_cache(depth * min(taps, 3), 64, 96 if panels_each * width < outputs else 384)
    strips = strip_table(groups, inputs, outputs // parts, width // parts, panels_each)
    return run_tiles(arithmetic, shape, x, walk, strips, weights, sink, target, depth, block_rows, padding)


def channel_strips(
    channels: int, shape: tiles.TileShape, target: Target, words: int = 256, packing: int = 1
) -> np.ndarray:
    width = shape.vectors * target.lanes
    strips = strip_table(1, 0, channels, width, words // width or 1)
    strips[:, 0] = strips[:, 1] // packing
    return strips


def convolve_depthwise(x: View, filters: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    pixels = yield from as_pixels(x, target)
    shape = costs.depthwise_tile(target, sweep, pixels.channels)
    last = len(filters.shape) - 1
    packed = yield from pack(filters.transpose((last, *range(1, last), 0)), shape.vectors * target.lanes, target)
    yield depthwise_tiles(tiles.Depthwise, shape, pixels, pixels.channels, sweep, packed, sink, target)


def depthwise_tiles(
    arithmetic: type[tiles.Arithmetic],
    shape: tiles.TileShape,
    x: Pixels,
    channels: int,
    sweep: Sweep,
    packed: View,
    sink: Sink,
    target: Target,
    padding: Padding = zeros,
) -> Call:
    walk, width = Walk.over(sweep, x.batch), shape.vectors * target.lanes
    if shape.span > 1:
        reading, writing = sweep.slides(shape.rows, x.batch // walk.runs)
        walk = walk._replace(reads=reading, writes=writing)
    weights = Weights(packed if sweep.taps else 0, shape.span * width, sweep.taps * width)
    strips = channel_strips(channels, shape, target, packing=arithmetic.packing)
    return run_tiles(arithmetic, shape, x, walk, strips, weights, sink, target, padding=padding)


def depthwise_filter_gradient(x: View, dy: View, sweep: Sweep, dw: View, target: Target) -> Iterator[Call]:
    """A depthwise convolution with the roles exchanged: taps are its pixels, and the pixels of dy its weights."""
    pixels, gradients = (yield from as_pixels(x, target)), (yield from as_pixels(dy, target))
    forward, channels = Walk.over(sweep, pixels.batch), pixels.channels
    own_rows = np.arange(sweep.taps, dtype=np.int32)[:, None]
    walk = Walk(forward.runs, forward.reads.T, own_rows, forward.run_inputs, sweep.taps)
    shape = costs.channelwise_tile(target, channels)
    weights = Weights(
        gradients.view, gradients.pitch, shape.vectors * target.lanes, forward.run_outputs * gradients.pitch
    )
    sums = View.dense((walk.runs, channels, *dw.shape[2:]), channels_last(len(dw.shape)))
    strips = channel_strips(channels, shape, target, words=0)
    yield run_tiles(tiles.Depthwise, shape, pixels, walk, strips, weights, Sink.storing(sums), target)
    yield from lower_map(Map.copy(sums, dw.transpose((1, 0, *range(2, len(dw.shape)))), "sum"), target)


def pooling_walk(sweep: Sweep, batch: int) -> Walk:
    """An absent tap repeats the window's first real one, which changes neither the maximum nor who holds it."""
    walk = Walk.over(sweep, batch)
    first = np.take_along_axis(walk.reads, (walk.reads >= 0).argmax(1)[:, None], 1)
    return walk._replace(reads=np.where(walk.reads < 0, first, walk.reads))


def max_pool(x: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    pixels = yield from as_pixels(x, target)
    shape = costs.channelwise_tile(target, pixels.channels)
    strips = channel_strips(pixels.channels, shape, target)
    yield run_tiles(tiles.Maximum, shape, pixels, pooling_walk(sweep, pixels.batch), strips, Weights(), sink, target)


def max_pool_gradient(x: View, dy: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    """Find each window's winner again; then every input pixel collects from the windows that it won."""
    pixels = yield from as_pixels(x, target)
    batch, channels = x.shape[:2]
    both = View.dense((batch, 2 * channels, *dy.shape[2:]), channels_last(len(dy.shape)))
    yield from lower_map(Map.copy(dy, both.narrow(1, 0, channels)), target)
    shape = costs.channelwise_tile(target, channels, registers_each=2)
    strips, forward = channel_strips(channels, shape, target), pooling_walk(sweep, batch)
    winners = Sink.storing(both.narrow(1, channels, channels))
    yield run_tiles(tiles.Winner, shape, pixels, forward, strips, Weights(), winners, target)
    own_rows = np.arange(forward.run_inputs, dtype=np.int32)[:, None]
    walk = Walk(forward.runs, sweep.readers(batch // forward.runs), own_rows, forward.run_outputs, forward.run_inputs)
    yield run_tiles(tiles.IfWinner, shape, Pixels(both, 2 * channels), walk, strips, Weights(), sink, target, channels)
