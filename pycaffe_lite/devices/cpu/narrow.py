"""How the CPU stores integers: channels last and packed into words, at the start of a buffer sized for floats."""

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
from pycaffe_lite.kernels.requantise import Fields, Requantising
from pycaffe_lite.simd.integers import has_vnni
from pycaffe_lite.simd.memory import SLACK
from pycaffe_lite.simd.target import Target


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
    def storing(op: Integral, out: Narrow, offset: int = 0, first_channel: int = 0) -> "Finish":
        """Clamp and store. The tile's values plus `offset` are counted from the zero point."""
        words = out.words.narrow(1, first_channel // out.packing, 1)
        limits = op.low - op.grid.zero, op.high - op.grid.zero
        return Finish(
            Requantising(out.packing), Fields(Out(words), out.words.shape[1], *limits, out.stored_zero, offset)
        )

    def scaling(self, table: Any, outputs: int, **pattern: Any) -> "Finish":
        return Finish(self.pattern._replace(scales=True, **pattern), self.fields._replace(table=table, outputs=outputs))

    def adding(self, op: IntegerAdd, addend: Narrow) -> "Finish":
        """`out` must be the place of the sum."""
        smaller, larger = sorted(grid.scale for grid in op.sources)
        ratios = [fixed_point(smaller / (2 * larger)), fixed_point(2 * larger / (2**ADDITION_SHIFT * op.grid.scale))]
        is_small = max(grid.bits for grid in op.sources) <= requantise.SMALL_ADDEND_BITS
        if is_small and smaller == larger:  # One half, written so that it is gentle. Small operands cannot tell.
            ratios[0] = (2**31 - 1, 1, 1)
        is_small &= self.pattern.is_small and all(map(is_gentle, ratios))
        halved = int(op.sources[1].scale > op.sources[0].scale)
        fields = self.fields._replace(
            addend=addend.words,
            addend_pitch=addend.words.shape[1],
            addend_zero=addend.grid.zero,
            sum_low=op.low - op.grid.zero,
            sum_high=op.high - op.grid.zero,
            ratios=np.array(ratios, np.int32),
        )
        return Finish(self.pattern._replace(addend_packing=addend.packing, halved=halved, is_small=is_small), fields)

    @property
    def sink(self) -> Sink:
        return Sink(self.pattern, list(self.fields))


fixed_point = requantise.fixed_point.py_func


def is_gentle(ratio: tuple[int, int, int]) -> bool:
    return 1 <= ratio[1] <= requantise.GENTLEST_SHIFT
