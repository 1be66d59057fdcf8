"""Copy large arrays on all threads, which also leaves each part in the cache of the thread that reads it next."""

import ctypes

import numpy as np

from pycaffe_lite.simd.intrinsics import Floats, call
from pycaffe_lite.simd.nest import Nest, share
from pycaffe_lite.simd.pool import Program
from pycaffe_lite.simd.threads import thread_count

_WORDS_PER_TASK = 32 * 1024
_MEMMOVE = ctypes.cast(ctypes.memmove, ctypes.c_void_p).value or 0


@Nest
def _copy(task: int, scratch: Floats, memmove: int, target: Floats, source: Floats, size: int, tasks: int) -> None:
    first, end = share(task, tasks, size)
    call(memmove, (target + first, source + first, 4 * (end - first)))


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, for a float32 target."""
    tasks = target.size // _WORDS_PER_TASK
    if tasks < 2 or thread_count() == 1 or not _are_plain_and_apart(target, source):
        target[...] = source
        return
    record = np.array([_MEMMOVE, target.ctypes.data, source.ctypes.data, target.size, tasks], np.int64)
    Program([(_copy.address, record.ctypes.data, tasks)], 0, keep_alive=record)()


def _are_plain_and_apart(target: np.ndarray, source: np.ndarray) -> bool:
    are_alike = source.shape == target.shape and source.dtype == target.dtype
    return are_alike and target.flags.carray and source.flags.c_contiguous and not np.may_share_memory(target, source)
