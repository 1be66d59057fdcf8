"""Lower Maps: order and merge their axes, choose a vector width, and share the positions among threads."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from math import gcd, inf, prod

import cupy

from pycaffe_lite.devices.cuda import cards
from pycaffe_lite.devices.cuda.kernels.formulas import Access, Body, Operand
from pycaffe_lite.devices.cuda.kernels.geometry import divisors
from pycaffe_lite.devices.cuda.kernels.maps import REDUCTION_THREADS, WARP, elementwise, reduction
from pycaffe_lite.devices.cuda.launches import Kernel, Launch, word_address
from pycaffe_lite.graph.steps import Formula, Map
from pycaffe_lite.graph.view import Buffer, Order, View, channels_last, collapse

Axis = tuple[int, tuple[int, ...]]  # Its length, and its stride in each input and output.

_MOST_REDUCTIONS = 4  # In one launch, for their totals to fit in shared memory.
_FEW_POSITIONS = 4096  # Below this, more threads are worth more than wider loads.
_CACHE_LINE = 32  # Words.
_BLOCKS_PER_PROCESSOR = 2
_FEWEST_ROWS = 4  # For a thread, before a column is worth sharing among blocks.


def processors() -> int:
    return int(cards.properties(cupy.cuda.runtime.getDevice())["multiProcessorCount"])


def lower_map(step: Map) -> Iterator[Launch]:
    if 0 in step.shape:
        for output, (_, how) in zip(step.outputs, step.formula.results, strict=True):
            if how != "store" and output.buffer.size:
                yield from lower_map(Map.fill(output.distinct(), 0.0 if how == "sum" else -inf))
        return
    for part in _split(step):
        yield _launch(part)


def as_dense(view: View, order: Order | None = None) -> Generator[Launch, None, View]:
    """The view if it is dense (channels-last by default) and aligned, and otherwise a copy that is."""
    order = order or channels_last(len(view.shape))
    if view.is_dense(order) and word_address(view) % 4 == 0:
        return view
    copy = View.dense(view.shape, order)
    yield from lower_map(Map.copy(view, copy))
    return copy


def vector_width(view: View, axis: int = 1) -> int:
    """How many neighbours along `axis` one load can take. It is 0 if they are not side by side."""
    if view.shape[axis] > 1 and view.strides[axis] != 1:
        return 0
    return gcd(4, view.shape[axis], word_address(view), *view.strides[:axis], *view.strides[axis + 1 :])


def _split(step: Map) -> Iterator[Map]:
    """Maps whose reductions are few and of one kind, over the same axes. The stores go with the first."""
    stores: list[int] = []
    kinds: dict[object, list[int]] = {}
    for index, (output, (_, how)) in enumerate(zip(step.outputs, step.formula.results, strict=True)):
        (stores if how == "store" else kinds.setdefault((how, output.distinct().shape), [])).append(index)
    groups = [kind[i : i + _MOST_REDUCTIONS] for kind in kinds.values() for i in range(0, len(kind), _MOST_REDUCTIONS)]
    for group in groups or [[]]:
        chosen, stores = stores + group, []
        formula = Formula(step.formula.instructions, tuple(step.formula.results[index] for index in chosen))
        yield replace(step, formula=formula, outputs=tuple(step.outputs[index] for index in chosen))


def _launch(step: Map) -> Launch:
    views = [*step.inputs, *step.outputs]
    leader = max(reversed(views), key=lambda view: view.distinct().size)
    ordered = [view.transpose(leader.order) for view in views]
    axes = collapse(ordered[0].shape, [view.strides for view in ordered]) or [(1, (1,) * len(views))]

    *outer, (length, lane_strides) = axes
    width = gcd(4, length) if prod(step.shape) > _FEW_POSITIONS else 1
    accesses = tuple(_access(view, [strides[i] for _, strides in axes], width) for i, view in enumerate(views))
    axes = [*outer, (length // width, tuple(stride * width for stride in lane_strides))]

    reduces = step.formula.results[-1][1] != "store"
    unit: list[Axis] = [(1, (0,) * len(views))]
    kept = [axis for axis in axes if axis[1][-1] or not reduces] or unit
    reduced = [axis for axis in axes if not axis[1][-1] and reduces] or unit
    body = Body(step.formula, accesses, width, folds_lanes=reduces and not lane_strides[-1])
    operands = tuple(
        Operand(view, tuple(s[i] for _, s in kept), tuple(s[i] for _, s in reduced), lane_strides[i])
        for i, view in enumerate(views)
    )
    arguments = (operands, tuple(map(float, step.constants)) or (0.0,), divisors(n for n, _ in kept))
    columns, rows = prod(n for n, _ in kept), prod(n for n, _ in reduced)
    if not reduces:
        return Kernel(elementwise, (body,), reads=step.inputs, writes=step.outputs).for_each(columns, *arguments)

    teams, members = _teams(columns, rows, body)
    blocks = -(-columns // teams)
    parts = max(1, min(_BLOCKS_PER_PROCESSOR * processors() // blocks, rows // (members * _FEWEST_ROWS)))
    # The counters are the launch's own, and it leaves them zero, so the plan need not know of them.
    partials = View.dense((parts * columns * body.totals,)) if parts > 1 else step.outputs[-1]
    counters = View.dense((blocks,), buffer=Buffer(blocks, cupy.zeros(blocks, "float32"))) if parts > 1 else partials
    return Kernel(reduction, (body,), reads=step.inputs, writes=(*step.outputs, partials)).launch(
        (blocks, parts),
        (members, teams) if body.folds_lanes else (teams, members),
        *(*arguments, divisors(n for n, _ in reduced), columns, rows, partials, counters),
        most_threads=REDUCTION_THREADS,
    )


def _access(view: View, strides: Sequence[int], width: int) -> Access:
    *outer, inner = strides
    if width == 1 or (inner == 1 and gcd(width, word_address(view), *outer) == width):
        return "packed"
    return "strided" if inner else "repeated"


def _teams(columns: int, rows: int, body: Body) -> tuple[int, int]:
    """The columns in a block and the threads for each: powers of two, that make whole warps."""

    def covering(count: int) -> int:
        return 1 << (count - 1).bit_length()

    side_by_side = 1 if body.folds_lanes else min(covering(columns), _CACHE_LINE // body.width)
    members = min(covering(rows), REDUCTION_THREADS // side_by_side)
    return max(side_by_side, 4 * WARP // members), members
