"""Calls of loop nests, with arguments that stay symbolic until the plan has placed its buffers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import Buffer, View
from pycaffe_lite.simd.nest import Nest
from pycaffe_lite.simd.pool import Program
from pycaffe_lite.simd.threads import thread_count

_CYCLES_PER_TASK = 4000  # Less work than this is not worth handing to another core.
_TASKS_PER_THREAD = 16  # Enough for a thread that was held up to be covered by the others.


class Out(NamedTuple):
    """An argument that the call writes to."""

    view: View


class Launch(NamedTuple):
    nest: Nest
    tasks: int
    scratch: int
    record: list[Any]


def task_count(cycles: float) -> int:
    """Into how many tasks to cut about this much work."""
    threads, worthwhile = thread_count(), int(cycles // _CYCLES_PER_TASK)
    return max(
        1, min(worthwhile if worthwhile < threads else worthwhile // threads * threads, threads * _TASKS_PER_THREAD)
    )


def invoke(nest: Nest, task_total: int, scratch_size: int = 0, /, **arguments: Any) -> Call:
    """An argument is an int, a float, a view, an `Out`, a constant array, or a list of those, passed as a record."""
    record = nest.record(arguments)
    reads: list[Buffer] = []
    writes: list[Buffer] = []
    for value in (value for field in record for value in (field if isinstance(field, list) else [field])):
        if isinstance(value, View):
            reads.append(value.buffer)
        elif isinstance(value, Out):
            writes.append(value.view.buffer)
    return Call(Launch(nest, task_total, scratch_size, record), reads, writes)


def link(calls: Sequence[Call]) -> Program:
    launches: list[Launch] = [call.launch for call in calls]
    size = sum(len(field) + 1 if isinstance(field, list) else 1 for launch in launches for field in launch.record)
    words = np.empty(size, np.int64)
    base = words.ctypes.data
    written: list[int] = []

    def place(record: list[Any]) -> int:
        encoded = [place(field) if isinstance(field, list) else _encode(field) for field in record]
        written.extend(encoded)
        return base + 8 * (len(written) - len(encoded))

    table = [(launch.nest.address, place(launch.record), launch.tasks) for launch in launches]
    words[:] = written
    return Program(table, max((launch.scratch for launch in launches), default=0), keep_alive=(words, launches))


def _encode(value: Any) -> int:
    match value:
        case int() | np.integer():
            return int(value)
        case (View() as view) | Out(view):
            return int(view.buffer.storage.ctypes.data) + 4 * view.offset
        case np.ndarray():
            return int(value.ctypes.data)
    with np.errstate(over="ignore"):
        return int(np.float32(value).view(np.uint32))
