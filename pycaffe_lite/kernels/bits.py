"""Window tiles for operands of +1 and -1: a sum of n products is n less twice the number of signs that differ.

A bit is set for -1. Channels that fill up a last word are clear in both operands, and absent taps are not compared.
"""

from typing import ClassVar

import numpy as np

from pycaffe_lite.kernels.tiles import Arithmetic, Tap, TileShape
from pycaffe_lite.simd import bits
from pycaffe_lite.simd.intrinsics import call
from pycaffe_lite.simd.nest import Floats, Indices, Nest
from pycaffe_lite.simd.vector import Code, Int, Variable, Vector, Words, microkernel

# How many bits differ between each two nibbles.
NIBBLE_DISTANCES = np.bitwise_count(np.bitwise_xor.outer(*[np.arange(16, dtype=np.uint8)] * 2))

_STEPS_IN_A_BYTE = 32  # Each adds up to 4.

Cells = list[list[Variable[Int]]]


class Signs(Arithmetic):
    """`depth` is the number of input channels."""

    mixes_channels = True
    channels_a_step: ClassVar[int]
    outputs_a_lane: ClassVar[int]
    unrolled: ClassVar[int] = 1
    words_a_pixel: ClassVar[int]  # For each 32 channels.
    most_products: ClassVar[int]

    def __init__(self, code: Code, shape: TileShape) -> None:
        self.code, self.shape = code, shape
        self.vectors = shape.vectors // self.outputs_a_lane
        self._compared = [code.variable(code.int(0)) for _ in range(shape.rows)]

    @classmethod
    def steps(cls, channels: int) -> int:
        return -(-channels // (cls.channels_a_step * cls.unrolled)) * cls.unrolled

    @staticmethod
    def store_input(target: Words, signs: Int, distances: Words) -> None:
        """Store 32 channels of a pixel."""
        raise NotImplementedError

    def count(self, tap: Tap, steps: Int) -> None:
        raise NotImplementedError

    def differences(self) -> list[list[Int]]:
        raise NotImplementedError

    def add(self, tap: Tap) -> None:
        for compared, pixel in zip(self._compared, tap.pixels, strict=True):
            compared.set((pixel < 0).choose(compared.get(), compared.get() + tap.depth))
        together = self.channels_a_step * self.unrolled
        self.count(tap, (tap.depth + (together - 1)) // together * self.unrolled)

    def result(self) -> list[list[Vector]]:
        rows = zip(self._compared, self.differences(), strict=True)
        return [[(compared.get().spread() - (count + count)).to_float() for count in row] for compared, row in rows]

    def cells(self, width: int, rows: int | None = None) -> Cells:
        zero = bits.in_lanes_of(width, self.code.constant(0).bits())
        return [[self.code.variable(zero) for _ in range(self.vectors)] for _ in range(rows or self.shape.rows)]

    def weights(self, tap: Tap, step: Int) -> list[Int]:
        first = tap.w + step * (self.vectors * self.code.lanes)
        return [(first + vector * self.code.lanes).load().bits() for vector in range(self.vectors)]


class Popcount(Signs):
    """XOR and population count, on 32 channels in each lane."""

    channels_a_step, outputs_a_lane, words_a_pixel, most_products = 32, 1, 1, 2**30

    def __init__(self, code: Code, shape: TileShape) -> None:
        super().__init__(code, shape)
        self._counts = self.cells(32)

    @staticmethod
    def store_input(target: Words, signs: Int, distances: Words) -> None:
        bits.store_word(target, signs)

    def count(self, tap: Tap, steps: Int) -> None:
        with self.code.loop(steps) as step:
            weights = self.weights(tap, step)
            for cells, x in zip(self._counts, tap.inputs, strict=True):
                word = (x + step).broadcast().bits()
                for cell, weight in zip(cells, weights, strict=True):
                    cell.set(cell.get() + bits.differing_bits(word, weight))
        lowest = tap.pixels[0]
        for pixel in tap.pixels[1:]:
            lowest = lowest.minimum(pixel)
        with self.code.when(lowest < 0):
            self._take_back_absent(tap, steps)

    def _take_back_absent(self, tap: Tap, steps: Int) -> None:
        """An absent pixel was read as zeros, which differ from every set bit of the weights."""
        (counted,) = self.cells(32, rows=1)
        with self.code.loop(steps) as step:
            for cell, weight in zip(counted, self.weights(tap, step), strict=True):
                cell.set(cell.get() + bits.population(weight))
        for cells, pixel in zip(self._counts, tap.pixels, strict=True):
            is_absent = (pixel >> 63).spread()
            for cell, wrong in zip(cells, counted, strict=True):
                cell.set(cell.get() - (wrong.get() & is_absent))

    def differences(self) -> list[list[Int]]:
        return [[cell.get() for cell in cells] for cells in self._counts]


class Lookup(Signs):
    """The same counts with no such instruction, on 4 channels in each byte.

    Each nibble of the input is stored as its distances from all 16 nibbles, so that one shuffle by the weights does
    both the XOR and the count. An absent pixel is a table of zeros.
    """

    channels_a_step, outputs_a_lane, unrolled, words_a_pixel, most_products = 4, 4, 2, 32, 2**16 - 1

    def __init__(self, code: Code, shape: TileShape) -> None:
        super().__init__(code, shape)
        # Sums of pairs of bytes, and of their upper ones alone, from which the lower ones follow at the end.
        self._pairs, self._uppers = self.cells(16), self.cells(16)

    @staticmethod
    def store_input(target: Words, signs: Int, distances: Words) -> None:
        for first in range(0, 32, 4):
            bits.copy_table(distances + ((signs >> first) & 15) * 4, target + first)

    def count(self, tap: Tap, steps: Int) -> None:
        with self.code.loop(steps, _STEPS_IN_A_BYTE) as start:
            counts = self.cells(8)
            with self.code.loop((start + _STEPS_IN_A_BYTE).minimum(steps), self.unrolled, start) as first:
                for step in (first + offset for offset in range(self.unrolled)):
                    weights = self.weights(tap, step)
                    for cells, x in zip(counts, tap.inputs, strict=True):
                        for cell, weight in zip(cells, weights, strict=True):
                            cell.set(cell.get() + bits.look_up(x + step * 4, weight))
            for rows in zip(counts, self._pairs, self._uppers, strict=True):
                for cell, pairs, uppers in zip(*rows, strict=True):
                    both = bits.in_lanes_of(16, cell.get())
                    pairs.set(pairs.get() + both)
                    uppers.set(uppers.get() + ((both >> 8) & 0xFF))

    def differences(self) -> list[list[Int]]:
        def four_bytes(pairs: Variable[Int], uppers: Variable[Int]) -> list[Int]:
            halves = [bits.in_lanes_of(32, half) for half in (pairs.get() - (uppers.get() << 8), uppers.get())]
            return [(half >> shift) & 0xFFFF for shift in (0, 16) for half in halves]

        rows = zip(self._pairs, self._uppers, strict=True)
        return [[count for cell in zip(*row, strict=True) for count in four_bytes(*cell)] for row in rows]


@microkernel
def pack_pixel(code: Code, form: type[Signs], *, x: Words, out: Words, channels: Int, distances: Words) -> None:
    with code.loop((channels + 31) >> 5) as word:
        real = (code.int(1) << (channels - word * 32).minimum(32)) - 1
        form.store_input(out + word * form.words_a_pixel, bits.sign_bits(x + word * 32) & real, distances)


@microkernel
def pack_tap(
    code: Code, form: type[Signs], vectors: int, steps: int, *, x: Words, out: Words, channels: Int, distances: Words
) -> None:
    """From floats [channel, output] to words [step, lane]. The outputs that share a lane are a vector apart."""
    lanes, together = code.lanes, form.outputs_a_lane
    with code.loop(steps) as step, code.loop(vectors // together) as vector:
        word, first = code.variable(code.constant(0).bits()), step * form.channels_a_step
        with code.loop((channels - first).minimum(form.channels_a_step)) as bit:
            for part in range(together):
                floats = (x + ((first + bit) * vectors + vector * together + part) * lanes).load()
                word.set(word.get() + ((floats.bits() >> 31) & (code.int(1) << (bit + 8 * part)).spread()))
        (out + (step * (vectors // together) + vector) * lanes).store(word.get().as_float_bits())


@Nest
def pack_rows(
    task: int,
    scratch: Floats,
    kernel: int,
    rows: int,
    tasks: int,
    x: Floats,
    x_pitch: int,
    out: Floats,
    out_pitch: int,
    channels: int,
    distances: Indices,
) -> None:
    for row in range(task * rows // tasks, (task + 1) * rows // tasks):
        call(kernel, (x + row * x_pitch, out + row * out_pitch, channels, distances))
