"""What numba lacks for loop nests and threads: raw pointers, calls through an address, atomics, the FPU's mode."""

from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from llvmlite import ir

from pycaffe_lite.simd.instructions import F32, I32, I64, VOID, call_llvm, on_stack
from pycaffe_lite.simd.target import is_x86

# Pointers, which a nest can index and add to.
Floats = Annotated[Any, "float32"]
Indices = Annotated[Any, "int32"]
Longs = Annotated[Any, "int64"]
FLUSH_DENORMALS = 0x8040 if is_x86() else 1 << 24


class Intrinsic(NamedTuple):
    """A function for nests. `write(builder, *arguments)` emits it, and `result` is int, a pointer or None."""

    result: Any
    write: Callable[..., Any]


def _returning(result: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda write: Intrinsic(result, write)


def _as_pointer(builder: Any, source: Any, kind: ir.Type) -> Any:
    return (builder.inttoptr if source.type == I64 else builder.bitcast)(source, kind.as_pointer())


@_returning(Floats)
def as_floats(builder: Any, source: Any) -> Any:
    return _as_pointer(builder, source, F32)


@_returning(Longs)
def as_longs(builder: Any, source: Any) -> Any:
    return _as_pointer(builder, source, I64)


@_returning(int)
def address_of(builder: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, I64)


@_returning(None)
def call(builder: Any, address: Any, arguments: Any) -> None:
    """Call the native function at `address` with a tuple of pointers and integers, passed as 64-bit words."""
    given = (builder.extract_value(arguments, index) for index in range(len(arguments.type)))
    values = [builder.sext(value, I64) if value.type == I32 else value for value in given]
    builder.call(_as_pointer(builder, address, ir.FunctionType(VOID, [value.type for value in values])), values)


@_returning(int)
def fetch_add(builder: Any, pointer: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", pointer, amount, "seq_cst")


@_returning(int)
def atomic_load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(pointer, [index]), "seq_cst", 8)


@_returning(None)
def pause(builder: Any) -> None:
    if is_x86():
        call_llvm(builder, "llvm.x86.sse2.pause", VOID)
    else:
        call_llvm(builder, "llvm.aarch64.hint", VOID, I32(1))


@_returning(int)
def change_float_mode(builder: Any, keep: Any, add: Any) -> Any:
    """Set this thread's floating-point control register to `old & keep | add`, and return `old`."""
    if not is_x86():
        old = call_llvm(builder, "llvm.aarch64.get.fpcr", I64)
        call_llvm(builder, "llvm.aarch64.set.fpcr", VOID, builder.or_(builder.and_(old, keep), add))
        return old
    slot = on_stack(builder, I32)
    call_llvm(builder, "llvm.x86.sse.stmxcsr", VOID, slot)
    old = builder.zext(builder.load(slot), I64)
    builder.store(builder.trunc(builder.or_(builder.and_(old, keep), add), I32), slot)
    call_llvm(builder, "llvm.x86.sse.ldmxcsr", VOID, slot)
    return old
