"""One NVIDIA GPU: its memory, its stream, and which lowering each step takes."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import cupy
import numpy as np

from pycaffe_lite.devices.cuda import cards, windows
from pycaffe_lite.devices.cuda.convolutions import Convolutions
from pycaffe_lite.devices.cuda.graphs import capture
from pycaffe_lite.devices.cuda.host import on_host
from pycaffe_lite.devices.cuda.kernels.random import uniform
from pycaffe_lite.devices.cuda.launches import Kernel, Launch
from pycaffe_lite.devices.cuda.maps import lower_map
from pycaffe_lite.devices.cuda.product import Product
from pycaffe_lite.devices.cuda.transfers import Transfers
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.device import Call, Device, Program
from pycaffe_lite.graph.steps import Apply, Map, Step
from pycaffe_lite.graph.view import View

logger = logging.getLogger(__name__)


class CudaDevice(Device):
    fuses_epilogues = False
    overlapping_calls = 24

    def __init__(self, index: int = 0, tf32: bool | None = None) -> None:
        """With `tf32`, which PYCAFFE_LITE_TF32=1 also sets, cuDNN and cuBLAS may round their operands to 11 bits."""
        card_name = cards.properties(index)["name"]
        self.name = f"GPU {index} ({card_name})"
        self.tf32 = os.environ.get("PYCAFFE_LITE_TF32") == "1" if tf32 is None else tf32
        self._index = index
        with cupy.cuda.Device(index):
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._transfers = Transfers(self._stream)
            self.convolutions = Convolutions(self._stream, card_name, self.tf32)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make this card and its stream the ones that CuPy uses, whichever thread calls."""
        try:
            with cupy.cuda.Device(self._index), self._stream:
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise CaffeError(
                f"The net does not fit in the memory of {self.name}. {error} Lower the batch size or the image size."
            ) from error

    def allocate(self, size: int) -> cupy.ndarray:
        with self.current():
            return cupy.zeros(size, np.float32)

    def host_array(self, view: View) -> None:
        return None

    def upload(self, target: View, values: np.ndarray) -> None:
        if target.size:
            with self.current():
                self._transfers.upload(target, values)

    def download(self, source: View, out: np.ndarray) -> None:
        if source.size:
            out[...] = self.download_later(source)()

    def download_later(self, source: View) -> Callable[[], np.ndarray]:
        with self.current():
            return self._transfers.download(source)

    def synchronise(self) -> None:
        self._stream.synchronize()

    def lower(self, step: Step) -> list[Call]:
        with self.current():
            if isinstance(step, Map):
                return [launch.call() for launch in lower_map(step)]
            return [launch.call() for launch in self._apply(step)] + (
                self.lower(step.epilogue) if step.epilogue else []
            )

    def _apply(self, step: Apply) -> Iterator[Launch]:
        match step.op, step.inputs:
            case _ if any(view.size == 0 for view in (*step.inputs, step.output)):
                yield from lower_map(Map.fill(step.output, 0))
            case ((ops.Convolve() | ops.ConvolveTransposed() | ops.FilterGradient()) as op, (first, second)):
                yield from self.convolutions.lower(Product.of(op, first, second, step.output))
            case ops.MaxPool(window), (x,):
                yield from windows.max_pool(window, x, step.output)
            case ops.MaxPoolGradient(window), (x, dy):
                yield from windows.max_pool_gradient(window, x, dy, step.output)
            case ops.Uniform(stream), (key,):
                kernel = Kernel(uniform, reads=[key], writes=[step.output])
                yield kernel.for_each(step.output.size, key, np.uint64(stream % 2**64).view(np.int64), step.output)
            case _:
                yield on_host(step, self)

    def link(self, calls: Sequence[Call]) -> Program:
        """One graph, or one for each stretch between the calls that run on the CPU."""
        parts: list[Program] = []
        with self.current():
            for is_on_host, stretch in groupby((call.launch for call in calls), lambda launch: launch.on_host):
                launches = list(stretch)
                if is_on_host:
                    parts += [launch.start for launch in launches]
                else:
                    parts.append(partial(self._replay, capture(launches, self._stream), launches))
        if hosted := [call for call in calls if call.launch.on_host]:
            words = sum(view.size for call in hosted for view in (*call.launch.reads, *call.launch.writes))
            self.report_transfers([call.origin for call in hosted], words)

        def run() -> None:
            for part in parts:
                part()

        return run

    def _replay(self, graph: cupy.cuda.Graph, launches: Sequence[Launch]) -> None:
        """The launches come along because they hold the memory that the graph uses."""
        with cupy.cuda.Device(self._index):
            graph.launch(self._stream)

    def report_transfers(self, layers: Sequence[str], words: int) -> None:
        names = ", ".join(dict.fromkeys(layers))
        logger.info("These layers run on the CPU: %s. A pass copies up to %.3g MB for them.", names, words * 4e-6)
