"""Lower element-wise passes: choose which axis fills the vectors, and cut the rest into tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from pycaffe_lite.devices.cpu.calls import Out, invoke, task_count
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Buffer, View, collapse
from pycaffe_lite.kernels.elementwise import NEUTRAL, elementwise, sheet, woven_sheet
from pycaffe_lite.kernels.formula import Access, Pattern
from pycaffe_lite.simd.target import Target

_LONG_ROW = 1024
_BAND_WORDS = 512  # A band of rows is walked once for each vector of columns, so it must stay in the first cache.


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]  # For each input, then each output.


def operand_record(step: Map, views: Sequence[View | None], rows: Sequence[int], columns: Sequence[int]) -> list[Any]:
    """The record that goes with a `Pattern`. A view is None where the operand is in registers."""
    record: list[Any] = []
    for index, (view, row, column) in enumerate(zip(views, rows, columns, strict=True)):
        record += [0 if view is None else view if index < len(step.inputs) else Out(view), row, column]
    return record + [float(constant) for constant in step.constants]


def lower_map(step: Map, target: Target) -> Iterator[Call]:
    for output, (_, how) in zip(step.outputs, step.formula.results, strict=True):
        if how != "store":
            yield from lower_map(Map.fill(output.distinct(), NEUTRAL[how]), target)
    if 0 not in step.shape:
        yield from _accumulate(step, target)


def _accumulate(step: Map, target: Target) -> Iterator[Call]:
    """Run a pass whose sums and maxima go on from what their outputs hold."""
    views = [*step.inputs, *step.outputs]
    leader = max(reversed(views), key=lambda view: view.distinct().size)
    order = sorted(range(len(step.shape)), key=lambda axis: -abs(leader.strides[axis] or 1 << 62))
    ordered = [view.transpose(order) for view in views]
    axes = [Axis(*axis) for axis in collapse(ordered[0].shape, [view.strides for view in ordered])]
    axes = axes or [Axis(1, (1,) * len(views))]
    columns = min(reversed(axes), key=lambda axis: _cost_as_columns(axis, len(step.inputs), target.lanes))
    axes.remove(columns)
    if columns.length <= _LONG_ROW:
        yield from _lower_sheets(step, views, axes, columns, target)
        return
    width = _LONG_ROW // 4 if axes else target.lanes
    count, left = divmod(columns.length, width)
    folds = Axis(count, tuple(stride * width for stride in columns.strides))
    yield from _lower_sheets(step, views, [*axes, folds], columns._replace(length=width), target)
    if left:
        rest = [replace(view, offset=view.offset + count * s) for view, s in zip(views, folds.strides, strict=True)]
        yield from _lower_sheets(step, rest, axes, columns._replace(length=left), target)


def _cost_as_columns(axis: Axis, inputs: int, lanes: int) -> float:
    """About how many cycles an element costs if vectors run along this axis."""
    per_vector = sum(
        1 if stride == 1 or (stride == 0 and index < inputs) else lanes * (1 if index < inputs else 1.5)
        for index, stride in enumerate(axis.strides)
    )
    return per_vector * -(-axis.length // lanes) / axis.length


def _lower_sheets(step: Map, views: list[View], axes: list[Axis], columns: Axis, target: Target) -> Iterator[Call]:
    combines = ["store"] * len(step.inputs) + [how for _, how in step.formula.results]
    reduced = [index for index, how in enumerate(combines) if how != "store"]
    strided = [index for index, stride in enumerate(columns.strides) if stride not in (0, 1)]

    def merit_as_rows(axis: Axis) -> tuple[bool, ...]:
        # Sums are cheapest down the rows, and a transposition should use up each cache line that it touches.
        is_summed = any(axis.strides[index] == 0 for index in reduced)
        return is_summed, axis.length >= 8, any(abs(axis.strides[index]) < 16 for index in strided)

    is_repeatable = not reduced and {v.buffer for v in step.inputs}.isdisjoint(v.buffer for v in step.outputs)
    planes = _planes_to_weave(axes, columns, len(step.inputs), target.lanes) if is_repeatable else None
    rows = planes or max(reversed(axes), key=merit_as_rows, default=Axis(1, (0,) * len(views)))
    outer = [axis for axis in reversed(axes) if axis is not rows]
    outer_count = prod(axis.length for axis in outer)
    elements = outer_count * rows.length * columns.length
    tasks = task_count(elements * (len(strided) + (len(views) + len(step.formula.instructions) / 4) / target.lanes))
    band = 64 if strided else max(4, _BAND_WORDS // columns.length)
    sheet_rows = max(-(-rows.length // -(-tasks // outer_count)), min(band, 8))
    if reduced:  # Short sums, added up afterwards, lose less to rounding.
        band = min(band, 64)
    blocks = Axis(-(-rows.length // sheet_rows), tuple(stride * sheet_rows for stride in rows.strides))
    sheets = blocks.length * outer_count
    tasks = min(tasks, sheets)

    shared = [i for i in reduced if any(axis.strides[i] == 0 and axis.length > 1 for axis in (blocks, *outer))]
    if shared:
        tasks = max(1, min(tasks, elements // (4 * max(views[i].distinct().size for i in shared))))
    views, task_strides, gathering = list(views), [0] * len(views), []
    for index in shared if tasks > 1 else []:
        kept = [axis for axis in (*outer, rows, columns) if axis.strides[index]]
        own = View(views[index].buffer, *_geometry(kept, index), views[index].offset)
        task_strides[index] = span = 16 + sum(
            (n - 1) * stride for n, stride in zip(own.shape, own.strides, strict=True)
        )
        views[index] = copies = View(Buffer(tasks * span), (tasks, *own.shape), (span, *own.strides))
        how = step.formula.results[index - len(step.inputs)][1]
        yield from lower_map(Map.fill(copies, NEUTRAL[how]), target)
        gathering.append(Map.copy(copies, own, how))

    record, kernel = operand_record(step, views, rows.strides, columns.strides), woven_sheet if planes else sheet
    yield invoke(
        elementwise,
        tasks,
        2 * len(record),
        kernel=kernel(target, Pattern(step.formula, tuple(map(Access.of, rows.strides, columns.strides)))),
        record=record,
        record_size=len(record),
        operands=len(views),
        task_strides=task_strides,
        axes=[number for axis in (blocks, *outer) for number in (axis.length, *axis.strides)],
        axis_count=1 + len(outer),
        sheets=sheets,
        tasks=tasks,
        rows=rows.length,
        sheet_rows=sheet_rows,
        band=band,
        width=columns.length,
    )
    for gather in gathering:
        yield from _accumulate(gather, target)


def _planes_to_weave(axes: list[Axis], columns: Axis, inputs: int, lanes: int) -> Axis | None:
    """A short axis that fills the gaps between the columns of every output."""

    def fills_gaps(axis: Axis) -> bool:
        return set(axis.strides[inputs:]) == {1} and set(columns.strides[inputs:]) == {axis.length}

    return next((axis for axis in axes if axis.length <= 4 and columns.length >= lanes and fills_gaps(axis)), None)


def _geometry(axes: list[Axis], operand: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(axis.length for axis in axes), tuple(axis.strides[operand] for axis in axes)
