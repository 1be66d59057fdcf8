"""Copies between NumPy arrays and the card, through pinned memory."""

from collections import deque
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from pycaffe_lite.devices.cuda.launches import address
from pycaffe_lite.devices.cuda.maps import lower_map
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Buffer, View

_MOST_IN_FLIGHT = 16  # Copies. This also bounds how far the host runs ahead of the card.


class Transfers:
    def __init__(self, stream: cupy.cuda.Stream) -> None:
        self._stream = stream
        self._in_flight: deque[tuple[cupy.cuda.Event, np.ndarray]] = deque()

    def upload(self, target: View, values: np.ndarray) -> None:
        dense = _dense_twin(target)
        pinned, array = _pinned(dense)
        array[...] = values
        self._queue(address(dense), pinned.ptr, array, runtime.memcpyHostToDevice)
        _copy(dense, target)

    def download(self, source: View) -> Callable[[], np.ndarray]:
        """Start the copy, and return a function that waits for it."""
        dense = _dense_twin(source)
        _copy(source, dense)
        pinned, array = _pinned(dense)
        done = self._queue(pinned.ptr, address(dense), array, runtime.memcpyDeviceToHost)

        def wait() -> np.ndarray:
            done.synchronize()
            return array

        return wait

    def _queue(self, target: int, source: int, array: np.ndarray, direction: int) -> cupy.cuda.Event:
        """`array` is held until the copy is done, or its memory would go back to the pool."""
        while self._in_flight and (len(self._in_flight) >= _MOST_IN_FLIGHT or self._in_flight[0][0].done):
            self._in_flight[0][0].synchronize()
            self._in_flight.popleft()
        runtime.memcpyAsync(target, source, array.nbytes, direction, self._stream.ptr)
        done = self._stream.record(cupy.cuda.Event(disable_timing=True))
        self._in_flight.append((done, array))
        return done


def _dense_twin(view: View) -> View:
    """The view if it is in C order, and otherwise scratch memory that is: the card transposes faster than the host."""
    return (
        view if view.is_dense() else View.dense(view.shape, buffer=Buffer(view.size, cupy.empty(view.size, "float32")))
    )


def _pinned(view: View) -> tuple[Any, np.ndarray]:
    memory = cupy.cuda.alloc_pinned_memory(4 * view.size)
    return memory, np.frombuffer(memory, np.float32, view.size).reshape(view.shape)


def _copy(source: View, target: View) -> None:
    if source is not target:
        for launch in lower_map(Map.copy(source, target)):
            launch.start()
