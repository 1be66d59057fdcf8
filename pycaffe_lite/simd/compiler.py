"""Compile a nest with numba."""

import functools
import logging
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
from numba import extending, types
from numba.core import cgutils

from pycaffe_lite.simd.intrinsics import Floats, Intrinsic, Longs

_intrinsic: Any = extending.intrinsic  # Its own annotations do not allow for the typing context.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inline: Any = numba.njit(forceinline=True, **_OPTIONS)


class Pointer(types.CPointer):
    """A pointer that can be indexed and added to."""


extending.register_model(Pointer)(extending.models.PointerModel)


@extending.type_callable(operator.add)
def _type_addition(_: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, Pointer) and isinstance(count, types.Integer) else None


@extending.lower_builtin(operator.add, Pointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


def compile_nest(body: Callable[..., None], annotations: Sequence[Any], name: str) -> llvm.ModuleRef:
    """A module in which `name(task, scratch, record)` calls `body` with the fields of the record."""
    _announce()
    compiled, fields = _for_numba(body), types.Tuple(list(map(_kind, annotations)))

    @_intrinsic
    def unpack(_: Any, record: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(builder.bitcast(args[0], context.get_value_type(fields).as_pointer()))

        return fields(record), emit

    @numba.cfunc(types.void(types.int64, _kind(Floats), _kind(Longs)), error_model="numpy")
    def entry(task: int, scratch: Floats, record: Longs) -> None:
        compiled(task, scratch, *unpack(record))

    module = llvm.parse_assembly(entry.inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if value.name == entry.native_name:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


def _kind(annotation: Any) -> Any:
    if annotation in (int, None):
        return types.int64 if annotation else types.void
    return Pointer(getattr(types, annotation.__metadata__[0]))


@functools.cache
def _for_numba(function: FunctionType | Intrinsic) -> Any:
    """The function in numba's form, and likewise all that it calls."""
    if isinstance(function, Intrinsic):
        return _as_intrinsic(function)
    used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    callees = {name: _for_numba(value) for name, value in used.items() if isinstance(value, FunctionType | Intrinsic)}
    return _inline(FunctionType(function.__code__, function.__globals__ | callees))


def _as_intrinsic(function: Intrinsic) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return function.write(builder, *cgutils.unpack_tuple(builder, args[0]))

    def typer(_: Any, *given: Any) -> Any:
        return _kind(function.result)(types.StarArgTuple.from_types(given)), emit

    return _intrinsic(typer)


@functools.cache
def _announce() -> None:
    logging.getLogger(__name__).warning("Compiling kernels for this CPU. It takes a few seconds, and happens once.")
