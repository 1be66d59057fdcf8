"""One pass of a formula over strided arrays, with sums and maxima on the way."""

import math
from collections.abc import Callable

from pycaffe_lite.kernels.formula import Evaluator, Operand, Pattern
from pycaffe_lite.simd.intrinsics import Floats, Longs, as_longs, call
from pycaffe_lite.simd.nest import Nest, share
from pycaffe_lite.simd.vector import Code, Int, Vector, Words, microkernel

NEUTRAL = {"sum": 0.0, "max": -math.inf}
_COMBINE: dict[str, Callable[[Vector, Vector], Vector]] = {"sum": lambda a, b: a + b, "max": Vector.maximum}


@microkernel
def sheet(code: Code, pattern: Pattern, *, record: Words, rows: Int, band: Int, width: Int) -> None:
    """Walk bands of rows, one vector of columns at a time, so that per-channel operands and sums stay in registers."""
    evaluator = Evaluator(code, pattern, record)
    constants = evaluator.constants()
    combines = [how for _, how in pattern.formula.results]

    def walk_down(top: Int, column: Int, count: Int | None) -> None:
        fixed = {x: x.load(top, column, count) for x in evaluator.inputs if not x.access.by_row}
        totals = {
            output: (code.variable(code.constant(NEUTRAL[how])), how)
            for output, how in zip(evaluator.outputs, combines, strict=True)
            if how != "store" and not output.access.by_row
        }
        with code.loop((top + band).minimum(rows), start=top) as row:
            inputs = [fixed[x] if x in fixed else x.load(row, column, count) for x in evaluator.inputs]
            results = evaluator.evaluate(inputs, constants)
            for output, how, value in zip(evaluator.outputs, combines, results, strict=True):
                if how == "store":
                    output.store(row, column, count, value)
                elif output in totals:
                    total = totals[output][0]
                    total.set(_COMBINE[how](value, total.get()))
                else:
                    _accumulate(output, how, row, column, count, value)
        for output, (total, combine) in totals.items():
            _accumulate(output, combine, top, column, count, total.get())

    full = width & -code.lanes
    with code.loop(rows, band) as top:
        with code.loop(full, code.lanes) as column:
            walk_down(top, column, None)
        with code.when(full < width):
            walk_down(top, full, width - full)


@microkernel
def woven_sheet(code: Code, pattern: Pattern, *, record: Words, rows: Int, band: Int, width: Int) -> None:
    """For as many rows as the outputs' column stride, as when an image's planes become its pixels.

    The rows' vectors are woven together in registers, and stored whole. The last one overlaps the one before.
    """
    evaluator = Evaluator(code, pattern, record)
    constants, planes = evaluator.constants(), pattern.accesses[-1].column_stride
    assert planes is not None
    with code.loop(width, code.lanes) as start:
        column = start.minimum(width - code.lanes)
        loaded = [[x.load(code.int(row), column, None) for x in evaluator.inputs] for row in range(planes)]
        results = [evaluator.evaluate(inputs, constants) for inputs in loaded]
        for output, vectors in zip(evaluator.outputs, zip(*results, strict=True), strict=True):
            output.at(code.int(0), column).store_woven(vectors)


def _accumulate(output: Operand, how: str, row: Int, column: Int, count: Int | None, value: Vector) -> None:
    code, combine = value.code, _COMBINE[how]
    if output.access.columns == "same":
        if count is not None:
            value = (code.lane_numbers() < count.spread()).choose(value, NEUTRAL[how])
        for shift in range(1, code.lanes.bit_length()):
            value = combine(value, value.rotate(code.lanes >> shift))
    output.store(row, column, count, combine(value, output.load(row, column, count)))


@Nest
def elementwise(
    task: int,
    scratch: Floats,
    kernel: int,
    record: Longs,
    record_size: int,
    operands: int,
    task_strides: Longs,
    axes: Longs,
    axis_count: int,
    sheets: int,
    tasks: int,
    rows: int,
    sheet_rows: int,
    band: int,
    width: int,
) -> None:
    """`axes` has, for each axis that numbers the sheets, its length and then each operand's stride.

    The first of them steps `sheet_rows` rows. A sum that tasks would share has a copy for each, `task_strides` apart.
    """
    moved = as_longs(scratch)
    for field in range(record_size):
        moved[field] = record[field]
    for number in range(*share(task, tasks, sheets)):
        for operand in range(operands):
            moved[3 * operand] = record[3 * operand] + 4 * task * task_strides[operand]
        rest = number
        for axis in range(axis_count):
            described = axes + axis * (operands + 1)
            position = rest % described[0]
            rest //= described[0]
            for operand in range(operands):
                moved[3 * operand] += 4 * position * described[1 + operand]
        call(kernel, (moved, min(sheet_rows, rows - number % axes[0] * sheet_rows), band, width))
