"""Loop nests: numba functions compiled to one native signature, so that a whole plan runs without Python.

A nest is `f(task, scratch, *arguments)`. It does one of a call's numbered tasks, with the running thread's own scratch
memory. Sizes are arguments, so each nest is compiled once for all nets.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any

import llvmlite.binding as llvm
import numba
from numba import types

from pycaffe_lite.simd import cache
from pycaffe_lite.simd.intrinsics import Pointer, unpacker
from pycaffe_lite.simd.target import host

Floats = Annotated[Any, Pointer(types.float32)]
Indices = Annotated[Any, Pointer(types.int32)]
Longs = Annotated[Any, Pointer(types.int64)]

# Nothing may raise or allocate: the object code must stand without numba's runtime.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
inline: Any = numba.njit(forceinline=True, **_OPTIONS)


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
        _announce()
        body = inline(self._body)
        unpack = unpacker(
            [types.int64 if p.annotation is int else p.annotation.__metadata__[0] for p in self._parameters]
        )

        @numba.cfunc(types.void(types.int64, Pointer(types.float32), Pointer(types.int64)), error_model="numpy")
        def entry(task: int, scratch: Floats, record: Longs) -> None:
            body(task, scratch, *unpack(record))

        module = llvm.parse_assembly(entry.inspect_llvm())
        for value in (*module.functions, *module.global_variables):
            if value.name == entry.native_name:
                value.name = name
            elif not value.is_declaration:
                value.linkage = "internal"
        return module


@functools.cache
def _announce() -> None:
    logging.getLogger(__name__).warning("Compiling kernels for this CPU. It takes a few seconds, and happens once.")
