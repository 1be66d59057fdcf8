"""Run a list of nest calls on all threads, in native code from the first to the last.

Each thread starts on its own share of a call's tasks, so that data stays in its cache from call to call, and then takes
what the others have left. The caller waits only for threads that have joined a call: one that is asleep, or has lost
its core to a data loader, delays nobody. numba's own pools cost 3 to 50 us a call, and die in a fork or under two
callers.
"""

import contextlib
import ctypes
import os
import sys
import threading

import numpy as np

from pycaffe_lite.simd.intrinsics import (
    FLUSH_DENORMALS,
    Floats,
    Longs,
    address_of,
    as_floats,
    as_longs,
    atomic_load,
    call,
    change_float_mode,
    fetch_add,
    pause,
)
from pycaffe_lite.simd.memory import allocate
from pycaffe_lite.simd.nest import Nest
from pycaffe_lite.simd.threads import MAX_THREADS, thread_count

# The shared state, in 64-bit words. What is written often has a cache line of its own.
_LINE = 16
_EPOCH, _CALL, _RUNNING, _THREADS, _SCRATCH, _SCRATCH_SIZE, _YIELD = range(7)  # The epoch is odd while a call is open.
_INSIDE, _NEXT_TASK, _JOINED = _LINE, 2 * _LINE, 2 * _LINE + 1  # Each thread has its own of the last two.
_SPINS_BEFORE_YIELDING, _SPINS_BEFORE_SLEEPING = 1000, 4000


def _wait(state: Longs, spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELDING:
        pause()
    else:
        call(state[_YIELD], ())
    return spins + 1


def _work(state: Longs, current: Longs, me: int, epoch: int) -> None:
    nest, record, tasks, threads = current[0], current[1], current[2], state[_THREADS]
    scratch = as_floats(state[_SCRATCH]) + me * state[_SCRATCH_SIZE]
    state[_JOINED + me * _LINE] = epoch
    for turn in range(threads):
        owner = (me + turn) % threads
        counter, end = state + (_NEXT_TASK + owner * _LINE), ((owner + 1) * tasks + threads - 1) // threads
        # An owner at work will finish its last task before another core could fetch the data.
        left = 1 if turn and atomic_load(state, _JOINED + owner * _LINE) == epoch else 0
        while atomic_load(counter, 0) < end - left:
            task = fetch_add(counter, 1)
            if task < end:
                call(nest, (task, scratch, record))


@Nest
def _lead(count: int, calls: Floats, state: Longs) -> None:
    threads = state[_THREADS]
    callers_mode = change_float_mode(-1, FLUSH_DENORMALS)
    state[_RUNNING] = 1
    for index in range(count):
        current = as_longs(calls) + 3 * index
        tasks = current[2]
        if tasks == 1 or threads == 1:
            for task in range(tasks):
                call(current[0], (task, state[_SCRATCH], current[1]))
            continue
        for owner in range(threads):
            state[_NEXT_TASK + owner * _LINE] = (owner * tasks + threads - 1) // threads
        state[_CALL] = address_of(current)
        _work(state, current, 0, fetch_add(state + _EPOCH, 1) + 1)
        fetch_add(state + _EPOCH, 1)
        spins = 0
        while atomic_load(state, _INSIDE):
            spins = _wait(state, spins)
    state[_RUNNING] = 0
    change_float_mode(0, callers_mode)


@Nest
def _follow(me: int, unused: Floats, state: Longs) -> None:
    python_mode = change_float_mode(-1, FLUSH_DENORMALS)
    served, spins = 0, 0
    while me < atomic_load(state, _THREADS) and (spins < _SPINS_BEFORE_SLEEPING or atomic_load(state, _RUNNING)):
        epoch = atomic_load(state, _EPOCH)
        if epoch & 1 and epoch != served:
            fetch_add(state + _INSIDE, 1)
            if atomic_load(state, _EPOCH) == epoch and me < state[_THREADS]:  # Still open, and now it stays valid.
                _work(state, as_longs(state[_CALL]), me, epoch)
            fetch_add(state + _INSIDE, -1)
            served, spins = epoch, 0
        else:
            spins = _wait(state, spins)
    change_float_mode(0, python_mode)


_Entry = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class _Pool:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._state = allocate(2 * (_NEXT_TASK + MAX_THREADS * _LINE)).view(np.int64)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self._state[_YIELD] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._record = ctypes.pointer(ctypes.c_int64(self._state.ctypes.data))
        self._threads = self._scratch_size = 0
        self._alarms: list[threading.Lock] = []
        self._asleep: set[int] = set()

    def run(self, calls: int, count: int, scratch_size: int, is_parallel: bool) -> None:
        with self._lock:
            if self._threads != thread_count() or self._scratch_size < scratch_size:
                self._resize(thread_count(), max(self._scratch_size, scratch_size))
            if is_parallel and self._asleep:
                self._wake()
            self._lead(count, calls, self._record)

    def _resize(self, threads: int, scratch_size: int) -> None:
        self._lead, self._follow = _Entry(_lead.address), _Entry(_follow.address)
        scratch_size = -(-scratch_size // 1024) * 1024
        self._scratch = allocate(threads * scratch_size)
        self._state[[_THREADS, _SCRATCH, _SCRATCH_SIZE]] = threads, self._scratch.ctypes.data, scratch_size
        self._threads, self._scratch_size = threads, scratch_size
        for me in range(len(self._alarms) + 1, threads):
            self._alarms.append(threading.Lock())
            threading.Thread(target=self._serve, args=(me,), name=f"pycaffe-lite-{me}", daemon=True).start()

    def _wake(self) -> None:
        for me in self._asleep.intersection(range(self._threads)):
            with contextlib.suppress(KeyError):  # Someone else got there first.
                self._asleep.remove(me)
                self._alarms[me - 1].release()

    def _serve(self, me: int) -> None:
        while self._alarms[me - 1].acquire():
            self._follow(me, None, self._record)
            self._asleep.add(me)
            if self._lock.locked():  # A run began while this thread was leaving.
                self._wake()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


class Program:
    """Calls to run in order, each as (the nest's address, its record's address, the number of tasks)."""

    def __init__(self, calls: list[tuple[int, int, int]], scratch_size: int, keep_alive: object) -> None:
        self._table = np.array(calls, np.int64)
        self._arguments = self._table.ctypes.data, len(calls), scratch_size, any(tasks > 1 for _, _, tasks in calls)
        self._keep_alive = keep_alive

    def __call__(self) -> None:
        _pool.run(*self._arguments)
