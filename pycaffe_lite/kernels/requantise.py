"""The epilogue of integer tiles: sums are scaled in fixed point, as gemmlowp does, clamped, and stored narrow.

A ratio is multiplier / 2**31 / 2**shift. The product rounds its ties upward, and the shift rounds them away from zero.
Each formula is here twice: in 64 bits for any case, and in 32 bits for small sums and "gentle" ratios.
"""

from typing import Any, NamedTuple

from pycaffe_lite.graph.integers import ADDITION_SHIFT, LARGEST_BIAS
from pycaffe_lite.kernels.formula import each_row
from pycaffe_lite.kernels.integers import load_channels, whole
from pycaffe_lite.simd.integers import Lanes
from pycaffe_lite.simd.nest import Floats, Indices, Nest, inline
from pycaffe_lite.simd.vector import Code, Int, Words

GENTLEST_SHIFT = 24
SMALL_SUM = 2**30 - 2**GENTLEST_SHIFT  # With a bias and the half that rounds a shift, it still fits in 32 bits.
SMALL_ADDEND_BITS = 10
_SATURATING_BITS = 20  # Anything this large is past every grid.
# The rows of a table of channels. A ratio takes three: its multiplier, its shift, and half of what the shift drops.
_OFFSET, _OFFSET_HIGH, _RATIO, _LEAKY_RATIO, TABLE_ROWS = 0, 1, 2, 5, 8


@inline
def fixed_point(ratio: float) -> tuple[int, int, int]:
    size, shift = abs(ratio), 0
    while size >= 1 and shift > -_SATURATING_BITS:
        size, shift = size / 2, shift - 1
    while size < 0.5 and shift < 62:
        size, shift = size * 2, shift + 1
    if not size >= 0.5:
        return 0, 1, 1
    multiplier = int(min(size, 1.0) * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, shift = multiplier // 2, shift - 1
    return multiplier if ratio > 0 else -multiplier, shift, 1 << min(max(shift - 1, 0), 30)


@Nest
def prepare_channels(
    task: int,
    scratch: Floats,
    w: Floats,
    largest: int,
    products: int,
    bias: Floats,
    scales: Floats,
    slopes: Floats,
    leaks: int,
    grids: Floats,
    outputs: int,
    table: Indices,
) -> None:
    """`grids` has the input's scale, the output's, and the input's stored zero. The last word says if all is gentle."""
    is_gentle = True
    for output in range(outputs):
        total = 0
        for at in range(products):
            total += whole(w[output * products + at], largest)
        offset = whole(bias[output], LARGEST_BIAS) - int(grids[2]) * total
        table[_OFFSET * outputs + output], table[_OFFSET_HIGH * outputs + output] = offset, offset >> 32
        ratio = 1.0 * grids[0] * scales[output] / grids[1]
        for side in range(1 + leaks):
            fields = fixed_point(ratio * slopes[output] if side else ratio)
            is_gentle &= 1 <= fields[1] <= GENTLEST_SHIFT
            for field in range(3):
                table[((_LEAKY_RATIO if side else _RATIO) + field) * outputs + output] = fields[field]
    table[TABLE_ROWS * outputs] = is_gentle


class Fields(NamedTuple):
    """The record of a `Requantising` pattern. Limits are counted from the zero point."""

    out: Any
    out_pitch: int
    low: int
    high: int
    zero: int  # Added last.
    offset: int = 0  # Added first, if there is no table.
    table: Any = 0
    outputs: int = 0
    # For an addition: the other operand, the limits of the sum, and the ratios of one operand and of the sum.
    addend: Any = 0
    addend_pitch: int = 0
    addend_zero: int = 0
    sum_low: int = 0
    sum_high: int = 0
    ratios: Any = 0


class Requantising(NamedTuple):
    """What a kernel is specialised on."""

    packing: int
    parts: int = 1
    scales: bool = False  # Whether it has a table of channels.
    leaks: bool = False
    is_small: bool = True  # Whether 32 bits hold every step.
    addend_packing: int = 0  # 0 for no addition.
    halved: int = 0  # The operand of the addition whose ratio is one half.
    divisor: int = 1  # Of which the sums are exact multiples, though they may have wrapped round.

    def epilogue(self, code: Code, record: Words) -> "Requantiser":
        return Requantiser(code, self, record)


class Ratio(NamedTuple):
    multiplier: Lanes
    shift: Lanes
    half: Lanes


def _scale_any(value: Lanes, ratio: Ratio) -> Lanes:
    multiplier, shift = ratio.multiplier.resized(64), ratio.shift.resized(64)
    left, right = (shift * -1).maximum(0), shift.maximum(0)
    value = (left > 0).choose(value.clamped(-(1 << _SATURATING_BITS), 1 << _SATURATING_BITS) << left, value)
    product = (value >> 31) * multiplier + (((value & (2**31 - 1)) * multiplier + 2**30) >> 31)
    half = ((right * 0 + 1) << right) >> 1
    return (right > 0).choose((product + half + (product >> 63)) >> right, product)


def _shift_gently(product: Lanes, ratio: Ratio) -> Lanes:
    return (product + ratio.half + (product >> 31)) >> ratio.shift


def _scale_gently(value: Lanes, ratio: Ratio) -> Lanes:
    lanes = value.code.lanes
    x, multiplier = Lanes.of(value, 64), Lanes.of(ratio.multiplier, 64)
    even = (((x << 32) >> 32) * ((multiplier << 32) >> 32) + 2**30) >> 31
    odd = ((x >> 32) * (multiplier >> 32) + 2**30) << 1
    product = Lanes.of(even).picked([lane + lanes * (lane % 2) for lane in range(lanes)], Lanes.of(odd))
    return _shift_gently(product, ratio)


def _scale_addend_gently(value: Lanes, ratio: Ratio) -> Lanes:
    """`value` shifted left has so many zeros that two short products make the long one."""
    dropped = 31 - ADDITION_SHIFT
    lower = (value * (ratio.multiplier & ((1 << dropped) - 1)) + (1 << (dropped - 1))) >> dropped
    return _shift_gently(value * (ratio.multiplier >> dropped) + lower, ratio)


class Requantiser:
    def __init__(self, code: Code, pattern: Requantising, record: Words) -> None:
        self.code, self._pattern, self._record = code, pattern, record
        self._out, self._table, self._addend, self._ratios = (
            record.pointer(Fields._fields.index(name)) for name in ("out", "table", "addend", "ratios")
        )
        self._out_pitch, self._addend_pitch, self._outputs = (
            record.field(Fields._fields.index(name)) for name in ("out_pitch", "addend_pitch", "outputs")
        )
        is_gentle = self._table.index(self._outputs * TABLE_ROWS) if pattern.scales else code.int(1)
        self._is_gentle = is_gentle * int(pattern.is_small)

    def finish(
        self, tile: list[list[Any]], rows: Words, first_row: Int, column: Int, width: Int, may_skip: bool = False
    ) -> None:
        """As `Epilogue.finish`."""
        code, lanes, pattern = self.code, self.code.lanes, self._pattern
        vectors, bits = len(tile[0]) // pattern.parts, tile[0][0].width
        words = lanes * bits // 32
        with code.either(width * self._is_gentle >= vectors * lanes) as (usual, rare):
            with usual:
                for position, totals in enumerate(tile if pattern.is_small else []):
                    with each_row(rows, position, may_skip) as row:
                        for index in range(vectors):
                            self._apply(totals[index::vectors], first_row + row, column, index * lanes, gently=True)
            with rare:  # A loop over spilled registers keeps it small.
                spilled = code.stack(len(tile) * len(tile[0]) * bits // 32)
                for index, total in enumerate(total for totals in tile for total in totals):
                    total.store(spilled + index * words)
                columns = code.loop(width.minimum(vectors * lanes), lanes)
                with code.loop(len(tile)) as at, each_row(rows, at, may_skip) as row, columns as offset:
                    first = spilled + (at * len(tile[0]) * lanes + offset) * (bits // 32)
                    parts = [Lanes.load(first + p * vectors * words, bits, lanes) for p in range(pattern.parts)]
                    arguments = (parts, first_row + row, column + offset, 0, (width - offset).minimum(lanes))
                    with code.either(self._is_gentle > 0) as (gentle, steep):
                        with gentle:
                            if pattern.is_small:
                                self._apply(*arguments, gently=True)
                        with steep:
                            self._apply(*arguments, gently=False)

    def _apply(
        self, totals: list[Lanes], row: Int, column: Int, offset: int, count: Int | None = None, *, gently: bool
    ) -> None:
        pattern, bits = self._pattern, 32 if gently else 64
        first, *others = (
            self._scaled(total, column + self._outputs // pattern.parts * part + offset, bits)
            for part, total in enumerate(totals)
        )
        value = first.maximum(others[0]) if others else first
        value = value.clamped(self._constant("low", bits), self._constant("high", bits))
        if packing := pattern.addend_packing:
            addend = load_channels(
                self._addend + row * self._addend_pitch + column // packing + offset // packing, packing
            )
            value = self._added(value, addend.resized(bits) - self._constant("addend_zero", bits), gently)
        stored = (value + self._constant("zero", bits)).resized(32 // pattern.packing)
        out = self._out + row * self._out_pitch + column // pattern.packing + offset // pattern.packing
        stored.store(out, count and (count + (pattern.packing - 1)) // pattern.packing)

    def _constant(self, name: str, bits: int) -> Lanes:
        return Lanes.of((self._record + 2 * Fields._fields.index(name)).broadcast()).resized(bits)

    def _scaled(self, total: Lanes, column: Int, bits: int) -> Lanes:
        pattern = self._pattern

        def field(row: int) -> Lanes:
            return Lanes.load(self._table + self._outputs * row + column, 32, self.code.lanes)

        if pattern.divisor > 1:
            twos = (pattern.divisor & -pattern.divisor).bit_length() - 1
            total = (total * pow(pattern.divisor >> twos, -1, 2**32)) >> twos
        if not pattern.scales:
            return total.resized(bits) + self._constant("offset", bits)
        if total.width == 64:
            total += (field(_OFFSET).resized(64) & (2**32 - 1)) + (field(_OFFSET_HIGH).resized(64) << 32)
        else:
            total += field(_OFFSET)
        fields = [field(_RATIO + row) for row in range(3)]
        if pattern.leaks:
            fields = [(total < 0).choose(field(_LEAKY_RATIO + row), plain) for row, plain in enumerate(fields)]
        return (_scale_gently if bits == 32 else _scale_any)(total.resized(bits), Ratio(*fields))

    def _added(self, first: Lanes, second: Lanes, gently: bool) -> Lanes:
        halved, other = (second, first) if self._pattern.halved else (first, second)
        ratio, last = (Ratio(*(Lanes.of((self._ratios + at + i).broadcast()) for i in range(3))) for at in (0, 3))
        scaled = _scale_addend_gently(other, ratio) if gently else _scale_any(other << ADDITION_SHIFT, ratio)
        total = (_scale_gently if gently else _scale_any)((halved << (ADDITION_SHIFT - 1)) + scaled, last)
        return total.clamped(self._constant("sum_low", total.width), self._constant("sum_high", total.width))
