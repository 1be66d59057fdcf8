"""The seam between plans and hardware."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pycaffe_lite.graph import ops
from pycaffe_lite.graph.steps import Step
from pycaffe_lite.graph.view import Buffer, Order, Shape, View, channels_last

Program = Callable[[], None]


@dataclass(eq=False)
class Call:
    """One launch. The plan looks only at the buffers; `launch` means something to the device alone."""

    launch: Any
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    origin: str = ""


class Device(ABC):
    name: str
    # Whether an epilogue is free. If so, sums are kept out of the element-wise pass that follows a primitive.
    fuses_epilogues: bool
    # How many later calls may run beside a call. Its temporary buffers are not used again until they have passed.
    overlapping_calls = 0

    @property
    def threads(self) -> float:
        """Among how many a call's work is shared."""
        return math.inf

    @abstractmethod
    def allocate(self, size: int) -> Any:
        """A flat float32 array of zeros, which can be sliced. Raises CaffeError if it cannot fit."""

    @abstractmethod
    def upload(self, target: View, values: np.ndarray) -> None:
        """Copy a host array in. The caller may reuse `values` at once."""

    @abstractmethod
    def download(self, source: View, out: np.ndarray) -> None:
        """Wait for the programs started so far, and copy to a host array."""

    def download_later(self, source: View) -> Callable[[], np.ndarray]:
        """A function that returns what `source` holds now, without waiting for any program started after this."""
        out = np.empty(source.shape, np.float32)
        self.download(source, out)
        return lambda: out

    @abstractmethod
    def host_array(self, view: View) -> np.ndarray | None:
        """The view's own memory as a NumPy array, or None if the host cannot address it."""

    @abstractmethod
    def lower(self, step: Step) -> Iterable[Call]:
        """The launches that carry out a step. They may use new temporary buffers."""

    @abstractmethod
    def link(self, calls: Sequence[Call]) -> Program:
        """Join calls whose buffers all have storage into one function, which may return before the work is done."""

    def synchronise(self) -> None:  # noqa: B027 - a device that works in the caller's time has nothing to wait for
        """Wait for the programs started so far."""

    def report_transfers(self, layers: Sequence[str], words: int) -> None:  # noqa: B027 - the CPU copies nothing
        """Say that these layers run on the CPU, and how much they read and write there."""

    def result_order(self, op: ops.Primitive, ndim: int) -> Order:
        """The layout in which the device writes a primitive's result."""
        return channels_last(ndim)

    def new_view(self, shape: Shape) -> View:
        """Zeroed memory in C order that outlives any plan."""
        view = View.dense(shape)
        view.buffer.storage = self.allocate(view.size)
        return view
