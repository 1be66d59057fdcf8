"""Vectors of integers of any width, and their dot products: the one piece that differs between CPUs."""

from __future__ import annotations

import functools
import re
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from pycaffe_lite.simd.instructions import I32
from pycaffe_lite.simd.target import Target, machine
from pycaffe_lite.simd.vector import Code, Int, Value, Vector, Words

_MULTIPLY_PAIRS = {4: ("x", "sse2.pmadd.wd"), 8: ("y", "avx2.pmadd.wd"), 16: ("z", "avx512.pmaddw.d.512")}
_SHORT_PRODUCT = """
define void @multiply(ptr %p) {{
  %v = load <{0} x i16>, ptr %p
  %product = mul <{0} x i16> %v, %v
  store <{0} x i16> %product, ptr %p
  ret void
}}"""


class Lanes(Int):
    """A vector of signed integers. Sums and products wrap round."""

    @staticmethod
    def of(register: Value, bits: int = 32) -> Lanes:
        """A whole register, seen as lanes of `bits` bits."""
        kind = ir.VectorType(ir.IntType(bits), register.code.lanes * 32 // bits)
        return Lanes(register.code, register.code.builder.bitcast(register.value, kind))

    @staticmethod
    def load(at: Words, bits: int, count: int) -> Lanes:
        return Lanes(at.code, at._read(ir.VectorType(ir.IntType(bits), count)))

    @property
    def width(self) -> int:
        return int(self.value.type.element.width)

    def _raw(self, other: Value | float) -> ir.Value:
        if isinstance(other, Vector):
            return other.bits().value
        return other.value if isinstance(other, Value) else self.value.type(int(other))

    def resized(self, bits: int) -> Lanes:
        change = self.code.builder.sext if bits > self.width else self.code.builder.trunc
        return self._like(change(self.value, ir.VectorType(ir.IntType(bits), self.value.type.count)))

    def picked(self, order: Any, other: Lanes | None = None) -> Lanes:
        """The lanes of `order`, in which those of `other` follow this vector's."""
        mask = ir.VectorType(I32, len(order))(list(order))
        return self._like(self.code.builder.shuffle_vector(self.value, (other or self).value, mask))

    def times_plus(self, factor: float, addend: Lanes) -> Lanes:
        return self * factor + addend if factor > 0 else addend - self * -factor

    def maximum(self, other: Lanes | int) -> Lanes:
        return (self > other).choose(self, other)

    def clamped(self, low: Lanes | int, high: Lanes | int) -> Lanes:
        raised = self.maximum(low)
        return (raised < high).choose(raised, high)

    def store(self, at: Words, words: Int | None = None) -> None:
        """Store all the lanes, which fill less than a register, or their first `words` words."""
        if words is None:
            return at._write(self.value)
        repeated = self.picked([lane % self.value.type.count for lane in range(self.code.lanes * 32 // self.width)])
        at.store(Lanes.of(repeated).as_float_bits(), words)


def truncated(floats: Vector) -> Lanes:
    return Lanes(floats.code, floats.code.builder.fptosi(floats.value, floats.code.integers))


@functools.cache
def multiplies_pairs(target: Target) -> bool:
    """Whether the CPU has x86's pmaddwd for a whole vector."""
    module = llvm.parse_assembly(_SHORT_PRODUCT.format(2 * target.lanes))
    assembly = machine(target.cpu, target.features).emit_assembly(module)
    return bool(re.search(rf"pmullw.*%{_MULTIPLY_PAIRS[target.lanes][0]}mm", assembly))


def has_vnni(target: Target) -> bool:
    return multiplies_pairs(target) and not {"+avx512vnni", "+avxvnni"}.isdisjoint(target.features.split(","))


def add_pairs(total: Lanes, x: Value, w: Value) -> Lanes:
    """Add to each lane of `total` the dot product of two int16 of `x` and two of `w`."""
    code, shorts = total.code, [Lanes.of(operand, 16) for operand in (x, w)]
    if has_vnni(code.target) and total.width == 32:
        return _vnni(code, "vpdpwssd", total, x, w)
    if multiplies_pairs(code.target):
        name = f"llvm.x86.{_MULTIPLY_PAIRS[code.lanes][1]}"
        sums = Lanes(code, code.intrinsic(name, code.integers, *(operand.value for operand in shorts)))
    else:
        sums = _sum_neighbours(shorts[0].resized(32) * shorts[1].resized(32), 2)
    return total + sums.resized(total.width)


def add_quads(total: Lanes, x: Value, w: Value) -> Lanes:
    """Add to each lane of `total` the dot product of four uint8 of `x` and four int8 of `w`."""
    if has_vnni(total.code.target):
        return _vnni(total.code, "vpdpbusd", total, x, w)
    return total + _sum_neighbours((Lanes.of(x, 8).resized(32) & 0xFF) * Lanes.of(w, 8).resized(32), 4)


def _vnni(code: Code, instruction: str, *operands: Value) -> Lanes:
    name = f"llvm.x86.avx512.{instruction}.{32 * code.lanes}"
    return Lanes(code, code.intrinsic(name, code.integers, *(Lanes.of(operand).value for operand in operands)))


def _sum_neighbours(products: Lanes, count: int) -> Lanes:
    first, *others = (products.picked(range(at, products.value.type.count, count)) for at in range(count))
    return sum(others, first)
