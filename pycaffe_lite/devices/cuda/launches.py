"""What a Call holds on this device, and how a kernel's arguments are passed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import cupy
import numpy as np
from numba.cuda import types

from pycaffe_lite.devices.cuda.compiler import Recipe, load_kernel
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.view import Shape, View

_THREADS = 256


@dataclass(frozen=True, eq=False)
class Launch:
    """`start` queues work on the current stream. It is called once, while a graph is captured, unless `on_host`."""

    name: str
    start: Callable[[], None]
    reads: Sequence[View]
    writes: Sequence[View]
    on_host: bool = False

    def call(self) -> Call:
        return Call(self, [view.buffer for view in self.reads], [view.buffer for view in self.writes])


@dataclass(frozen=True)
class Kernel:
    """A variant of a kernel, and the arrays that one launch of it touches."""

    recipe: Recipe
    variant: tuple[Any, ...] = ()
    reads: Sequence[View] = field(kw_only=True)
    writes: Sequence[View] = field(kw_only=True)

    def launch(self, grid: Shape, block: Shape, *arguments: Any, most_threads: int | None = None) -> Launch:
        """Arguments are nested tuples. A View is passed as its address, an int in 32 bits and a float as float32."""
        card, signature = cupy.cuda.runtime.getDevice(), tuple(map(_type_of, arguments))
        function = load_kernel(card, self.recipe, self.variant, signature, most_threads or block[0])

        def start() -> None:
            function(grid, block, tuple(_scalars(arguments)))

        return Launch(self.recipe.__name__, start, self.reads, self.writes)

    def for_each(self, count: int, *arguments: Any) -> Launch:
        """A thread for each index below `count`, which becomes the kernel's first argument."""
        return self.launch((-(-count // _THREADS),), (_THREADS,), count, *arguments)


def address(view: View) -> int:
    return int(view.buffer.storage.data.ptr) + 4 * view.offset


def span(view: View) -> int:
    """How many words there are from the view's first element to its last."""
    return 1 + sum((length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True))


def word_address(view: View) -> int:
    """Enough of the address to tell its alignment, even before a temporary buffer has its (aligned) place."""
    return view.offset if view.buffer.storage is None else address(view) // 4


def _type_of(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types(list(map(_type_of, argument)), type(argument))
    if isinstance(argument, np.int64):
        return types.int64
    return types.uint64 if isinstance(argument, View) else types.float32 if isinstance(argument, float) else types.int32


def _scalars(argument: Any) -> Iterator[np.generic]:
    if isinstance(argument, tuple):
        for item in argument:
            yield from _scalars(item)
    elif isinstance(argument, View):
        yield np.uint64(address(argument))
    elif isinstance(argument, float):
        with np.errstate(over="ignore"):
            rounded = np.float32(argument)
        yield rounded
    else:
        yield argument if isinstance(argument, np.int64) else np.uint32(argument % 2**32)
