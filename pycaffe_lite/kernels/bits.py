"""Window tiles for operands of +1 and -1: a sum of n products is n less twice the number of signs that differ.

A bit is set for -1. `depth` is the number of input channels.
"""

from typing import ClassVar

import numpy as np

from pycaffe_lite.kernels.tiles import Arithmetic, Tap, TileShape
from pycaffe_lite.simd import bits
from pycaffe_lite.simd.intrinsics import Floats, Indices, call
from pycaffe_lite.simd.nest import Nest, share
from pycaffe_lite.simd.vector import Code, Int, Variable, Vector, Words, microkernel

_ABSENT = 16  # A 17th nibble, which differs from any other in half of its bits, and so adds nothing.
_NIBBLES = np.arange(16, dtype=np.uint8)
_DISTANCES = np.vstack([np.bitwise_count(_NIBBLES[:, None] ^ _NIBBLES), np.full(16, 2, np.uint8)])
PAIRED_DISTANCES = _DISTANCES[:, None] + 16 * _DISTANCES  # [first input nibble, second one, weight nibble]


class Signs(Arithmetic):
    mixes_channels = True
    channels_a_step: ClassVar[int]
    steps_together: ClassVar[int]
    outputs_a_lane: ClassVar[int]
    idle_weights: ClassVar[int]  # For the steps after the last channel.

    def __init__(self, code: Code, shape: TileShape) -> None:
        self.code, self.shape = code, shape

    def zeros(self, width: int, count: int) -> list[Variable[Int]]:
        return [self.code.variable(bits.in_lanes_of(width, self.code.constant(0).bits())) for _ in range(count)]

    def weights(self, tap: Tap, first: Int, count: int) -> list[Int]:
        return [(tap.w + (first + index) * self.code.lanes).load().bits() for index in range(count)]

    @staticmethod
    def sums(products: Int, differences: list[Int]) -> list[Vector]:
        return [(products.spread() - (count + count)).to_float() for count in differences]


class Popcount(Signs):
    """XOR and population count, on 32 channels in each lane. Those that fill up a last word are clear on both sides."""

    channels_a_step, steps_together, outputs_a_lane, idle_weights = 32, 1, 1, 0

    def __init__(self, code: Code, shape: TileShape) -> None:
        super().__init__(code, shape)
        self._counts = [self.zeros(32, shape.vectors) for _ in range(shape.rows)]
        self._products, self._absent = code.variable(code.int(0)), [code.variable(code.int(0)) for _ in self._counts]

    def add(self, tap: Tap) -> None:
        self._products.set(self._products.get() + tap.depth)
        with self.code.loop((tap.depth + 31) >> 5) as step:
            weights = self.weights(tap, step * self.shape.vectors, self.shape.vectors)
            for cells, x in zip(self._counts, tap.inputs, strict=True):
                word = (x + step).broadcast().bits()
                for cell, weight in zip(cells, weights, strict=True):
                    cell.set(cell.get() + bits.differing_bits(word, weight))
        lowest = tap.pixels[0]
        for pixel in tap.pixels[1:]:
            lowest = lowest.minimum(pixel)
        with bits.seldom(lowest < 0):
            self._take_back_absent(tap)

    def _take_back_absent(self, tap: Tap) -> None:
        """An absent pixel was read as zeros, which differ from every set bit of the weights."""
        counted = self.zeros(32, self.shape.vectors)
        with self.code.loop((tap.depth + 31) >> 5) as step:
            for cell, weight in zip(counted, self.weights(tap, step * len(counted), len(counted)), strict=True):
                cell.set(cell.get() + bits.population(weight))
        for cells, absent, pixel in zip(self._counts, self._absent, tap.pixels, strict=True):
            if_absent = pixel >> 63
            absent.set(absent.get() + (tap.depth & if_absent))
            for cell, wrong in zip(cells, counted, strict=True):
                cell.set(cell.get() - (wrong.get() & if_absent.spread()))

    def result(self) -> list[list[Vector]]:
        rows = zip(self._counts, self._absent, strict=True)
        return [self.sums(self._products.get() - absent.get(), [cell.get() for cell in row]) for row, absent in rows]


class Lookup(Signs):
    """The same counts on a CPU with no such instruction, for a multiple of 4 channels: 4 in each byte.

    Each two rows read one pair of pixels. For every 4 channels, a pair holds its distances from all 16 nibbles, the
    first pixel's in the lower halves of the bytes. So one shuffle by the weights is the XOR and the count of both rows.
    """

    channels_a_step, steps_together, outputs_a_lane, idle_weights = 4, 3, 4, -1
    most_products = 2**16 - 1
    _TURNS = 21  # Three steps add up to 12, which half a byte holds; and a byte holds this many of those.

    def __init__(self, code: Code, shape: TileShape) -> None:
        super().__init__(code, shape)
        self._recent = [self.zeros(8, 2) for _ in range(shape.rows // 2)]  # Summed as they are, and shifted by 4 bits.
        self._counts = [self.zeros(16, 2) for _ in range(shape.rows)]  # Of the even bytes, and of the odd ones.
        self._products, self._turns_left = code.variable(code.int(0)), code.variable(code.int(self._TURNS))

    def add(self, tap: Tap) -> None:
        self._products.set(self._products.get() + tap.depth)
        with self.code.loop(tap.depth >> 2, self.steps_together) as step:
            weights = self.weights(tap, step, self.steps_together)
            for (plain, shifted), x in zip(self._recent, tap.inputs[::2], strict=True):
                first, *others = (bits.look_up(x + (step + i) * 4, weight) for i, weight in enumerate(weights))
                both = sum(others, first)
                plain.set(plain.get() + both)
                shifted.set(shifted.get() + bits.in_lanes_of(8, bits.shifted_down(bits.in_lanes_of(16, both), 4)))
            self._turns_left.set(self._turns_left.get() - 1)
            with bits.seldom(self._turns_left.get().equals(0)):
                self._widen()

    def _widen(self) -> None:
        """Of four sums that were 4 bits apart, each byte holds one and 16 times the next, and the last has no next."""
        for recent, lower_row, upper_row in zip(self._recent, self._counts[::2], self._counts[1::2], strict=True):
            plain, shifted = (bits.in_lanes_of(16, cell.get()) for cell in recent)
            mixed = [bits.shifted_down(shifted, 8), bits.shifted_down(plain, 8), shifted, plain]
            count = None
            for byte, total in zip(mixed, [upper_row[1], lower_row[1], upper_row[0], lower_row[0]], strict=True):
                count = byte if count is None else (byte - (count << 4)) & 0xFF
                total.set(total.get() + count)
            for cell in recent:
                cell.set(cell.get() & 0)
        self._turns_left.set(self.code.int(self._TURNS))

    def result(self) -> list[list[Vector]]:
        self._widen()
        rows = [[bits.in_lanes_of(32, cell.get()) for cell in row] for row in self._counts]
        by_byte = [[bits.shifted_down(half, shift) & 0xFFFF for shift in (0, 16) for half in row] for row in rows]
        return [self.sums(self._products.get(), row) for row in by_byte]


@microkernel
def pack_pixel(
    code: Code, *, x: Words, pitch: Int, row: Int, out: Words, depth: Int, pairs: Words, tables: Words
) -> None:
    with code.loop(depth, 32) as first:
        real = (code.int(1) << (depth - first).minimum(32)) - 1
        bits.store_word(out + (first >> 5), bits.sign_bits(x + (row * pitch + first)) & real)


@microkernel
def pack_pair(
    code: Code, *, x: Words, pitch: Int, row: Int, out: Words, depth: Int, pairs: Words, tables: Words
) -> None:
    """`pairs[row]` holds two pixels, or -1."""
    pixels = [pairs.index(row * 2 + half) for half in (0, 1)]
    halves = [(pixel, (pixel < 0).choose(code.int(0), -1)) for pixel in pixels]
    lower, upper = ((pixel >> 63) & _ABSENT for pixel in pixels)
    tables += (lower * len(_DISTANCES) + upper) * 4
    with code.loop(depth, 32) as first:
        lower, upper = (bits.sign_bits(x + ((pixel & kept) * pitch + first)) & kept for pixel, kept in halves)
        for at in range(0, 32, 4):
            entry = ((lower >> at) & 15) * len(_DISTANCES) + ((upper >> at) & 15)
            bits.copy_table(tables + entry * 4, out + (first + at))


@microkernel
def pack_tap(
    code: Code,
    form: type[Signs],
    vectors: int,
    steps: int,
    *,
    x: Words,
    pitch: Int,
    row: Int,
    out: Words,
    depth: Int,
    pairs: Words,
    tables: Words,
) -> None:
    """From floats [channel, output] to words [step, lane]. The outputs that share a lane are a vector apart."""
    lanes, together, x = code.lanes, form.outputs_a_lane, x + row * pitch
    with code.loop(steps) as step, code.loop(vectors // together) as vector:
        first = step * form.channels_a_step
        word = code.variable((first < depth).choose(code.int(0), form.idle_weights).spread())
        with code.loop((depth - first).minimum(form.channels_a_step)) as bit:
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
    pitch: int,
    out: Floats,
    out_pitch: int,
    depth: int,
    pairs: Indices,
    tables: Indices,
) -> None:
    for row in range(*share(task, tasks, rows)):
        call(kernel, (x, pitch, row, out + row * out_pitch, depth, pairs, tables))
