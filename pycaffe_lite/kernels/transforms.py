"""Winograd's minimal filtering, F(m x m, r x r): Y = At [(G g Gt) * (Bt d B)] A, and kernels for its transforms."""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from pycaffe_lite.kernels.formula import Ending
from pycaffe_lite.simd.vector import Code, Int, Vector, Words, microkernel

Matrix = tuple[tuple[float, ...], ...]
IDENTITY: Matrix = ((1.0,),)
_POINTS = [Fraction(point) for point in (0, 1, -1, 2, -2, 0.5, -0.5)]  # And infinity.


class Winograd(NamedTuple):
    data: Matrix  # Bt
    filters: Matrix  # G
    outputs: Matrix  # At


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


@functools.cache
def winograd(outputs: int, taps: int) -> Winograd:
    """The Toom-Cook matrices that give `outputs` results of a filter with `taps` taps."""
    points = _POINTS[: outputs + taps - 2]

    def vanishing_at(roots: list[Fraction]) -> list[float]:
        coefficients = np.polynomial.polynomial.polyfromroots([float(root) for root in roots]).tolist()
        return [*coefficients, 0.0][: len(points) + 1]

    def powers(count: int, scales: list[Fraction]) -> Matrix:
        finite = [[float(p**k / scale) for k in range(count)] for p, scale in zip(points, scales, strict=True)]
        return tuple(map(tuple, [*finite, [0.0] * (count - 1) + [1.0]]))

    others = [[other for other in points if other != point] for point in points]
    scales = [
        math.prod((point - other for other in rest), start=Fraction(1))
        for point, rest in zip(points, others, strict=True)
    ]
    data = tuple(tuple(vanishing_at(roots)) for roots in [*others, points])
    return Winograd(data, powers(taps, scales), transposed(powers(outputs, [Fraction(1)] * len(points))))


def _combine(coefficients: np.ndarray, values: list[Vector]) -> Vector:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=True) if c]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if first == 1 else total * first
    for coefficient, value in rest:
        total = (
            total + value
            if coefficient == 1
            else total - value
            if coefficient == -1
            else value.times_plus(coefficient, total)
        )
    return total


def _multiply(matrix: Matrix, vector: list[Vector]) -> list[Vector]:
    """matrix @ vector. The points come as p and -p, so neighbouring rows, or columns, share half their work."""
    rows, values = np.array(matrix), list(vector)
    for j in range(1, len(values) - 2, 2):
        if len(rows) < len(values) and (abs(rows[:, j]) == abs(rows[:, j + 1])).all():
            values[j], values[j + 1] = values[j] + values[j + 1], values[j] - values[j + 1]
            rows[:, j], rows[:, j + 1] = (rows[:, j] + rows[:, j + 1]) / 2, (rows[:, j] - rows[:, j + 1]) / 2
    results: list[Vector] = []
    while (i := len(results)) < len(rows):
        if i + 1 < len(rows) and (abs(rows[i]) == abs(rows[i + 1])).all():
            even, odd = _combine((rows[i] + rows[i + 1]) / 2, values), _combine((rows[i] - rows[i + 1]) / 2, values)
            results += [even + odd, even - odd]
        else:
            results.append(_combine(rows[i], values))
    return results


def _sandwich(matrix: Matrix, square: list[Words]) -> Iterator[list[Vector]]:
    """The rows of matrix @ square @ matrix.T. Each is made as late as possible, to need few registers."""
    side = len(matrix[0])
    columns = [_multiply(matrix, [at.load() for at in square[column::side]]) for column in range(side)]
    return (_multiply(matrix, list(row)) for row in zip(*columns, strict=True))


@microkernel
def gather_tiles(
    code: Code,
    matrix: Matrix,
    elements: type[Words] = Words,
    *,
    x: Words,
    zeros: Words,
    pitch: Int,
    table: Words,
    tiles: Int,
    width: Int,
    out: Words,
    out_pitch: Int,
    plane: Int,
) -> None:
    """Transform squares of pixels, listed in `table`, into `out[plane, tile, :width]`, writing whole vectors."""
    area = len(matrix[0]) ** 2
    with code.loop(tiles) as tile:
        pixels = [table.index(tile * area + position) for position in range(area)]
        square = [elements(code, (pixel < 0).choose(zeros, x + pixel * pitch).value) for pixel in pixels]
        with code.loop(width, code.lanes) as column:
            target = out + tile * out_pitch + column
            for row in _sandwich(matrix, [at + column for at in square]):
                for value in row:
                    target.store(value)
                    target += plane


@microkernel
def scatter_tiles(
    code: Code,
    matrix: Matrix,
    pattern: Ending,
    elements: type[Words],
    pool: int,
    *,
    products: Words,
    pitch: Int,
    plane: Int,
    tiles: Int,
    record: Words,
    rows: Words,
    first_row: Int,
    column: Int,
    width: Int,
) -> None:
    """Transform `products[plane, tile, :width]` into the output pixels listed in `rows`, through an epilogue.

    Each row that the epilogue gets holds a window of `pool` results a side.
    """
    epilogue, side = pattern.epilogue(code, record), len(matrix) // pool
    windows = np.arange(len(matrix) ** 2).reshape(side, pool, side, pool).swapaxes(1, 2).reshape(side**2, -1)
    with code.loop(tiles) as tile, code.loop(width, code.lanes) as offset:
        parts = []
        for part in range(pattern.parts):
            first = elements(code, products.value) + tile * pitch + pitch // pattern.parts * part + offset
            square = [first + plane * position for position in range(len(matrix[0]) ** 2)]
            parts.append([value for row in _sandwich(matrix, square) for value in row])
        pixels = [[part[at] for at in window for part in parts] for window in windows]
        epilogue.finish(pixels, rows + tile * side**2, first_row, column + offset, width - offset, may_skip=True)
