"""Prepares the next batches in the background."""

import logging
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from multiprocessing import current_process
from typing import Generic, Protocol, TypeVar

import numpy as np

_MAX_WORKERS = 8  # past this, they only queue for the interpreter's lock
_FEWEST_PROCESSES, _MAX_PROCESSES = 3, 16
_PATIENCE = 0.5  # seconds of waiting for threads, which is about what processes take to start
_SLOW_BATCH = 0.002  # seconds of work; a quicker batch is not worth sending from one process to another
_IDLE_SECONDS = 60  # after which a process ends, as it must if its parent was killed


class Batches(Protocol):
    batch_size: int

    def batch(self, draw: int, /) -> list[np.ndarray]: ...


_Source = TypeVar("_Source", bound=Batches)


def _threads() -> int:
    from pycaffe_lite.simd.threads import thread_count

    return thread_count()


def default_workers() -> int:
    """Return how many threads prepare batches: one for every two that compute."""
    return min(max(_threads() // 2, 1), _MAX_WORKERS)


class Prefetcher(Generic[_Source]):
    """Gives a feed's batches, and works ahead on those that it expects next. Its workers end when it does.

    They are threads. A GPU can take augmented images faster than one interpreter makes them, so if the caller is kept
    waiting, and `reopen` can make the same feed in another process, they give way to processes.
    """

    def __init__(self, feed: _Source, workers: int | None = None, reopen: Callable[[], Batches] | None = None) -> None:
        self.feed = feed
        self._workers = workers or default_workers()
        self._reopen = reopen
        self._process = os.getpid()
        self._pool: Executor | None = None
        self._guesses: dict[int, Future[tuple[list[np.ndarray], float]]] = {}
        self._waited = 0.0

    def get(self, draw: int, stride: int | None = None) -> list[np.ndarray]:
        """Return `feed.batch(draw)`, and start on `draw + stride` and those after it. The default is one batch on."""
        self._forget_parent()
        try:
            ready = self._guesses.pop(draw, None)
            self._guess(draw, self.feed.batch_size if stride is None else stride)
            if ready is None:
                return self.feed.batch(draw)
            start = time.perf_counter()
            batch, work = ready.result()
        except BrokenExecutor:  # a process was killed, or could not open the source
            self._reopen = None
            self.close()
            return self.feed.batch(draw)
        if work > _SLOW_BATCH:
            self._waited += time.perf_counter() - start
        return batch

    def close(self) -> None:
        """Stop the workers. The feed stays open, and a later `get` starts them again."""
        self._forget_parent()
        self._drop_guesses(set(self._guesses))
        if self._pool:
            self._pool.shutdown()
        self._pool, self._waited = None, 0.0

    def _guess(self, draw: int, stride: int) -> None:
        processes = min(_threads() - 2, _MAX_PROCESSES)
        is_starved = self._waited > _PATIENCE and isinstance(self._pool, ThreadPoolExecutor)
        if is_starved and self._reopen and processes >= _FEWEST_PROCESSES and not current_process().daemon:
            from loky import ProcessPoolExecutor  # unlike the standard one, it does not run the user's script again

            assert self._pool
            self._pool.shutdown(wait=False)
            self._pool = ProcessPoolExecutor(
                processes, timeout=_IDLE_SECONDS, initializer=_start_process, initargs=(self._reopen,)
            )
        self._pool = self._pool or ThreadPoolExecutor(self._workers, "pycaffe-lite-prefetch")
        feed, ahead = (
            (self.feed, self._workers + 1) if isinstance(self._pool, ThreadPoolExecutor) else (None, 2 * processes)
        )
        coming = [draw + stride * step for step in range(1, ahead + 1)]
        self._drop_guesses(self._guesses.keys() - coming)
        for later in coming:
            if later not in self._guesses:
                self._guesses[later] = self._pool.submit(_prepare, feed, later)

    def _drop_guesses(self, draws: set[int]) -> None:
        for draw in draws:
            self._guesses.pop(draw).cancel()

    def _forget_parent(self) -> None:
        """A fork copies no threads, so the parent's work would never finish here."""
        if self._process != os.getpid():
            self._process, self._pool, self._guesses = os.getpid(), None, {}


_own_feed: Batches  # of a worker process


def _start_process(reopen: Callable[[], Batches]) -> None:
    global _own_feed
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the parent to act on
    logging.disable()  # the parent has said it all
    _own_feed = reopen()


def _prepare(feed: Batches | None, draw: int) -> tuple[list[np.ndarray], float]:
    """Return a batch, and the seconds of work that it took."""
    start = time.thread_time()
    return (feed or _own_feed).batch(draw), time.thread_time() - start
