"""Window tiles for integers, and the packing of their filters.

A word holds two channels as int16, or four as bytes, each 128 more than its value. An absent tap reads the zero point.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pycaffe_lite.kernels.tiles import Accumulators, Arithmetic, Dense, Depthwise, Maximum, Tap, TileShape
from pycaffe_lite.simd.integers import Lanes, add_pairs, add_quads, truncated
from pycaffe_lite.simd.nest import Floats, Indices, Nest, inline
from pycaffe_lite.simd.vector import Code, Int, Value, Words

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
        def rounded(_: Any, row: int, at: int) -> Any:
            steps = (tap.inputs[row] + at).load() / tap.w.broadcast()
            steps = (steps > -(2.0**17)).choose(steps, -(2.0**17)).minimum(2.0**17)
            # Adding a whole half would round the float just below a half up.
            half = self.code.constant(np.nextafter(np.float32(0.5), np.float32(0)))
            return truncated(steps + half.call("copysign", steps))

        self.totals.update(rounded)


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


@inline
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
