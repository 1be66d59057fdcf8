"""A rough model of a core, in cycles, which picks tiles and algorithms. Nothing is timed, so plans are repeatable."""

import functools
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.kernels.tiles import TileShape
from pycaffe_lite.simd.memory import round_up
from pycaffe_lite.simd.target import Target
from pycaffe_lite.simd.threads import thread_count

_MAX_ROWS = 8  # Each row takes a general register for its pointer.
_MAX_SLIDING_INPUTS = 10  # More pixels at once crowd the sets of the first cache.
_CACHE_WORDS = 64 * 1024  # Half of a small second-level cache.
_WINOGRAD_SIDES = {3: (2, 4, 6), 4: (3, 5), 5: (2, 4)}  # Squares above 8 x 8 lose too much precision.
_CYCLES_PER_WEIGHT = 0.6  # To fetch one from far away, or to transform it.
_CYCLES_PER_TRANSFORMED_VECTOR = {4: 2.5, 5: 3.0, 6: 3.5, 8: 5.0}
_LEAST_GAIN = {4: 4000, 5: 4000, 6: 8000, 8: 16000}  # Larger squares round more, which a trivial saving is not worth.


def fitted_to(target: Target, channels: int) -> Target:
    """With vectors of half the width, where they are as fast for each lane and spare a tenth in padding."""
    if target.splits_vectors and target.lanes == 16 and round_up(channels, 16) > 1.1 * round_up(channels, 8):
        return target._replace(lanes=8)
    return target


@functools.lru_cache(maxsize=4096)
def product_tile(target: Target, rows: int, columns: int, parts: int = 1) -> tuple[TileShape, float]:
    """The best tile for a product with this many results, and its cycles for each step along the depth."""
    options = []
    for vectors in range(parts, 9, parts):
        for height in range(1, _MAX_ROWS + 1):
            if height * vectors + (vectors if height > 1 else 1) + 1 <= target.registers:
                # Two multiply-adds and two loads start in a cycle, a multiply-add takes four, and weights come from
                # the second-level cache.
                step = max(height * vectors / 2, (height + vectors + 1) / 2, 4.5, vectors * target.lanes / 6)
                tiles = -(-rows // height) * -(-columns // (vectors * target.lanes))
                options.append((tiles * (step + 0.1 * (height + 2 * vectors)), TileShape(height, vectors)))
    cycles, shape = min(options)
    return shape, cycles


def channelwise_tile(target: Target, channels: int, registers_each: int = 1) -> TileShape:
    """For arithmetic that stays within a channel."""
    needed, budget = -(-channels // target.lanes), 12 // registers_each
    vectors = min(range(1, 5), key=lambda count: -(-needed // count) * (count + 0.6))
    return TileShape(max(1, min(budget // vectors, _MAX_ROWS)), vectors)


def depthwise_tile(target: Target, sweep: Sweep, channels: int) -> TileShape:
    """A tile that slides along the last axis, where that saves work."""
    plain = channelwise_tile(target, channels)
    options = [plain]
    if sweep.lines and (last := sweep.lines[-1]).dilation == 1 and len(last.taps) > last.stride:
        span = len(last.taps)
        heights = range(2, min(len(last.outputs), _MAX_ROWS) + 1)
        shapes = (TileShape(rows, vectors, span, last.stride) for rows in heights for vectors in range(1, 5))
        options += [s for s in shapes if s.rows * s.vectors + 4 <= target.registers and s.inputs <= _MAX_SLIDING_INPUTS]

    def instructions(shape: TileShape) -> float:
        results, width = shape.rows * shape.vectors, len(sweep.lines[-1].outputs) if shape.span > 1 else shape.rows
        panels = -(-channels // (shape.vectors * target.lanes))
        # A pixel is found once for all panels, and each load brings a whole cache line.
        loads = shape.inputs * (1 + 5 / panels + 2 * max(shape.vectors, 16 / target.lanes))
        spills = 2 * shape.vectors * max(0, results + shape.span + 2 - target.registers)
        step = max(loads + spills + shape.span * (results + shape.vectors), 20 * shape.span)
        return step / shape.span * -(-width // shape.rows) / width * panels

    return min(options, key=instructions)


def winograd_side(
    target: Target,
    sweep: Sweep,
    batch: int,
    inputs: int,
    outputs: int,
    sides: Sequence[int] | None = None,
    direct: float = 1,
) -> int | None:
    """The side of the output squares with which Winograd's algorithm is fastest, or None if it does not pay.

    `inputs` counts words. Without the transform, they would be `direct` times as many.
    """
    sizes = {len(line.taps) for line in sweep.lines}
    is_dense = all(line.stride == line.dilation == line.outputs.step == 1 for line in sweep.lines)
    if len(sweep.lines) != 2 or len(sizes) != 1 or not is_dense or inputs < target.lanes // 2:
        return None
    (taps,) = sizes

    def cycles(rows: int, planes: int) -> float:
        return planes * inputs * (product_tile(target, rows, outputs)[1] + outputs * _CYCLES_PER_WEIGHT)

    options: dict[int | None, float] = {None: direct * cycles(batch * sweep.pixels, sweep.taps)}
    vectors = -(-inputs // target.lanes) + -(-outputs // target.lanes)
    for side in _WINOGRAD_SIDES.get(taps, ()) if sides is None else sides:
        squares, span = batch * sweep.squares(side)[0].pixels, side + taps - 1
        transforms = squares * span**2 * vectors * _CYCLES_PER_TRANSFORMED_VECTOR[span]
        options[side] = cycles(squares, span**2) + transforms + _LEAST_GAIN[span]
    return min(options, key=options.__getitem__)


class Split(NamedTuple):
    """How a nest's tiles and panels are cut into tasks."""

    runs: int
    tiles: int
    tile_parts: int
    panels: int
    panel_parts: int
    by_panel: int

    @property
    def tasks(self) -> int:
        return self.runs * self.tile_parts * self.panel_parts

    @property
    def most_tiles(self) -> int:
        return -(-self.tiles // self.tile_parts)


def split_work(runs: int, tiles: int, panels: int, block: int, tasks: int, by_panel: bool) -> Split:
    """Cut into blocks of about `block` tiles, and further towards `tasks` tasks, so that threads get even shares."""
    threads = min(thread_count(), tasks)
    tile_parts = max(1, round(tiles / block))
    if by_panel:
        panel_parts = min(panels, round_up(-(-tasks // (runs * tile_parts)), threads))
        tile_parts = max(tile_parts, threads // (runs * panel_parts))
    else:
        tile_parts = round_up(tile_parts, threads // gcd(runs, threads))
        panel_parts = min(panels, max(1, tasks // (runs * tile_parts)))
        tile_parts *= max(1, min(tasks, 4 * threads) // (runs * tile_parts * panel_parts))
    return Split(runs, tiles, min(tile_parts, tiles), panels, panel_parts, by_panel)


def rows_in_cache(words_each: int, least: int, most: int) -> int:
    return max(least, min(most, _CACHE_WORDS // max(words_each, 1)))
