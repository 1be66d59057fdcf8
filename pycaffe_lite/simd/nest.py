"""Loop nests: numba functions compiled to one native signature, so that a whole plan runs without Python.

A nest is `f(task, scratch, *arguments)`. It does one of a call's numbered tasks, with the running thread's own scratch
memory. Sizes are arguments, so each nest is compiled once for all nets. It may call intrinsics and plain functions,
which are compiled into it. Nothing in it may raise or allocate: it runs without numba's runtime.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from pycaffe_lite.simd import cache
from pycaffe_lite.simd.target import host


class Nest:
    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        self._parameters = list(inspect.signature(body).parameters.values())[2:]

    def record(self, arguments: dict[str, Any]) -> list[Any]:
        """Named arguments in the order in which the nest reads them."""
        assert len(arguments) == len(self._parameters)
        return [arguments[parameter.name] for parameter in self._parameters]

    @property
    @functools.cache  # noqa: B019 - nests last for ever, and cached_property's lock would stay held in a forked child
    def address(self) -> int:
        return cache.load(host(), f"{self._body.__module__}.{self._body.__name__}", self._build)

    def _build(self, name: str) -> llvm.ModuleRef:
        from pycaffe_lite.simd.compiler import compile_nest  # Importing numba would double every start.

        return compile_nest(self._body, [parameter.annotation for parameter in self._parameters], name)


def share(part: int, parts: int, total: int) -> tuple[int, int]:
    """The start and the end of one of `parts` nearly equal parts."""
    return part * total // parts, (part + 1) * total // parts
