"""Tables that say which input pixels each output pixel reads."""

import itertools
from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.limits import MAX_STRIDE_AREA

_RUN_PIXELS = 512
_BYTES_AN_ENTRY = 16  # While a table is built.


class Line(NamedTuple):
    """Along one axis, `outputs[i]` reads input `origin + i * stride + t * dilation` with filter tap `taps[t]`."""

    outputs: range
    output_size: int
    taps: range
    origin: int
    stride: int
    dilation: int
    input_size: int

    def positions(self) -> np.ndarray:
        """[output, tap]: the input."""
        starts = self.origin + self.stride * np.arange(len(self.outputs))
        return np.add.outer(starts, self.dilation * np.arange(len(self.taps)))


class Sweep(NamedTuple):
    """A filter's walk over one image."""

    lines: tuple[Line, ...]

    @staticmethod
    def forward(window: Window, inputs: Shape, outputs: Shape) -> "Sweep":
        axes = zip(inputs, outputs, window.kernel, window.stride, window.pad, window.dilation, strict=True)
        return Sweep(tuple(Line(range(m), m, range(k), -p, s, d, n) for n, m, k, s, p, d in axes))

    @staticmethod
    def backward(window: Window, inputs: Shape, outputs: Shape) -> Iterator["Sweep"]:
        """A transposed convolution as dense ones: outputs a stride apart all use the same few taps, in reverse."""
        axes = zip(inputs, outputs, window.kernel, window.stride, window.pad, window.dilation, strict=True)
        if prod(map(min, window.stride, outputs)) > MAX_STRIDE_AREA:
            raise CaffeError(f"The stride {window.stride} covers more than {MAX_STRIDE_AREA:,} pixels. Lower it.")
        phases = []
        for n, m, k, s, p, d in axes:
            lines = []
            for first in range(min(s, m)):
                last = next((t for t in range(k)[::-1][:s] if (first + p - t * d) % s == 0), -1)
                taps = range(last, -1, -(s // gcd(s, d)))
                lines.append(Line(range(first, m, s), m, taps, (first + p - last * d) // s, 1, d // gcd(s, d), n))
            phases.append(lines)
        return map(Sweep, itertools.product(*phases))

    @property
    def pixels(self) -> int:
        return prod(len(line.outputs) for line in self.lines)

    @property
    def taps(self) -> int:
        return prod(len(line.taps) for line in self.lines)

    @property
    def input_pixels(self) -> int:
        return prod(line.input_size for line in self.lines)

    @property
    def output_pixels(self) -> int:
        return prod(line.output_size for line in self.lines)

    def squares(self, side: int) -> tuple["Sweep", "Sweep"]:
        """For a dense filter: the walks over the inputs and the outputs of squares of `side` results."""

        def walk(line: Line, taps: int, origin: int, size: int) -> Line:
            count = -(-line.output_size // side)
            return Line(range(count), count, range(taps), origin, side, 1, size)

        inputs = (walk(line, side + len(line.taps) - 1, line.origin, line.input_size) for line in self.lines)
        return Sweep(tuple(inputs)), Sweep(tuple(walk(line, side, 0, line.output_size) for line in self.lines))

    def in_blocks(self) -> "Sweep":
        """The same walk, where each stride's worth of pixels counts as one."""

        def walk(line: Line) -> Line:
            origin, before = divmod(line.origin, line.stride)
            taps, size = (-(-length // line.stride) for length in (before + len(line.taps), line.input_size))
            return line._replace(taps=range(taps), origin=origin, stride=1, input_size=size)

        return Sweep(tuple(map(walk, self.lines)))

    def slides(self, count: int, images: int) -> tuple[np.ndarray, np.ndarray]:
        """`reads` and `writes` for `count` results at a time along the last axis. A line's last two tiles overlap."""
        line = self.lines[-1]
        starts = np.minimum(np.arange(0, len(line.outputs), count), len(line.outputs) - count)

        def table(sweep: Sweep, span: int) -> np.ndarray:
            *others, last = sweep.lines
            positions = [*map(Line.positions, others), last._replace(taps=range(span)).positions()[starts]]
            return _flatten(images, positions, [line.input_size for line in sweep.lines])

        return table(self, (count - 1) * line.stride + len(line.taps)), table(self._writing(), count)

    def _writing(self) -> "Sweep":
        """A walk whose one tap is the output pixel."""
        steps = [(line.outputs, line.output_size) for line in self.lines]
        return Sweep(tuple(Line(at, size, range(1), at.start, at.step, at.step, size) for at, size in steps))

    def reads(self, images: int) -> np.ndarray:
        """[pixel, tap]: the input pixel, or -1 outside the image."""
        require_room(_BYTES_AN_ENTRY * images * self.pixels * self.taps)
        return _flatten(images, [line.positions() for line in self.lines], [line.input_size for line in self.lines])

    def writes(self, images: int) -> np.ndarray:
        """[pixel, 1]: the output pixel."""
        return self._writing().reads(images)

    def readers(self, images: int) -> np.ndarray:
        """[input pixel, i]: the output pixels that read it, and then -1."""
        positions = []
        for line in self.lines:
            require_room(_BYTES_AN_ENTRY * line.input_size * len(line.taps))
            shifted = np.subtract.outer(
                np.arange(line.input_size) - line.origin, line.dilation * np.arange(len(line.taps))
            )
            hits = (shifted % line.stride == 0) & (shifted >= 0) & (shifted < line.stride * line.output_size)
            found = -np.sort(-np.where(hits, shifted // line.stride, -1))
            positions.append(found[:, : hits.sum(1).max()])
        return _flatten(images, positions, [line.output_size for line in self.lines])


def _flatten(images: int, positions: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray:
    """Combine each axis's [output, tap] positions into pixel numbers."""
    require_room(_BYTES_AN_ENTRY * images * prod(along.size for along in positions))
    table = np.arange(images, dtype=np.int32)[:, None]
    for along, size in zip(positions, sizes, strict=True):
        inside = np.where((along >= 0) & (along < size), along, -1).astype(np.int32)
        outer, inner = table[:, None, :, None], inside[None, :, None, :]
        table = np.where((outer < 0) | (inner < 0), np.int32(-1), outer * np.int32(size) + inner)
        table = table.reshape(table.shape[0] * table.shape[1], table.shape[2] * table.shape[3])
    return table


def images_per_run(batch: int, pixels: int) -> int:
    """Tables cover a run of images: few, to stay small, but enough that a partly filled last tile costs little."""
    return next((count for count in range(-(-_RUN_PIXELS // pixels), batch) if batch % count == 0), batch)


def in_tiles(table: np.ndarray, rows: int) -> np.ndarray:
    """[pixel, tap] as [tile, tap, row]. The last tile is filled up by repeating its last pixel."""
    tiles = -(-len(table) // rows)
    filled = table[np.minimum(np.arange(tiles * rows), len(table) - 1)]
    return np.ascontiguousarray(filled.reshape(tiles, rows, table.shape[1]).transpose(0, 2, 1))
