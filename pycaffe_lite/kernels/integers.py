"""Window tiles for integers, and the packing of their filters.

A word holds two channels as int16, or four as bytes, each 128 more than its value. An absent tap reads the zero point.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pycaffe_lite.kernels.tiles import Accumulators, Arithmetic, Dense, Depthwise, Maximum, Tap, TileShape
from pycaffe_lite.simd.integers import Lanes, add_pairs, add_quads, truncated
from pycaffe_lite.simd.intrinsics import Floats, Indices, call
from pycaffe_lite.simd.nest import Nest, share
from pycaffe_lite.simd.vector import Code, Int, Value, Vector, Words, microkernel

SHORTS, BYTES = 2, 4  # Channels in a word.
STORED_OFFSET = {SHORTS: 0, BYTES: 128}


def load_channels(at: Words, packing: int, bits: int = 32) -> Lanes:
    """A register of channels, widened to `bits` bits."""
    stored = Lanes.load(at, 32 // packing, at.code.lanes * 32 // bits)
    return (stored + -128 if packing == BYTES else stored).resized(bits)


class PairTotals(Accumulators):
    bits = 32
    dot: Callable[[Lanes, Value, Value], Lanes] = staticmethod(add_pairs)

    def initial(self, code: Code, value: float) -> Any:
        return Lanes.of(code.constant(0)).resized(self.bits) + value

    def multiply_add(self, total: Any, x: Value, w: Value) -> Any:
        return type(self).dot(total, x, w)


class WideTotals(PairTotals):
    bits = 64


class QuadTotals(PairTotals):
    dot = staticmethod(add_quads)


class OnIntegers(Arithmetic):
    """An arithmetic that `reading` fits to one way of storing its input."""

    accumulators = PairTotals

    @classmethod
    @functools.cache
    def reading(cls, packing: int, is_wide: bool = False) -> type[Arithmetic]:
        totals = WideTotals if is_wide else QuadTotals if cls.mixes_channels and packing == BYTES else PairTotals
        return type(f"{cls.__name__}{packing}{totals.__name__}", (cls,), {"packing": packing, "accumulators": totals})

    def load(self, x: Words, column: int) -> Any:
        return load_channels(x + column // self.packing, self.packing)


class IntegerDense(OnIntegers, Dense):
    pass


class IntegerDepthwise(OnIntegers, Depthwise):
    """Each weight fills a word, whose upper half is zero."""


class IntegerSum(OnIntegers):
    def add(self, tap: Tap) -> None:
        def plus(total: Any, row: int, at: int) -> Any:
            return total + self.load(tap.inputs[row], at).resized(total.width)

        self.totals.update(plus)


class IntegerMaximum(OnIntegers, Maximum):
    initial = -(2**31)


class ToFloats(OnIntegers):
    """For one tap, whose weights are the scale and the zero point."""

    def __init__(self, code: Code, shape: TileShape) -> None:
        self.totals = Accumulators(code, shape, 0)

    def add(self, tap: Tap) -> None:
        scale, zero = tap.w.broadcast(), (tap.w + 1).broadcast()
        self.totals.update(lambda _, row, at: (self.load(tap.inputs[row], at).to_float() - zero) * scale)


class FromFloats(Arithmetic):
    """The one weight is the scale."""

    accumulators = PairTotals

    def add(self, tap: Tap) -> None:
        self.totals.update(lambda _, row, at: _steps((tap.inputs[row] + at).load(), tap.w.broadcast()))


def _steps(x: Vector, scale: Vector) -> Any:
    steps = x / scale
    steps = (steps > -(2.0**17)).choose(steps, -(2.0**17)).minimum(2.0**17)
    # Adding a whole half would round the float just below a half up.
    half = x.code.constant(np.nextafter(np.float32(0.5), np.float32(0)))
    return truncated(steps + half.call("copysign", steps))


@microkernel
def quantise_line(
    code: Code, channels: int, packing: int, *, x: Words, plane: Int, width: Int, out: Words, grid: Words
) -> None:
    """From a line of an image's few planes to its pixels. `grid` has the scale, then the stored zero and limits."""
    lanes, bits = code.lanes, 32 // packing
    scale, zero, low, high = ((grid + at).broadcast() for at in range(4))
    with code.loop(width, lanes) as start:
        first = start.minimum(width - lanes)  # The last vector overlaps the one before.
        values = [_steps((x + plane * channel + first).load(), scale) + zero for channel in range(channels)]
        fields = [(value.clamped(Lanes.of(low), Lanes.of(high)) & (2**bits - 1)) for value in values]
        shifted = [field << (channel % packing * bits) for channel, field in enumerate(fields)]
        words = [sum(shifted[at + 1 : at + packing], shifted[at]) for at in range(0, channels, packing)]
        order = [lane + lanes * word for lane in range(lanes) for word in range(len(words))]
        words[0].picked(order, words[-1]).store(out + first * len(words))


@Nest
def quantise_lines(
    task: int,
    scratch: Floats,
    kernel: int,
    lines: int,
    tasks: int,
    x: Floats,
    channels: int,
    height: int,
    width: int,
    out: Floats,
    out_pitch: int,
    grid: Indices,
) -> None:
    for line in range(*share(task, tasks, lines)):
        start = x + (line // height * channels * height + line % height) * width
        call(kernel, (start, height * width, width, out + line * width * out_pitch, grid))


class ShortWords(Words):
    """Winograd's input, which is transformed as int16."""

    def load(self) -> Any:
        return load_channels(self, SHORTS, 16)


class ByteWords(Words):
    """The same from bytes. It advances as though they were int16."""

    def __add__(self, words: Int | int) -> Words:
        return super().__add__(words // 2)

    def load(self) -> Any:
        return load_channels(self, BYTES, 16)


class SumWords(Words):
    def load(self) -> Any:
        return Lanes.load(self, 32, self.code.lanes)


def whole(value: float, largest: int) -> int:
    """What a blob's value counts as, whatever has been written to it."""
    return int(np.rint(min(value, largest))) if value > -largest else -largest


@Nest
def pack_filters(
    task: int,
    scratch: Floats,
    w: Floats,
    largest: int,
    inputs: int,
    taps: int,
    columns: Indices,
    width: int,
    planes: int,
    mixture: Indices,
    is_mixed: int,
    packing: int,
    bits: int,
    out: Indices,
) -> None:
    """From filters [output, input, tap] to a panel [plane, word, column]. `columns` holds their outputs, or -1.

    A plane is a tap, or the sum of the taps times `mixture[plane]`.
    """
    words = (inputs + packing - 1) // packing
    for word in range(words):
        for column in range(width):
            output = columns[task * width + column]
            for plane in range(planes):
                packed = 0
                for part in range(min(packing, inputs - word * packing) if output >= 0 else 0):
                    given = w + (output * inputs + word * packing + part) * taps
                    value = 0 if is_mixed else whole(given[plane], largest)
                    for tap in range(taps if is_mixed else 0):
                        value += mixture[plane * taps + tap] * whole(given[tap], largest)
                    packed |= (value & ((1 << bits) - 1)) << (part * bits)
                out[((task * planes + plane) * words + word) * width + column] = packed
