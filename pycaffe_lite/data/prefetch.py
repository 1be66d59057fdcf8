"""Prepares the next batches in the background."""

import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

import numpy as np

_MAX_WORKERS = 8  # past this, they only queue for the interpreter's lock


class Batches(Protocol):
    batch_size: int

    def batch(self, draw: int, /) -> list[np.ndarray]: ...


_Source = TypeVar("_Source", bound=Batches)


def default_workers() -> int:
    """Return how many threads prepare batches: one for every two that compute."""
    from pycaffe_lite.simd.threads import thread_count

    return min(max(thread_count() // 2, 1), _MAX_WORKERS)


class Prefetcher(Generic[_Source]):
    """Gives a feed's batches, and works ahead on those that it expects next. Its threads end when it does."""

    def __init__(self, feed: _Source, workers: int | None = None) -> None:
        self.feed = feed
        self._workers = workers or default_workers()
        self._process = os.getpid()
        self._pool: ThreadPoolExecutor | None = None
        self._guesses: dict[int, Future[list[np.ndarray]]] = {}

    def get(self, draw: int, stride: int | None = None) -> list[np.ndarray]:
        """Return `feed.batch(draw)`, and start on `draw + stride` and those after it. The default is one batch on."""
        self._forget_parent()
        self._pool = self._pool or ThreadPoolExecutor(self._workers, "pycaffe-lite-prefetch")
        stride = self.feed.batch_size if stride is None else stride
        ready = self._guesses.pop(draw, None)
        coming = [draw + stride * step for step in range(1, self._workers + 2)]
        for wrong in self._guesses.keys() - coming:
            self._guesses.pop(wrong).cancel()
        for later in coming:
            if later not in self._guesses:
                self._guesses[later] = self._pool.submit(self.feed.batch, later)
        return self.feed.batch(draw) if ready is None else ready.result()

    def close(self) -> None:
        """Stop the threads. The feed stays open, and a later `get` starts them again."""
        self._forget_parent()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool, self._guesses = None, {}

    def _forget_parent(self) -> None:
        """A fork copies no threads, so the parent's work would never finish here."""
        if self._process != os.getpid():
            self._process, self._pool, self._guesses = os.getpid(), None, {}
