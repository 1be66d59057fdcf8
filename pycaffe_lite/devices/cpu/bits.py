"""Lower a convolution of signs: pack both operands, and run the direct nest on their bits."""

from collections.abc import Iterator

import numpy as np

from pycaffe_lite.devices.cpu import costs
from pycaffe_lite.devices.cpu.calls import Out, invoke, task_count
from pycaffe_lite.devices.cpu.operands import Pixels, Sink, as_pixels, pack, strip_table
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.devices.cpu.windows import Walk, Weights, run_tiles
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import View
from pycaffe_lite.kernels import bits
from pycaffe_lite.kernels.tiles import TileShape
from pycaffe_lite.simd.bits import counts_by_lookup
from pycaffe_lite.simd.memory import odd_lines, round_up
from pycaffe_lite.simd.target import Target

_FEWEST_CHANNELS = 8
_MOST_PAIRS = 5  # Each takes two of 16 registers, beside three of weights and two to add up in.
_BLOCK_ROWS = 100


def suits_bits(w: View, groups: int) -> bool:
    """Whether these filters (K, C, ...) are worth packing."""
    return groups == 1 and w.shape[1] >= _FEWEST_CHANNELS


def convolve_signs(x: View, filters: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    *_, inputs, outputs = filters.shape
    pixels = yield from as_pixels(x, target)
    walk = Walk.over(sweep, pixels.batch)
    form: type[bits.Signs]
    if counts_by_lookup(target) and inputs % 4 == 0 and sweep.taps * inputs <= bits.Lookup.most_products:
        form, shape = bits.Lookup, TileShape(2 * min(_MOST_PAIRS, -(-len(walk.reads) // 2)), 4)
        walk, pairs = _in_pairs(walk, shape.rows)
        words = View.dense((len(pairs), odd_lines(round_up(inputs, 32))))
        yield _pack(bits.pack_pair(target), pixels.view, pixels.pitch, words, inputs, pairs)
    else:
        # One register fewer than for floats, since a count takes a second instruction to add.
        shape, _ = costs.product_tile(target._replace(registers=target.registers - 1), len(walk.reads), outputs)
        form, words = bits.Popcount, View.dense((pixels.batch * sweep.input_pixels, -(-inputs // 32)))
        yield _pack(bits.pack_pixel(target), pixels.view, pixels.pitch, words, inputs)

    width, steps = shape.vectors * target.lanes, round_up(-(-inputs // form.channels_a_step), form.steps_together)
    floats = yield from pack(filters, width, target)
    w = View.dense((floats.shape[1] * sweep.taps, steps * width // form.outputs_a_lane))
    yield _pack(bits.pack_tap(target, form, shape.vectors, steps), floats, inputs * width, w, inputs)
    weights, strips = Weights(w, w.shape[1], sweep.taps * w.shape[1]), strip_table(1, inputs, outputs, width)
    yield run_tiles(
        form, shape, Pixels(words, words.shape[1]), walk, strips, weights, sink, target, inputs, _BLOCK_ROWS
    )


def _in_pairs(walk: Walk, rows: int) -> tuple[Walk, np.ndarray]:
    """Pair the outputs of the run's two halves, and number the pairs of inputs that they read; return those too.

    Both of a pair move alike, so there are about half as many pairs of inputs as inputs.
    """
    count = len(walk.reads)
    half = -(-count // 2)
    firsts = np.arange(round_up(half, rows // 2)).clip(max=half - 1)
    outputs = np.stack([firsts, (firsts + half).clip(max=count - 1)], 1)
    read = np.ascontiguousarray(walk.reads[outputs].transpose(0, 2, 1), np.int32)
    distinct, numbers = np.unique(read.view(np.int64), return_inverse=True)
    pairs = distinct.view(np.int32).reshape(-1, 2)
    in_batch = np.where(pairs < 0, -1, pairs + walk.run_inputs * np.arange(walk.runs)[:, None, None])
    reads = numbers.reshape(len(outputs), -1).repeat(2, 0).astype(np.int32)
    paired = walk._replace(reads=reads, writes=walk.writes[outputs.ravel()], run_inputs=len(pairs))
    return paired, in_batch.reshape(-1, 2).astype(np.int32)


def _pack(kernel: int, source: View, pitch: int, packed: View, depth: int, pairs: np.ndarray | int = 0) -> Call:
    rows, words = packed.shape
    tasks = min(rows, task_count(source.size / 4))
    return invoke(
        bits.pack_rows,
        tasks,
        kernel=kernel,
        rows=rows,
        tasks=tasks,
        x=source,
        pitch=pitch,
        out=Out(packed),
        out_pitch=words,
        depth=depth,
        pairs=pairs,
        tables=bits.PAIRED_DISTANCES,
    )
