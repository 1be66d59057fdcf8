"""How the CPU stores integers: channels last and packed into words, at the start of a buffer sized for floats."""

import functools
import math
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.devices.cpu.calls import Out
from pycaffe_lite.devices.cpu.operands import Pixels, Sink, as_pixels
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.integers import ADDITION_SHIFT, Grid, IntegerAdd, Integral
from pycaffe_lite.graph.view import View, channels_last
from pycaffe_lite.kernels import requantise
from pycaffe_lite.kernels.integers import BYTES, SHORTS, STORED_OFFSET
from pycaffe_lite.kernels.requantise import Fields, Requantising, fixed_point
from pycaffe_lite.simd.integers import has_vnni
from pycaffe_lite.simd.memory import SLACK
from pycaffe_lite.simd.target import Target

Ratio = tuple[int, int, int]  # As `fixed_point` gives it.


def packing_for(grid: Grid, target: Target) -> int:
    """Without an instruction that multiplies bytes, they would have to be widened each time that they are used."""
    return BYTES if grid.bits <= 8 and has_vnni(target) else SHORTS


class Narrow(NamedTuple):
    words: View  # (N, words of a pixel, ...)
    channels: int
    grid: Grid
    packing: int

    @staticmethod
    def inside(view: View, grid: Grid, packing: int) -> "Narrow":
        batch, channels, *size = view.shape
        shape = (batch, -(-channels // packing), *size)
        view.buffer.filled = math.prod(shape)
        return Narrow(View.dense(shape, channels_last(len(shape)), view.buffer, view.offset), channels, grid, packing)

    @property
    def pixels(self) -> Pixels:
        return Pixels(self.words, self.words.shape[1])

    @property
    def stored_zero(self) -> int:
        return self.grid.zero + STORED_OFFSET[self.packing]

    def padding(self, words: int = 0) -> np.ndarray:
        """What an absent tap reads."""
        kind = np.uint8 if self.packing == BYTES else np.int16
        return np.full((max(words, self.words.shape[1]) + SLACK) * self.packing, self.stored_zero, kind).view(
            np.float32
        )


def operand(view: View, grid: Grid, target: Target) -> Generator[Call, None, Narrow]:
    """Another device hands the words over in its own order, which `as_pixels` undoes."""
    return Narrow.inside((yield from as_pixels(view, target)).view, grid, packing_for(grid, target))


class Finish(NamedTuple):
    """An integer epilogue under construction."""

    pattern: Requantising
    fields: Fields

    @staticmethod
    def storing(op: Integral, out: Narrow, offset: int = 0) -> "Finish":
        """Clamp and store. The tile's values plus `offset` are counted from the zero point."""
        low, high = (((end + STORED_OFFSET[out.packing]) & 0xFFFF) * 0x10001 for end in (op.low, op.high))
        return Finish(
            Requantising(out.packing), Fields(Out(out.words), out.words.shape[1], out.stored_zero, low, high, offset)
        )

    def scaling(self, table: Any, outputs: int, **pattern: Any) -> "Finish":
        return Finish(self.pattern._replace(scales=True, **pattern), self.fields._replace(table=table, outputs=outputs))

    def adding(self, op: IntegerAdd, own: Integral, addend: Narrow) -> "Finish":
        """`own` is what the tile gives. The sum is what `storing` must have been told of."""
        smaller, larger = sorted(grid.scale for grid in op.sources)
        ratios = [fixed_point(smaller / (2 * larger)), fixed_point(2 * larger / (2**ADDITION_SHIFT * op.grid.scale))]
        is_small = max(grid.bits for grid in op.sources) <= requantise.SMALL_ADDEND_BITS
        if is_small and smaller == larger:  # One half, written so that it is gentle. Small operands cannot tell.
            ratios[0] = (2**31 - 1, 1, 1)
        is_small &= self.pattern.is_small and all(map(is_gentle, ratios))
        halved = int(op.sources[1].scale > op.sources[0].scale)
        plane = _plane(op, *ratios) if is_small and max(grid.bits for grid in op.sources) <= 8 else None
        fields = self.fields._replace(
            plane=0 if plane is None else plane,
            addend=addend.words,
            addend_pitch=addend.words.shape[1],
            addend_zero=addend.grid.zero,
            own_low=own.low - own.grid.zero,
            own_high=own.high - own.grid.zero,
            ratios=np.array(ratios, np.int32),
        )
        return Finish(
            self.pattern._replace(
                addend_packing=addend.packing, halved=halved, is_small=is_small, is_plane=plane is not None
            ),
            fields,
        )

    @property
    def sink(self) -> Sink:
        return Sink(self.pattern, list(self.fields))


@functools.lru_cache(maxsize=256)
def _plane(op: IntegerAdd, other: Ratio, last: Ratio) -> np.ndarray | None:
    """An addition rounds four times. Usually one rounding gives the same for every pair of operands: try them all."""

    def scaled(value: np.ndarray, ratio: Ratio) -> np.ndarray:
        product = (value * ratio[0] + 2**30) >> 31
        return np.asarray((product + ratio[2] - (product < 0)) >> ratio[1])

    first, second = np.ix_(*(np.arange(g.lowest - g.zero, g.highest - g.zero + 1, dtype=np.int64) for g in op.sources))
    larger, smaller = (second, first) if op.sources[1].scale > op.sources[0].scale else (first, second)
    low, high = op.low - op.grid.zero, op.high - op.grid.zero
    wanted = scaled((larger << (ADDITION_SHIFT - 1)) + scaled(smaller << ADDITION_SHIFT, other), last).clip(low, high)
    ratios, split = [grid.scale / op.grid.scale for grid in op.sources], requantise.PLANE_SPLIT
    shift = 2 * split - 1 - math.frexp(max(ratios))[1]
    slopes = [round(ratio * 2**shift) for ratio in ratios]
    lacking = (wanted << shift) - first * slopes[0] - (second + op.sources[1].zero) * slopes[1]
    least, most = lacking[wanted > low], lacking[wanted < high] + (1 << shift)
    if not (least.size and most.size and least.max() < most.min() and shift >= split):
        return None
    (upper, lower), terms = np.divmod(slopes, 1 << split), divmod(int(least.max()), 1 << split)
    return np.array([upper[0] | upper[1] << 16, lower[0] | lower[1] << 16, *terms, shift - split], np.int32)


def is_gentle(ratio: Ratio) -> bool:
    return 1 <= ratio[1] <= requantise.GENTLEST_SHIFT
