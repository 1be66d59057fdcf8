"""Integers, pointers and vectors whose operators write LLVM instructions. Micro-kernels are plain Python over these.

The instructions are generic, so one micro-kernel serves AVX-512, AVX2 and NEON.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Self, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir

from pycaffe_lite.simd import cache
from pycaffe_lite.simd.instructions import F32, I32, I64, call_llvm, counting, on_stack
from pycaffe_lite.simd.target import Target, machine

ADDRESS = ir.IntType(8).as_pointer()


class Value:
    def __init__(self, code: Code, value: ir.Value) -> None:
        self.code, self.value = code, value

    def _like(self, value: ir.Value) -> Self:
        return type(self)(self.code, value)

    def _raw(self, other: Value | float) -> ir.Value:
        return other.value if isinstance(other, Value) else self.value.type(other)


V = TypeVar("V", bound=Value)


class Mask(Value):
    """The result of a comparison."""

    def choose(self, if_true: V, otherwise: V | float) -> V:
        return if_true._like(self.code.builder.select(self.value, if_true.value, if_true._raw(otherwise)))


def _operator(instruction: str) -> Callable[[V, V | float], V]:
    return lambda a, b: a._like(getattr(a.code.builder, instruction)(a.value, a._raw(b)))


def _comparison(instruction: str, relation: str) -> Callable[[Value, Value | float], Mask]:
    return lambda a, b: Mask(a.code, getattr(a.code.builder, instruction)(relation, a.value, a._raw(b)))


class Int(Value):
    """A 64-bit integer, or a vector of 32-bit ones."""

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __floordiv__ = _operator("udiv")
    __and__, __lshift__, __rshift__ = _operator("and_"), _operator("shl"), _operator("ashr")
    __lt__, __ge__, __gt__, equals = (_comparison("icmp_signed", relation) for relation in ("<", ">=", ">", "=="))

    def minimum(self, other: Int | int) -> Int:
        return (self < other).choose(self, other)

    def spread(self) -> Int:
        """The integer in every lane."""
        return Int(self.code, self.code.splat(self.code.builder.trunc(self.value, I32)))

    def to_float(self) -> Vector:
        return Vector(self.code, self.code.builder.sitofp(self.value, self.code.floats))

    def as_float_bits(self) -> Vector:
        return Vector(self.code, self.code.builder.bitcast(self.value, self.code.floats))


class Vector(Value):
    """A register of float32. Nothing is contracted or reordered, so a formula rounds alike wherever it is used."""

    __add__, __sub__, __mul__, __truediv__ = (_operator(name) for name in ("fadd", "fsub", "fmul", "fdiv"))
    __lt__, __ge__, __gt__, equals = (_comparison("fcmp_ordered", relation) for relation in ("<", ">=", ">", "=="))

    def call(self, intrinsic: str, *others: Vector | float) -> Vector:
        return self._like(
            self.code.intrinsic(f"llvm.{intrinsic}", self.value.type, self.value, *map(self._raw, others))
        )

    def times_plus(self, factor: Vector | float, addend: Vector | float) -> Vector:
        return self.call("fmuladd", factor, addend)

    def maximum(self, other: Vector | float) -> Vector:
        return (self < other).choose(self._like(self._raw(other)), self)

    def minimum(self, other: Vector | float) -> Vector:
        return (self > other).choose(self._like(self._raw(other)), self)

    def bits(self) -> Int:
        return Int(self.code, self.code.builder.bitcast(self.value, self.code.integers))

    def rotate(self, lanes: int) -> Vector:
        order = [(lane + lanes) % self.code.lanes for lane in range(self.code.lanes)]
        return self._like(self.code.builder.shuffle_vector(self.value, self.value, self.code.integers(order)))


class Words(Value):
    """A pointer to 32-bit words. Every array has slack after it, so a load may run past its end; a store may not."""

    def __add__(self, words: Int | int) -> Words:
        builder = self.code.builder
        return self._like(builder.bitcast(builder.gep(self._to(F32), [self.code.int(words).value]), ADDRESS))

    def _to(self, kind: ir.Type) -> ir.Value:
        return self.code.builder.bitcast(self.value, kind.as_pointer())

    def _read(self, kind: ir.Type) -> ir.Value:
        return self.code.builder.load(self._to(kind), align=4)

    def _write(self, value: ir.Value) -> None:
        self.code.builder.store(value, self._to(value.type), align=4)

    def index(self, position: Int | int) -> Int:
        """An entry of an int32 table."""
        return Int(self.code, self.code.builder.sext((self + position)._read(I32), I64))

    def field(self, position: int) -> Int:
        """An entry of an int64 record."""
        return Int(self.code, (self + 2 * position)._read(I64))

    def pointer(self, position: int) -> Words:
        return self._like((self + 2 * position)._read(ADDRESS))

    def load(self) -> Vector:
        return Vector(self.code, self._read(self.code.floats))

    def broadcast(self) -> Vector:
        return Vector(self.code, self.code.splat(self._read(F32)))

    def gather(self, stride: Int, count: Int | None) -> Vector:
        vector = self.code.floats(ir.Undefined)
        for lane in range(self.code.lanes):
            vector = self.code.builder.insert_element(vector, self._lane(lane, stride, count)._read(F32), I32(lane))
        return Vector(self.code, vector)

    def scatter(self, vector: Vector, stride: Int, count: Int | None) -> None:
        # Lanes past `count` land on the last element, so they go first.
        for lane in reversed(range(self.code.lanes)):
            self._lane(lane, stride, count)._write(self.code.builder.extract_element(vector.value, I32(lane)))

    def _lane(self, lane: int, stride: Int, count: Int | None) -> Words:
        return self + stride * (lane if count is None else (count - 1).minimum(lane))

    def store_woven(self, vectors: Sequence[Vector]) -> None:
        """Store the first lane of each of up to four vectors, then the second of each, and so on."""

        def picked(a: ir.Value, b: ir.Value, order: list[int]) -> ir.Value:
            return self.code.builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(order))

        lanes, (a, b, c, d, *_) = self.code.lanes, [vector.value for vector in vectors] * 4
        both = list(range(2 * lanes))
        order = [lane + lanes * index for lane in range(lanes) for index in range(len(vectors))]
        self._write(picked(picked(a, b, both), picked(c, d, both), order))

    def store_first(self, vector: Vector) -> None:
        self._write(self.code.builder.extract_element(vector.value, I32(0)))

    def store(self, vector: Vector, count: Int | None = None) -> None:
        """Store a whole vector, or its first `count` lanes, which must be fewer than all."""
        if count is None:
            return self._write(vector.value)
        # In halves, quarters and so on: masked stores are very slow on some CPUs and absent on others.
        rest, at = self.code.variable(vector), self.code.variable(self)
        for piece in (self.code.lanes >> shift for shift in range(1, self.code.lanes.bit_length())):
            with self.code.when((count & piece) > 0):
                lanes, left = ir.VectorType(I32, piece)(list(range(piece))), rest.get()
                at.get()._write(self.code.builder.shuffle_vector(left.value, left.value, lanes))
                rest.set(left.rotate(piece))
                at.set(at.get() + piece)

    def prefetch(self) -> None:
        """Start bringing the line into the second-level cache."""
        self.code.intrinsic("llvm.prefetch.p0", ir.VoidType(), self.value, I32(0), I32(2), I32(1))


class Variable(Generic[V]):
    """A value that changes in a loop or a branch. It ends up in a register."""

    def __init__(self, initial: V) -> None:
        self._initial = initial
        self._slot = on_stack(initial.code.builder, initial.value.type)
        self.set(initial)

    def get(self) -> V:
        return self._initial._like(self._initial.code.builder.load(self._slot))

    def set(self, value: V) -> None:
        self._initial.code.builder.store(value.value, self._slot)


class Code:
    """A function being written."""

    def __init__(self, target: Target, function: ir.Function) -> None:
        self.target, self.lanes = target, target.lanes
        self.floats, self.integers = ir.VectorType(F32, self.lanes), ir.VectorType(I32, self.lanes)
        self.builder = ir.IRBuilder(function.append_basic_block())

    def int(self, value: Any) -> Int:
        return value if isinstance(value, Int) else Int(self, I64(value))

    def constant(self, value: float) -> Vector:
        return Vector(self, self.floats(float(value)))

    def lane_numbers(self) -> Int:
        return Int(self, self.integers(list(range(self.lanes))))

    def splat(self, scalar: ir.Value) -> ir.Value:
        first = self.builder.insert_element(ir.VectorType(scalar.type, self.lanes)(ir.Undefined), scalar, I32(0))
        return self.builder.shuffle_vector(first, first, self.integers(None))

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        return call_llvm(self.builder, name, result, *arguments)

    def variable(self, initial: V) -> Variable[V]:
        return Variable(initial)

    def stack(self, vectors: Any) -> Words:
        return Words(self, self.builder.bitcast(on_stack(self.builder, self.floats, vectors), ADDRESS))

    @contextmanager
    def loop(self, stop: Any, step: Any = 1, start: Any = 0) -> Iterator[Int]:
        bounds = (self.int(bound).value for bound in (start, stop, step))
        with counting(self.builder, *bounds) as index:
            yield Int(self, index)

    def when(self, condition: Mask) -> AbstractContextManager[Any]:
        return self.builder.if_then(condition.value)

    def either(self, condition: Mask) -> AbstractContextManager[Any]:
        """Yields two context managers: then, and otherwise."""
        return self.builder.if_else(condition.value)


def microkernel(write: Callable[..., None]) -> Callable[..., int]:
    """Turn `write(code, *specialisation, **arguments)` into `(target, *specialisation, **known) -> address`.

    The keyword-only parameters, each an Int or Words, are the arguments of the compiled function, in order. An Int
    that is `known` is still passed, but compiled in as a constant: a known stride costs no register and no arithmetic.
    """
    parameters = inspect.signature(write).parameters.values()
    kinds = {p.name: p.annotation for p in parameters if p.kind is p.KEYWORD_ONLY}

    @functools.cache
    def address(target: Target, *specialisation: Hashable, **known: int) -> int:
        def build(name: str) -> llvm.ModuleRef:
            signature = ir.FunctionType(ir.VoidType(), [I64 if kind is Int else ADDRESS for kind in kinds.values()])
            function = ir.Function(ir.Module(), signature, name)
            function.attributes.add("nounwind")
            code = Code(target, function)
            arguments = {key: kinds[key](code, value) for key, value in zip(kinds, function.args, strict=True)}
            write(code, *specialisation, **arguments | {key: code.int(value) for key, value in known.items()})
            code.builder.ret_void()
            return _tidy(target, llvm.parse_assembly(str(function.module)))

        return cache.load(target, f"{write.__module__}.{write.__name__}{specialisation}{known}", build)

    return address


def _tidy(target: Target, module: llvm.ModuleRef) -> llvm.ModuleRef:
    """The code is already vectorised and unrolled; a few passes do what the full pipeline would, many times sooner."""
    target_machine = machine(target.cpu, target.features)
    module.triple, module.data_layout = target_machine.triple, str(target_machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target_machine, llvm.create_pipeline_tuning_options()))
    return module
