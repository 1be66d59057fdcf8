"""Register tiles: a few rows by a few vectors of results, held in registers for the whole of their sum.

A window tile finds its input pixels in a table, so padding, strides, dilation and any number of axes are all just
tables, and its arithmetic makes it a convolution, a depthwise convolution or a pooling.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from pycaffe_lite.kernels.formula import Ending
from pycaffe_lite.simd.vector import Code, Int, Variable, Vector, Words, microkernel


class TileShape(NamedTuple):
    rows: int
    vectors: int
    # A sliding tile's rows are neighbours `stride` pixels apart, and take `span` adjacent taps at once, sharing loads.
    span: int = 1
    stride: int = 1

    @property
    def inputs(self) -> int:
        return (self.rows - 1) * self.stride + self.span


class Accumulators:
    def __init__(self, code: Code, shape: TileShape, initial: float) -> None:
        self._lanes = code.lanes
        self.cells: list[list[Variable[Vector]]] = [
            [code.variable(self.initial(code, initial)) for _ in range(shape.vectors)] for _ in range(shape.rows)
        ]

    def initial(self, code: Code, value: float) -> Vector:
        return code.constant(value)

    def multiply_add(self, total: Vector, x: Vector, w: Vector) -> Vector:
        return x.times_plus(w, total)

    def update(self, change: Callable[[Vector, int, int], Vector]) -> None:
        """Replace each by `change(value, row, column)`."""
        for row, cells in enumerate(self.cells):
            for vector, cell in enumerate(cells):
                cell.set(change(cell.get(), row, vector * self._lanes))

    def values(self) -> list[list[Vector]]:
        return [[cell.get() for cell in cells] for cells in self.cells]

    def add_outer_product(self, rows: list[Words], columns: Words) -> None:
        weights = [(columns + vector * self._lanes).load() for vector in range(len(self.cells[0]))]
        for cells, row in zip(self.cells, rows, strict=True):
            value = row.broadcast()
            for cell, weight in zip(cells, weights, strict=True):
                cell.set(self.multiply_add(cell.get(), value, weight))


class Tap(NamedTuple):
    """What one tap of a window tile works on."""

    inputs: list[Words]  # For each row, the input pixel, or zeros if the tap is absent.
    pixels: list[Int]  # Their numbers.
    w: Words
    depth: Int
    rows: Words  # The numbers of the tile's own pixels.
    ahead: Variable[Words]
    ahead_step: Int


class Arithmetic:
    """What a window tile does with each tap."""

    initial = 0.0
    mixes_channels = False
    accumulators: ClassVar[type[Accumulators]] = Accumulators
    packing = 1  # Input channels in a word.

    def __init__(self, code: Code, shape: TileShape) -> None:
        self.code, self.shape = code, shape
        self.totals = self.accumulators(code, shape, self.initial)

    def load(self, x: Words, column: int) -> Vector:
        return (x + column).load()

    def add(self, tap: Tap) -> None:
        raise NotImplementedError

    def result(self) -> list[list[Vector]]:
        return self.totals.values()


class Dense(Arithmetic):
    """Every output channel takes `depth` input words."""

    mixes_channels = True

    def add(self, tap: Tap) -> None:
        with self.code.loop(tap.depth) as k:
            self.totals.add_outer_product(
                [x + k for x in tap.inputs], tap.w + k * (self.shape.vectors * self.code.lanes)
            )
            _look_ahead(tap.ahead, tap.ahead_step)


class Depthwise(Arithmetic):
    def add(self, tap: Tap) -> None:
        lanes, (_, vectors, span, stride) = self.code.lanes, self.shape
        for vector in range(vectors):
            weights = [(tap.w + (offset * vectors + vector) * lanes).load() for offset in range(span)]
            for position, x in enumerate(tap.inputs):
                value = self.load(x, vector * lanes)
                for row, cells in enumerate(self.totals.cells):
                    if 0 <= (offset := position - row * stride) < span:
                        cells[vector].set(self.totals.multiply_add(cells[vector].get(), value, weights[offset]))


class Maximum(Arithmetic):
    initial = -math.inf

    def add(self, tap: Tap) -> None:
        self.totals.update(lambda best, row, at: best.maximum(self.load(tap.inputs[row], at)))


class Winner(Maximum):
    """The number of the first pixel that holds the maximum."""

    def __init__(self, code: Code, shape: TileShape) -> None:
        super().__init__(code, shape)
        self._winners = Accumulators(code, shape, math.nan)

    def add(self, tap: Tap) -> None:
        best, numbers = self.totals.values(), [pixel.spread().as_float_bits() for pixel in tap.pixels]

        def better(winner: Vector, row: int, at: int) -> Vector:
            return ((tap.inputs[row] + at).load() > best[row][at // self.code.lanes]).choose(numbers[row], winner)

        self._winners.update(better)
        super().add(tap)

    def result(self) -> list[list[Vector]]:
        return self._winners.values()


class IfWinner(Arithmetic):
    """The sum of the taps that this pixel won. Each input pixel holds its winners `depth` words after its values."""

    def add(self, tap: Tap) -> None:
        numbers = [tap.rows.index(row).spread() for row in range(self.shape.rows)]

        def add_if_won(total: Vector, row: int, at: int) -> Vector:
            won = (tap.inputs[row] + tap.depth + at).load().bits().equals(numbers[row])
            return total + won.choose((tap.inputs[row] + at).load(), 0.0)

        self.totals.update(add_if_won)


def _look_ahead(ahead: Variable[Words], step: Int) -> None:
    """Fetch the next panel of weights a little at a time, so that it arrives while this one is being used."""
    ahead.get().prefetch()
    ahead.set(ahead.get() + step)


@microkernel
def window_tiles(
    code: Code,
    arithmetic: type[Arithmetic],
    shape: TileShape,
    pattern: Ending,
    unrolled_taps: int,
    *,
    x: Words,
    zeros: Words,
    pitch: Int,
    table: Words,
    taps: Int,
    depth: Int,
    w: Words,
    w_step: Int,
    w_panel: Int,
    ahead: Words,
    ahead_step: Int,
    tiles: Int,
    record: Words,
    rows: Words,
    first_row: Int,
    column: Int,
    width: Int,
) -> None:
    """`table[tile, tap, :]` holds input pixels or -1, and `rows[tile, :]` output pixels.

    Where `width` spans several panels, the tile moves across them before it moves down. With `unrolled_taps`, it finds
    its pixels once for them all.
    """
    epilogue, next_panel = pattern.epilogue(code, record), code.variable(ahead)
    panel_width = shape.vectors // pattern.parts * code.lanes

    def find(tile: Int, tap: Int | int) -> tuple[list[Words], list[Int]]:
        entries = table + (tile * taps + tap) * shape.inputs
        pixels = [entries.index(position) for position in range(shape.inputs)]
        return [(pixel < 0).choose(zeros, x + pixel * pitch) for pixel in pixels], pixels

    def add(work: Arithmetic, tile: Int, panel: Int, tap: Int | int, inputs: list[Words], pixels: list[Int]) -> None:
        if not arithmetic.mixes_channels:
            inputs = [start + panel * (panel_width // arithmetic.packing) for start in inputs]
        weights = w + panel * w_panel + w_step * tap
        work.add(Tap(inputs, pixels, weights, depth, rows + tile * shape.rows, next_panel, ahead_step))

    with code.loop(tiles) as tile:
        found = [find(tile, number) for number in range(unrolled_taps)]
        with code.loop((width + (panel_width - 1)) // panel_width) as panel:
            work, offset = arithmetic(code, shape), panel * panel_width
            for number, each in enumerate(found):
                add(work, tile, panel, number, *each)
            if not found:
                with code.loop(taps) as tap:
                    add(work, tile, panel, tap, *find(tile, tap))
            epilogue.finish(work.result(), rows + tile * shape.rows, first_row, column + offset, width - offset)


@microkernel
def matrix_tiles(
    code: Code,
    shape: TileShape,
    transposed: bool,
    accumulators: type[Accumulators] = Accumulators,
    *,
    a: Words,
    a_pitch: Int,
    b: Words,
    b_pitch: Int,
    depth: Int,
    ahead: Words,
    ahead_step: Int,
    tiles: Int,
    c: Words,
    c_pitch: Int,
    accumulate: Int,
) -> None:
    """One panel of c = a @ b, or of a.T @ b, on padded scratch memory, where there are no edges to mind."""
    next_panel = code.variable(ahead)
    with code.loop(tiles * shape.rows, shape.rows) as top:
        totals = accumulators(code, shape, 0.0)
        starts = [a + (top + row if transposed else (top + row) * a_pitch) for row in range(shape.rows)]
        totals.add_outer_product(starts, b)  # Outside the loop, integers need not be added to the zeros.
        with code.loop(depth, start=1) as k:
            totals.add_outer_product([start + (k * a_pitch if transposed else k) for start in starts], b + k * b_pitch)
            _look_ahead(next_panel, ahead_step)
        outputs = [c + (top + row) * c_pitch for row in range(shape.rows)]
        with code.when(accumulate > 0):
            totals.update(lambda total, row, at: total + (outputs[row] + at).load())
        for output, values in zip(outputs, totals.values(), strict=True):
            for vector, value in enumerate(values):
                (output + vector * code.lanes).store(value)
