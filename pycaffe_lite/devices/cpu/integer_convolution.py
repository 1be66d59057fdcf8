"""Lower an integer convolution: directly, depthwise, or by Winograd's algorithm where that is exact and pays."""

import functools
from collections.abc import Generator, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from pycaffe_lite.devices.cpu import costs, integers, windows, winograd
from pycaffe_lite.devices.cpu.calls import Out, invoke
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.narrow import Finish, Narrow, operand, packing_for
from pycaffe_lite.devices.cpu.operands import as_runs
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.integers import IntegerConvolve, largest_weight, pooling
from pycaffe_lite.graph.steps import Apply, Map
from pycaffe_lite.graph.view import View, channels_last
from pycaffe_lite.kernels import integers as kernels
from pycaffe_lite.kernels import requantise, transforms
from pycaffe_lite.kernels.integers import BYTES, SHORTS
from pycaffe_lite.simd.integers import has_vnni
from pycaffe_lite.simd.target import Target

_SHORT = 2**15
_SQUARE_SCALES = {2: 2, 3: 6, 4: 24}  # By the side: the common denominator of the filters' transform.


def convolve(op: IntegerConvolve, step: Apply, target: Target) -> Iterator[Call]:
    x, w = (yield from operand(step.inputs[0], op.source, target)), (yield from _dense(step.inputs[1], target))
    size = tuple(length * op.pool for length in step.output.shape[2:])
    sweep = Sweep.forward(op.window, x.words.shape[2:], size or (1,) * len(op.window.kernel))
    is_wide = (prod(w.shape[1:]) * largest_weight(op.weight_bits)) << op.source.bits > requantise.SMALL_SUM
    # A product takes a register on its way to the sum, unless one instruction does both.
    roomy = target._replace(registers=target.registers // (1 + is_wide) - (not has_vnni(target)))
    side = _winograd_side(op, x, w, sweep, roomy)
    if (side or 1) % op.pool:  # Only a square of Winograd's has whole windows in its registers.
        whole = View.dense((*step.output.shape[:2], *size), channels_last(len(w.shape)))
        yield from convolve(replace(op, pool=1), replace(step, output=whole), target)
        yield from integers.lower(pooling(op, op.pool), replace(step, inputs=(whole,)), target)
    elif 1 < op.groups == x.channels == w.shape[0]:
        finish = yield from _finish(op, step, w, op.source.zero, is_wide, target)
        shape = costs.depthwise_tile(roomy, sweep, x.channels)
        packed = yield from _pack(op, w, 1, shape.vectors * target.lanes, 1, 16)
        arithmetic = kernels.IntegerDepthwise.reading(x.packing, is_wide)
        yield windows.depthwise_tiles(
            arithmetic, shape, x.pixels, x.channels, sweep, packed, finish.sink, target, x.padding
        )
    elif side:
        finish = yield from _finish(op, step, w, op.source.zero, False, target, divisor=_SQUARE_SCALES[side] ** 2)
        matrices, shape = (
            integer_matrices(side),
            winograd.square_tile(roomy, sweep, side, x.pixels.batch, w.shape[0], op.parts),
        )
        mixture = np.kron(matrices.filters, matrices.filters).astype(np.int32)
        packed = yield from _pack(op, w, 1, shape.vectors * target.lanes, SHORTS, 16, mixture)
        form = winograd.Form(
            kernels.ByteWords if x.packing == BYTES else kernels.ShortWords, kernels.PairTotals, kernels.SumWords
        )
        sizes = 1, -(-x.channels // SHORTS), w.shape[0]
        yield winograd.run_squares(
            matrices, shape, x.pixels, sweep, sizes, packed, finish.sink, target, form, x.padding(), op.pool
        )
    else:
        if x.packing == BYTES and (is_wide or op.weight_bits > 8):
            shorts = Narrow.inside(View.dense(step.inputs[0].shape, channels_last(len(w.shape))), x.grid, SHORTS)
            yield integers.repack(x, shorts, target)
            x = shorts
        finish = yield from _finish(op, step, w, x.stored_zero, is_wide, target)
        pixels, runs, depth = yield from as_runs(x.words, sweep, op.groups, target, x.padding())
        walk = windows.Walk.over(runs, pixels.batch)
        shape, _ = costs.product_tile(roomy, len(walk.reads), w.shape[0] // op.groups, op.parts)
        packed = yield from _pack(op, w, op.groups, shape.vectors * target.lanes, x.packing, 32 // x.packing)
        sizes = op.groups, x.words.shape[1] // op.groups, w.shape[0] // op.groups
        arithmetic = kernels.IntegerDense.reading(x.packing, is_wide)
        yield windows.dense_tiles(arithmetic, shape, pixels, walk, depth, sizes, packed, finish.sink, target, x.padding)


def _dense(view: View, target: Target) -> Generator[Call, None, View]:
    if view.is_dense():
        return view
    dense = View.dense(view.shape)
    yield from lower_map(Map.copy(view, dense), target)
    return dense


@functools.cache
def integer_matrices(side: int) -> transforms.Winograd:
    """Whole matrices, whose result is the square of the side's scale times too large.

    A row that would take 8-bit filters past 16 bits is halved, and the outputs' transform makes up for it.
    """
    data, filters, outputs = map(np.array, transforms.winograd(side, 3))
    filters = filters * _SQUARE_SCALES[side]
    halves = np.where(np.abs(filters).sum(1) ** 2 * largest_weight(8) >= _SHORT, 2, 1)
    matrices = (np.rint(matrix).tolist() for matrix in (data, filters / halves[:, None], outputs * halves))
    return transforms.Winograd(*(tuple(map(tuple, matrix)) for matrix in matrices))


def _winograd_side(op: IntegerConvolve, x: Narrow, w: View, sweep: Sweep, target: Target) -> int | None:
    """Both transforms must fit in 16 bits. Sums may wrap round, but an even scale costs them their top bits."""

    def is_exact(side: int) -> bool:
        data, filters, _ = (np.abs(matrix).sum(1).max() ** 2 for matrix in integer_matrices(side))
        value, weight, scale = -x.grid.lowest, largest_weight(op.weight_bits), _SQUARE_SCALES[side] ** 2
        total = prod(w.shape[1:]) * value * weight
        fits = total * (scale & -scale) < 2**31 and 2 * total <= requantise.SMALL_SUM
        return bool(fits and data * value < _SHORT and filters * weight < _SHORT)

    if op.groups > 1 or op.window.kernel != (3, 3):
        return None
    sides, words = tuple(filter(is_exact, _SQUARE_SCALES)), -(-x.channels // SHORTS)
    return costs.winograd_side(target, sweep, x.pixels.batch, words, w.shape[0], sides, SHORTS / x.packing)


def _pack(
    op: IntegerConvolve, w: View, groups: int, width: int, packing: int, bits: int, mixture: np.ndarray | None = None
) -> Generator[Call, None, View]:
    """A panel takes its `width` outputs from the parts of a maxout in equal shares."""
    outputs = np.arange(w.shape[0], dtype=np.int32).reshape(groups, op.parts, -1)
    share, taps = width // op.parts, prod(w.shape[2:])
    filled = np.pad(outputs, [(0, 0), (0, 0), (0, -outputs.shape[2] % share)], constant_values=-1)
    columns = np.ascontiguousarray(filled.reshape(groups, op.parts, -1, share).swapaxes(1, 2)).reshape(-1, width)
    planes = taps if mixture is None else len(mixture)
    packed = View.dense((len(columns), planes, -(-w.shape[1] // packing), width))
    yield invoke(
        kernels.pack_filters,
        len(columns),
        w=w,
        largest=largest_weight(op.weight_bits),
        inputs=w.shape[1],
        taps=taps,
        columns=columns,
        width=width,
        planes=planes,
        mixture=0 if mixture is None else mixture,
        is_mixed=int(mixture is not None),
        packing=packing,
        bits=bits,
        out=Out(packed),
    )
    return packed


def _finish(
    op: IntegerConvolve, step: Apply, w: View, zero: int, is_wide: bool, target: Target, divisor: int = 1
) -> Generator[Call, None, Finish]:
    """`zero` is what the tile reads for a real zero."""
    outputs, vectors = w.shape[0], []
    for view in step.inputs[2 : 4 + op.leaks]:
        vectors.append((yield from _dense(view, target)))
    table = View.dense((requantise.TABLE_ROWS * (outputs + 1) + 1,))
    yield invoke(
        requantise.prepare_channels,
        1,
        w=w,
        largest=largest_weight(op.weight_bits),
        products=w.size // outputs,
        bias=vectors[0],
        scales=vectors[1],
        slopes=vectors[-1],
        leaks=int(op.leaks),
        grids=np.array([op.source.scale, op.grid.scale, zero], np.float32),
        outputs=outputs,
        table=Out(table),
    )
    last = op.addition or op
    finish = Finish.storing(last, Narrow.inside(step.output, last.grid, packing_for(last.grid, target)))
    finish = finish.scaling(table, outputs, parts=op.parts, leaks=op.leaks, is_small=not is_wide, divisor=divisor)
    finish = finish.scaling(table, outputs, pixels=op.pool**2)
    if not op.leaks and (op.parts == 1 or outputs % 4 == 0):
        finish = finish.scaling(table, outputs, short_cut="rectified" if op.low >= op.grid.zero else "signed")
    if op.addition is None:
        return finish
    return finish.adding(op.addition, op, (yield from operand(step.inputs[-1], op.addition.sources[1], target)))
