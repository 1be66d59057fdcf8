"""Lower the integer operations that stay within a channel. Each is a window tile, of one tap if need be."""

from collections.abc import Iterator
from math import gcd, prod

import numpy as np

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.calls import Out, invoke, task_count
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.narrow import Finish, Narrow, is_gentle, operand, packing_for
from pycaffe_lite.devices.cpu.operands import Pixels, Sink
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.devices.cpu.windows import Walk, Weights, channel_strips, pooling_walk, run_tiles
from pycaffe_lite.graph import integers as ops
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.steps import Apply, Map
from pycaffe_lite.graph.view import View, channels_last
from pycaffe_lite.kernels import integers as kernels
from pycaffe_lite.kernels import requantise
from pycaffe_lite.kernels.requantise import fixed_point
from pycaffe_lite.kernels.tiles import Arithmetic
from pycaffe_lite.simd.memory import SLACK, round_up
from pycaffe_lite.simd.target import Target

_LONGEST_ROW = 256
_FEW_PLANES = 4


def lower(op: ops.Integral, step: Apply, target: Target) -> Iterator[Call]:
    out, first = Narrow.inside(step.output, op.grid, packing_for(op.grid, target)), step.inputs[0]
    match op:
        case ops.Quantise() if _is_planar(first, target):
            yield _quantise_planes(op, first, out, target)
        case ops.Quantise():
            yield from _quantise(op, first, out, target)
        case ops.IntegerMaxPool(window=window):
            x = yield from operand(first, op.grid, target)
            walk = pooling_walk(Sweep.forward(window, first.shape[2:], step.output.shape[2:]), first.shape[0])
            yield _pass(
                kernels.IntegerMaximum.reading(x.packing), x, Finish.storing(op, out, -op.grid.zero).sink, target, walk
            )
        case ops.IntegerAverage(source=source):
            yield from _average(op, (yield from operand(first, source, target)), out, target)
        case ops.IntegerAdd(sources=sources):
            x = yield from operand(first, sources[0], target)
            addend = yield from operand(step.inputs[1], sources[1], target)
            unclamped = ops.Integral(x.grid, x.grid.lowest, x.grid.highest)
            finish = Finish.storing(op, out, -x.grid.zero).adding(op, unclamped, addend)
            yield _pass(kernels.IntegerSum.reading(x.packing), x, finish.sink, target)
        case ops.IntegerConcat(ranges=ranges):
            start = 0
            for view, channels in zip(step.inputs, ranges, strict=True):
                x = yield from operand(view, op.grid, target)
                words = -(-len(channels) // x.packing)
                part = x.words.narrow(1, channels.start // x.packing, words)
                yield from lower_map(Map.copy(part, out.words.narrow(1, start // x.packing, words)), target)
                start += len(channels)


def repack(x: Narrow, out: Narrow, target: Target) -> Call:
    sink = Finish.storing(ops.Integral(x.grid, x.grid.lowest, x.grid.highest), out, -x.grid.zero).sink
    return _pass(kernels.IntegerSum.reading(x.packing), x, sink, target)


def dequantise(op: ops.Dequantise, view: View, sink: Sink, target: Target) -> Iterator[Call]:
    x, weights = (yield from operand(view, op.source, target)), np.array([op.source.scale, op.source.zero], np.float32)
    yield _pass(kernels.ToFloats.reading(x.packing), x, sink, target, weights=Weights(weights))


def _each_pixel(view: View) -> Walk:
    size = (prod(view.shape[2:]),)
    return Walk.over(Sweep.forward(Window((1,), (1,), (0,), (1,)), size, size), view.shape[0])


def _pass(
    arithmetic: type[Arithmetic],
    x: Narrow,
    sink: Sink,
    target: Target,
    walk: Walk | None = None,
    weights: Weights | None = None,
) -> Call:
    shape = costs.channelwise_tile(target, x.channels)
    strips = channel_strips(x.channels, shape, target, packing=x.packing)
    walk = walk or _each_pixel(x.words)
    return run_tiles(arithmetic, shape, x.pixels, walk, strips, weights or Weights(), sink, target, padding=x.padding)


def _quantise(op: ops.Quantise, x: View, out: Narrow, target: Target) -> Iterator[Call]:
    """With the channels filled up to whole words, floats and integers are in the same order, so rows can be long."""
    order, shape = channels_last(len(x.shape)), (x.shape[0], round_up(out.channels, out.packing), *x.shape[2:])
    if shape != x.shape or not x.is_dense(order):
        filled = View.dense(shape, order)
        yield from lower_map(Map.copy(x, filled.narrow(1, 0, out.channels)), target)
        x = filled
    width = gcd(x.size, _LONGEST_ROW)
    floats, words = (View.dense((1, width, x.size // width), (0, 2, 1), v.buffer, v.offset) for v in (x, out.words))
    tile = costs.channelwise_tile(target, width)
    sink = Finish.storing(op, Narrow.inside(words, op.grid, out.packing)).sink
    strips, weights = channel_strips(width, tile, target), Weights(np.array([op.grid.scale], np.float32))
    yield run_tiles(kernels.FromFloats, tile, Pixels(floats, width), _each_pixel(floats), strips, weights, sink, target)


def _is_planar(x: View, target: Target) -> bool:
    return len(x.shape) > 2 and x.shape[1] <= _FEW_PLANES and x.shape[-1] >= target.lanes and x.is_dense()


def _quantise_planes(op: ops.Quantise, x: View, out: Narrow, target: Target) -> Call:
    """A net's input, with vectors along its lines."""
    height, offset = prod(x.shape[2:-1]), kernels.STORED_OFFSET[out.packing]
    lines, grid = x.shape[0] * height, np.array([0, out.stored_zero, op.low + offset, op.high + offset], np.int32)
    grid.view(np.float32)[0] = op.grid.scale
    tasks = min(lines, task_count(x.size))
    return invoke(
        kernels.quantise_lines,
        tasks,
        kernel=kernels.quantise_line(target, out.channels, out.packing),
        lines=lines,
        tasks=tasks,
        x=x,
        channels=out.channels,
        height=height,
        width=x.shape[-1],
        out=Out(out.words),
        out_pitch=out.words.shape[1],
        grid=grid,
    )


def _average(op: ops.IntegerAverage, x: Narrow, out: Narrow, target: Target) -> Iterator[Call]:
    """One call for each divisor, since those at the edges may be smaller."""
    size, result_size = x.words.shape[2:], out.words.shape[2:]
    sweep, divisors = Sweep.forward(op.window, size, result_size), op.window.divisors(size, result_size).ravel()
    walk, is_wide = Walk.over(sweep, x.words.shape[0]), sweep.taps << x.grid.bits > requantise.SMALL_SUM
    for divisor in np.unique(divisors):
        chosen = np.resize(divisors == divisor, len(walk.reads))
        ratio = fixed_point(x.grid.scale / (int(divisor) * op.grid.scale))
        table = _uniform_table(-x.grid.zero * sweep.taps, ratio, x.channels)
        sink = Finish.storing(op, out).scaling(table, x.channels, is_small=not is_wide).sink
        part = walk._replace(reads=walk.reads[chosen], writes=walk.writes[chosen])
        yield _pass(kernels.IntegerSum.reading(x.packing, is_wide), x, sink, target, part)


def _uniform_table(offset: int, ratio: tuple[int, int, int], channels: int) -> np.ndarray:
    rows = np.resize(np.repeat([offset, offset >> 32, *ratio], channels + 1), requantise.TABLE_ROWS * (channels + 1))
    return np.concatenate([rows, np.full(SLACK, is_gentle(ratio))]).astype(np.int32)
