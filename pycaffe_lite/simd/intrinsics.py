"""What numba lacks for loop nests and threads: raw pointers, calls through an address, atomics, the FPU's mode."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from pycaffe_lite.simd.target import is_x86

intrinsic: Any = extending.intrinsic  # Its own annotations do not allow for the typing context.
I32, I64, VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()


class Pointer(types.CPointer):
    """A pointer that can be indexed and added to."""


register_model(Pointer)(models.PointerModel)


@type_callable(operator.add)
def _type_addition(_: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, Pointer) and isinstance(count, types.Integer) else None


@lower_builtin(operator.add, Pointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


def _caster(kind: Pointer) -> Any:
    def cast(_: Any, source: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            convert = builder.bitcast if isinstance(source, Pointer) else builder.inttoptr
            return convert(args[0], context.get_value_type(kind))

        return kind(source), emit

    return intrinsic(cast)


as_floats, as_longs = _caster(Pointer(types.float32)), _caster(Pointer(types.int64))


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], I64)


def unpacker(kinds: list[types.Type]) -> Any:
    """An intrinsic that reads a record of 64-bit words as a tuple of `kinds`."""
    fields = types.Tuple(kinds)

    def unpack(_: Any, record: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(builder.bitcast(args[0], context.get_value_type(fields).as_pointer()))

        return fields(record), emit

    return intrinsic(unpack)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the native function at `address` with a tuple of pointers and integers, passed as 64-bit words."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = [builder.sext(v, I64) if v.type == I32 else v for v in cgutils.unpack_tuple(builder, args[1])]
        kind = ir.FunctionType(VOID, [value.type for value in values])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.void(types.int64, arguments), emit


def _instruction(result: types.Type, *parameters: types.Type) -> Callable[[Callable[..., Any]], Any]:
    """An intrinsic of two arguments from `write(builder, first, second)`."""

    def define(write: Callable[..., Any]) -> Any:
        def typer(_: Any, first: Any, second: Any) -> Any:
            return result(*parameters), lambda context, builder, signature, args: write(builder, *args)

        return intrinsic(typer)

    return define


_LONGS = Pointer(types.int64)


@_instruction(types.int64, _LONGS, types.int64)
def fetch_add(builder: Any, pointer: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", pointer, amount, "seq_cst")


@_instruction(types.int64, _LONGS, types.int64)
def atomic_load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(pointer, [index]), "seq_cst", 8)


def _llvm(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def pause(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if is_x86():
            _llvm(builder, "llvm.x86.sse2.pause", VOID)
        else:
            _llvm(builder, "llvm.aarch64.hint", VOID, I32(1))

    return types.void(), emit


FLUSH_DENORMALS = 0x8040 if is_x86() else 1 << 24


@_instruction(types.int64, types.int64, types.int64)
def change_float_mode(builder: Any, keep: Any, add: Any) -> Any:
    """Set this thread's floating-point control register to `old & keep | add`, and return `old`."""
    if not is_x86():
        old = _llvm(builder, "llvm.aarch64.get.fpcr", I64)
        _llvm(builder, "llvm.aarch64.set.fpcr", VOID, builder.or_(builder.and_(old, keep), add))
        return old
    slot = cgutils.alloca_once(builder, I32)
    _llvm(builder, "llvm.x86.sse.stmxcsr", VOID, slot)
    old = builder.zext(builder.load(slot), I64)
    builder.store(builder.trunc(builder.or_(builder.and_(old, keep), add), I32), slot)
    _llvm(builder, "llvm.x86.sse.ldmxcsr", VOID, slot)
    return old
