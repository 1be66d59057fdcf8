"""Capture launches as one CUDA graph, in which a launch waits only for those whose memory it shares."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import POINTER, byref, c_int, c_size_t, c_void_p
from itertools import pairwise

import cupy
import numpy as np

from pycaffe_lite.devices.cuda.launches import Launch, address, span
from pycaffe_lite.devices.cuda.native import Library

_REPLACE = 1  # cudaStreamSetCaptureDependencies


def dependencies(launches: Sequence[Launch]) -> Iterator[list[int]]:
    """For each launch, the earlier ones that it must wait for, without those that it waits for through others.

    It goes by addresses and not by buffers, since a plan lets buffers share memory.
    """
    accesses = [
        (number, address(view), address(view) + 4 * span(view), is_write)
        for number, launch in enumerate(launches)
        for is_write, views in enumerate((launch.reads, launch.writes))
        for view in views
    ]
    owners, starts, ends, writes = np.array(accesses, np.int64).T
    bounds = np.searchsorted(owners, range(len(launches) + 1))
    ancestors: list[int] = []  # Sets of launches, as bits.
    for first, last in pairwise(bounds):
        past, own = np.s_[:first], np.s_[first:last, None]
        clashes = (starts[past] < ends[own]) & (starts[own] < ends[past]) & (writes[past] | writes[own] > 0)
        direct, reached = [], 0
        for earlier in reversed(owners[past][clashes.any(axis=0)].tolist()):
            if not reached >> earlier & 1:
                direct.append(earlier)
                reached |= ancestors[earlier] | 1 << earlier
        ancestors.append(reached)
        yield direct


def capture(launches: Sequence[Launch], stream: cupy.cuda.Stream, overlap: bool = True) -> cupy.cuda.Graph:
    waits = list(dependencies(launches)) if overlap else [[n - 1] if n else [] for n in range(len(launches))]
    ends: list[list[int]] = []  # The last nodes of each launch: a library's call may make several.
    runtime, handle = Library("cudart", prefix="cuda"), c_void_p(stream.ptr)

    def wait_for(numbers: Sequence[int]) -> None:
        nodes = list(dict.fromkeys(node for number in numbers for node in ends[number]))
        array = (c_void_p * len(nodes))(*nodes) if nodes else None
        runtime("StreamUpdateCaptureDependencies", handle, array, None, c_size_t(len(nodes)), _REPLACE)

    def last_nodes() -> list[int]:
        status, nodes, edges, count = c_int(), POINTER(c_void_p)(), c_void_p(), c_size_t()
        runtime("StreamGetCaptureInfo", handle, byref(status), None, None, byref(nodes), byref(edges), byref(count))
        return [nodes[index] for index in range(count.value)]

    stream.begin_capture()
    try:
        for launch, earlier in zip(launches, waits, strict=True):
            wait_for(earlier)
            launch.start()
            ends.append(last_nodes())
        awaited = {number for earlier in waits for number in earlier}
        wait_for([number for number in range(len(launches)) if number not in awaited])
    except BaseException:
        with suppress(cupy.cuda.runtime.CUDARuntimeError):  # It is unfinished, but the stream must leave it.
            stream.end_capture()
        raise
    return stream.end_capture()
