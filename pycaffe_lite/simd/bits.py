"""Instructions on bits and bytes, for binary convolution."""

import functools
import re
from contextlib import AbstractContextManager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from pycaffe_lite.simd.instructions import I32, I64
from pycaffe_lite.simd.target import Target, machine
from pycaffe_lite.simd.vector import Int, Mask, Words

_BYTE_SHUFFLES = {4: ("x", "ssse3.pshuf.b.128"), 8: ("y", "avx2.pshuf.b"), 16: ("z", "avx512.pshuf.b.512")}
_POPULATION_COUNT = """
define void @count(ptr %p) {{
  %v = load <{0} x i32>, ptr %p
  %count = call <{0} x i32> @llvm.ctpop.v{0}i32(<{0} x i32> %v)
  store <{0} x i32> %count, ptr %p
  ret void
}}
declare <{0} x i32> @llvm.ctpop.v{0}i32(<{0} x i32>)"""
_TABLE = ir.VectorType(I32, 4)


@functools.cache
def counts_by_lookup(target: Target) -> bool:
    """Whether the CPU has no vector population count, but can look up each byte of a whole vector in a table."""
    module = llvm.parse_assembly(_POPULATION_COUNT.format(target.lanes))
    assembly = machine(target.cpu, target.features).emit_assembly(module)
    return bool(re.search(rf"pshufb.*%{_BYTE_SHUFFLES[target.lanes][0]}mm", assembly))


def differing_bits(a: Int, b: Int) -> Int:
    """How many, in each lane."""
    return population(Int(a.code, a.code.builder.xor(a.value, b.value)))


def population(a: Int) -> Int:
    return Int(a.code, a.code.intrinsic("llvm.ctpop", a.value.type, a.value))


def shifted_down(a: Int, count: int) -> Int:
    """With zeros coming in."""
    return Int(a.code, a.code.builder.lshr(a.value, a.value.type(count)))


def seldom(condition: Mask) -> AbstractContextManager[Any]:
    """A branch that may spill registers, so that the code around it need not."""
    return condition.code.builder.if_then(condition.value, likely=False)


def in_lanes_of(width: int, a: Int) -> Int:
    """The same register, as lanes of `width` bits."""
    return Int(a.code, a.code.builder.bitcast(a.value, ir.VectorType(ir.IntType(width), a.code.lanes * 32 // width)))


def look_up(table: Words, positions: Int) -> Int:
    """For each byte of `positions`, that one of the 16 bytes at `table`, or 0 if it is negative."""
    code, entries = table.code, table._read(_TABLE)
    repeated = code.builder.shuffle_vector(entries, entries, code.integers([lane % 4 for lane in range(code.lanes)]))
    operands = [in_lanes_of(8, operand).value for operand in (Int(code, repeated), positions)]
    return Int(code, code.intrinsic(f"llvm.x86.{_BYTE_SHUFFLES[code.lanes][1]}", operands[0].type, *operands))


def copy_table(source: Words, target: Words) -> None:
    target._write(source._read(_TABLE))


def sign_bits(floats: Words) -> Int:
    """Bit i is the sign bit of float i, for 32 floats."""
    builder, words = floats.code.builder, floats._read(ir.VectorType(I32, 32))
    return Int(floats.code, builder.zext(builder.bitcast(builder.icmp_signed("<", words, words.type(None)), I32), I64))


def store_word(target: Words, word: Int) -> None:
    target._write(target.code.builder.trunc(word.value, I32))
