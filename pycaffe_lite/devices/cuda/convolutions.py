"""Choose how to compute each convolution, by timing the methods that can.

Every method repeats its result exactly and each choice is kept on disk, so a resumed run computes what the first did.
"""

import logging
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import cupy

from pycaffe_lite.devices.cuda import direct, strided, tiled, winograd
from pycaffe_lite.devices.cuda.cards import library
from pycaffe_lite.devices.cuda.cublas import Cublas
from pycaffe_lite.devices.cuda.cudnn import Cudnn
from pycaffe_lite.devices.cuda.graphs import capture
from pycaffe_lite.devices.cuda.launches import Launch, span, word_address
from pycaffe_lite.devices.cuda.native import LibraryError
from pycaffe_lite.devices.cuda.product import Methods, Product
from pycaffe_lite.devices.cuda.store import remember
from pycaffe_lite.graph.view import Buffer, View

logger = logging.getLogger(__name__)

_WORTH_TIMING = 1 << 21  # Multiplications. With fewer, any method takes little more than its launch.
_REPEATS, _ROUNDS = 4, 3


class Convolutions:
    def __init__(self, stream: cupy.cuda.Stream, card_name: str, tf32: bool) -> None:
        self._stream = stream
        self._cublas, self._cudnn = Cublas(stream.ptr, tf32), Cudnn(stream.ptr, tf32)
        self._setting = f"{card_name}, cuDNN {library('cudnn').cudnnGetVersion()}, TF32 {tf32}"

    def methods(self, product: Product) -> Methods:
        found = self._cublas.methods(product)
        if found and product.pixels == product.x.shape[0]:
            return found
        plain: Methods = {"direct": partial(direct.lower, product)}
        if product.multiplications < _WORTH_TIMING:
            return found or plain
        found |= tiled.methods(product) | strided.methods(product) | winograd.methods(product, self._cublas)
        return self._cudnn.methods(product) | (found or plain)

    def lower(self, product: Product) -> Iterator[Launch]:
        methods = self.methods(product)
        if len(methods) == 1:
            return next(iter(methods.values()))()
        layouts = [(view.shape, view.strides, word_address(view) % 4) for view in (product.x, product.w, product.y)]
        description = f"{self._setting}: {product.op} {layouts} {sorted(methods)}"
        return methods[remember(description, lambda: self._fastest(product).encode()).decode()]()

    def _fastest(self, product: Product) -> str:
        trial = Product(product.op, *map(_stand_in, (product.x, product.w, product.y)))
        seconds = dict.fromkeys(self.methods(trial), math.inf)
        for name, method in self.methods(trial).items():
            with suppress(LibraryError, cupy.cuda.memory.OutOfMemoryError):
                seconds[name] = self.time(list(method()))
        logger.debug("%s of %s and %s: %s", product.op, product.x.shape, product.w.shape, seconds)
        return min(seconds, key=seconds.__getitem__)

    def time(self, launches: list[Launch]) -> float:
        """The seconds that launches take together. Their temporary buffers get memory of their own."""
        for launch in launches:
            for view in launch.writes:
                if view.buffer.storage is None:
                    view.buffer.storage = cupy.empty(view.buffer.size, "float32")
            launch.start()  # A refusal is better met outside a capture.
        graph = capture(launches * _REPEATS, self._stream, overlap=False)
        marks = [self._stream.record(cupy.cuda.Event())]
        for _ in range(_ROUNDS):
            graph.launch(self._stream)
            marks.append(self._stream.record(cupy.cuda.Event()))
        self._stream.synchronize()
        return min(map(cupy.cuda.get_elapsed_time, marks, marks[1:])) / (1000 * _REPEATS)


def _stand_in(view: View) -> View:
    """A view with the same layout, in scratch memory."""
    offset = word_address(view) % 4
    size = offset + span(view)
    return replace(view, buffer=Buffer(size, cupy.zeros(size, "float32")), offset=offset)
