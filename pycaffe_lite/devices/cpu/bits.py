"""Lower a convolution of signs: pack both operands, and run the direct nest on their bits."""

from collections.abc import Iterator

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
from pycaffe_lite.simd.target import Target

_FEWEST_CHANNELS = 8


def suits_bits(w: View, groups: int) -> bool:
    """Whether these filters (K, C, ...) are worth packing."""
    return groups == 1 and w.shape[1] >= _FEWEST_CHANNELS


def convolve_signs(x: View, filters: View, sweep: Sweep, sink: Sink, target: Target) -> Iterator[Call]:
    *_, inputs, outputs = filters.shape
    looks_up = counts_by_lookup(target) and sweep.taps * inputs <= bits.Lookup.most_products
    form = bits.Lookup if looks_up else bits.Popcount
    pixels = yield from as_pixels(x, target)
    walk = Walk.over(sweep, pixels.batch)
    # One register fewer than for floats, since a count takes a second instruction to add.
    roomy = target._replace(registers=target.registers - 1)
    lanes, _ = costs.product_tile(roomy, len(walk.reads), -(-outputs // form.outputs_a_lane))
    shape = TileShape(lanes.rows, lanes.vectors * form.outputs_a_lane)
    width, steps = shape.vectors * target.lanes, form.steps(inputs)

    floats = yield from pack(filters, width, target)
    w = View.dense((floats.shape[1] * sweep.taps, steps * lanes.vectors * target.lanes))
    yield _pack(bits.pack_tap(target, form, shape.vectors, steps), floats, inputs * width, w, inputs, target)
    words = View.dense((pixels.batch * sweep.input_pixels, -(-inputs // 32) * form.words_a_pixel))
    yield _pack(bits.pack_pixel(target, form), pixels.view, pixels.pitch, words, inputs, target)

    weights = Weights(w, w.shape[1], sweep.taps * w.shape[1])
    strips = strip_table(1, inputs, outputs, width)
    yield run_tiles(form, shape, Pixels(words, words.shape[1]), walk, strips, weights, sink, target, inputs, 96)


def _pack(kernel: int, source: View, pitch: int, packed: View, channels: int, target: Target) -> Call:
    rows, words = packed.shape
    tasks = min(rows, task_count(2 * source.size / target.lanes))
    return invoke(
        bits.pack_rows,
        tasks,
        kernel=kernel,
        rows=rows,
        tasks=tasks,
        x=source,
        x_pitch=pitch,
        out=Out(packed),
        out_pitch=words,
        channels=channels,
        distances=bits.NIBBLE_DISTANCES,
    )
