"""A CPU that shows what kernels, which have no bounds checks, do to memory that is not theirs."""

import ctypes
import mmap
import sys

import numpy as np

from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.simd import pool
from pycaffe_lite.simd.memory import SLACK, round_up
from tests.plans import host_as

POISON = np.uint32(0x7FC0DEAD)  # A NaN, which spoils any result that is made from it.


def fenced(size):
    """All the words between two pages that kill on touch, and the last `size` of them but for the slack."""
    page, length = mmap.PAGESIZE, round_up(size, 16) + SLACK
    memory = mmap.mmap(-1, round_up(4 * length, page) + 2 * page)
    words = np.frombuffer(memory, np.uint32)[page // 4 : -page // 4]
    if sys.platform != "win32":
        for address in (words.ctypes.data - page, words.ctypes.data + words.nbytes):
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(page), 0)
    words[:] = POISON
    return words, words[-length:][:size].view(np.float32)


class GuardedDevice(CpuDevice):
    """Memory starts as poison, and after each call only the buffers that it declared may have changed.

    With `apart`, each temporary buffer has fences of its own. Without, they share the plan's arena as usual.
    """

    def __init__(self, form, apart):
        super().__init__(host_as(form))
        self._apart, self._regions, self._waiting = apart, [], set()

    def allocate(self, size):
        words, array = fenced(size)
        self._regions.append(words)
        return array

    def new_view(self, shape):
        view = super().new_view(shape)
        view.buffer.storage[:] = 0
        return view

    def lower(self, step):
        for call in super().lower(step):
            for buffer in (*call.reads, *call.writes) if self._apart else ():
                if buffer.storage is None:
                    self._waiting.add(buffer)
            yield call

    def link(self, calls):
        for buffer in self._waiting:
            buffer.storage = self.allocate(buffer.size)
        self._waiting.clear()
        programs = [(call, CpuDevice.link(self, [call])) for call in calls]
        return lambda: [self._watch(call, program) for call, program in programs]

    def _watch(self, call, program):
        pool.Program([], call.launch.scratch + SLACK, None)()  # It sizes each thread's scratch memory.
        scratch = pool._pool._scratch.view(np.uint32).reshape(pool._pool._threads, -1)[:, : call.launch.scratch + SLACK]
        scratch[...] = POISON
        before = np.concatenate(self._regions)
        program()
        assert (scratch[:, call.launch.scratch :] == POISON).all(), f"'{call.origin}' wrote past its scratch memory"
        changed = np.flatnonzero(np.concatenate(self._regions) != before)
        starts = np.cumsum([0, *map(len, self._regions)])
        region = np.searchsorted(starts, changed, "right") - 1
        addresses = np.array([words.ctypes.data for words in self._regions])[region] + 4 * (changed - starts[region])
        for buffer in call.writes:
            start = buffer.storage.ctypes.data
            addresses = addresses[(addresses < start) | (addresses >= start + 4 * buffer.size)]
        assert not addresses.size, f"'{call.origin}' wrote {addresses.size} words outside its buffers"
