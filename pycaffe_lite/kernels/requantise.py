"""The epilogue of integer tiles: sums are scaled in fixed point, as gemmlowp does, clamped, and stored narrow.

A ratio is multiplier / 2**31 / 2**shift. The product rounds its ties upward, and the shift rounds them away from zero.
Each formula is here twice: in 64 bits for any case, and in 32 bits for small sums and "gentle" ratios.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import reduce
from typing import Any, Literal, NamedTuple

from pycaffe_lite.graph.integers import ADDITION_SHIFT, LARGEST_BIAS
from pycaffe_lite.kernels.integers import load_channels, whole
from pycaffe_lite.simd.integers import Lanes, add_pairs
from pycaffe_lite.simd.intrinsics import Floats, Indices
from pycaffe_lite.simd.nest import Nest
from pycaffe_lite.simd.vector import Code, Int, Words

GENTLEST_SHIFT = 24
SMALL_SUM = 2**30 - 2**GENTLEST_SHIFT  # With a bias and the half that rounds a shift, it still fits in 32 bits.
SMALL_ADDEND_BITS = 10
_SATURATING_BITS = 20  # Anything this large is past every grid.
# The rows of a table of channels. A ratio takes three: its multiplier, its shift, and half of what the shift drops.
# For the short cut, an offset and both roundings are one 64-bit term, of which even and odd channels have a row each.
_OFFSET, _OFFSET_HIGH, _RATIO, _LEAKY_RATIO, _EVEN_TERMS, _ODD_TERMS, _HIGH_SHIFT, _LEAST, TABLE_ROWS = (
    0,
    1,
    2,
    5,
    8,
    9,
    10,
    11,
    12,
)
PLANE_SPLIT = 15  # The bits in the lower half of a slope of a plane.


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
    is_gentle, row = True, outputs + 1
    for output in range(outputs):
        total = 0
        for at in range(products):
            total += whole(w[output * products + at], largest)
        offset = whole(bias[output], LARGEST_BIAS) - int(grids[2]) * total
        own, ratio = table + output, 1.0 * grids[0] * scales[output] / grids[1]
        own[_OFFSET * row], own[_OFFSET_HIGH * row], own[_LEAST * row] = offset, offset >> 32, -offset
        for side in range(1 + leaks):
            fields = fixed_point(ratio * slopes[output] if side else ratio)
            is_gentle &= ratio >= 0 and 1 <= fields[1] <= GENTLEST_SHIFT
            for field in range(3):
                own[((_LEAKY_RATIO if side else _RATIO) + field) * row] = fields[field]
        multiplier, shift, half = fixed_point(ratio)
        term, terms = offset * multiplier + 2**30 + (half << 31), own + ((_EVEN_TERMS + output % 2) * row - output % 2)
        terms[0], terms[1], own[_HIGH_SHIFT * row] = term, term >> 32, shift - 1
    table[TABLE_ROWS * row] = is_gentle


class Fields(NamedTuple):
    """The record of a `Requantising` pattern."""

    out: Any
    out_pitch: int
    zero: int  # As it is stored.
    low: int  # As it is stored, and twice over, as a pair of int16.
    high: int
    offset: int = 0  # Added first, if there is no table.
    table: Any = 0
    outputs: int = 0
    # For an addition: the limits of the tile's own operand, counted from its zero point, and the other operand.
    own_low: int = 0
    own_high: int = 0
    addend: Any = 0
    addend_pitch: int = 0
    addend_zero: int = 0
    ratios: Any = 0  # Of the operand that is not halved, and of the sum.
    plane: Any = 0  # The upper halves of its two slopes, their lower halves, those of its constant, and its shift.


class Requantising(NamedTuple):
    """What a kernel is specialised on."""

    packing: int
    parts: int = 1
    pixels: int = 1  # A row of a tile holds the parts of this many, of which the largest is kept.
    scales: bool = False  # Whether it has a table of channels.
    leaks: bool = False
    short_cut: Literal["signed", "rectified", None] = None  # For tiles that start at even channels, and do not leak.
    is_small: bool = True  # Whether 32 bits hold every step.
    addend_packing: int = 0  # 0 for no addition.
    halved: int = 0  # The operand of the addition whose ratio is one half.
    is_plane: bool = False  # Whether the addition is one linear function and one shift.
    divisor: int = 1  # Of which the sums are exact multiples, though they may have wrapped round.

    def epilogue(self, code: Code, record: Words) -> "Requantiser":
        return Requantiser(code, self, record)


class Ratio(NamedTuple):
    multiplier: Lanes
    shift: Lanes
    half: Lanes


def _divided(multiple: Lanes, divisor: int) -> Lanes:
    twos = (divisor & -divisor).bit_length() - 1
    return (multiple * pow(divisor >> twos, -1, 2**32)) >> twos if divisor > 1 else multiple


def _scale_any(value: Lanes, ratio: Ratio) -> Lanes:
    multiplier, shift = ratio.multiplier.resized(64), ratio.shift.resized(64)
    left, right = (shift * -1).maximum(0), shift.maximum(0)
    value = (left > 0).choose(value.clamped(-(1 << _SATURATING_BITS), 1 << _SATURATING_BITS) << left, value)
    product = (value >> 31) * multiplier + (((value & (2**31 - 1)) * multiplier + 2**30) >> 31)
    half = ((right * 0 + 1) << right) >> 1
    return (right > 0).choose((product + half + (product >> 63)) >> right, product)


def _shift_gently(product: Lanes, ratio: Ratio) -> Lanes:
    return (product + ratio.half + (product >> 31)) >> ratio.shift


def _high_product(value: Lanes, multiplier: Lanes, terms: Sequence[Lanes | int], dropped: int) -> Lanes:
    """(value * multiplier + term) >> dropped. The even and the odd lanes each have their terms, of 64 bits."""
    lanes, x, m = value.code.lanes, Lanes.of(value, 64), Lanes.of(multiplier, 64)
    even, odd = ((x << 32) >> 32) * ((m << 32) >> 32) + terms[0], (x >> 32) * (m >> 32) + terms[1]
    order = [lane + lanes * (lane % 2) for lane in range(lanes)]
    return Lanes.of(even >> dropped).picked(order, Lanes.of(odd << (32 - dropped)))


def _scale_gently(value: Lanes, ratio: Ratio) -> Lanes:
    return _shift_gently(_high_product(value, ratio.multiplier, (2**30, 2**30), 31), ratio)


def _scale_addend_gently(value: Lanes, ratio: Ratio) -> Lanes:
    """`value` shifted left has so many zeros that two short products make the long one."""
    dropped = 31 - ADDITION_SHIFT
    lower = (value * (ratio.multiplier & ((1 << dropped) - 1)) + (1 << (dropped - 1))) >> dropped
    return _shift_gently(value * (ratio.multiplier >> dropped) + lower, ratio)


class Place(NamedTuple):
    """Where one vector of results goes."""

    row: Int  # Negative if it does not exist.
    offset: Int
    real_lanes: Int | None = None


class Requantiser:
    """Each constant is loaded once for a tile, before any store, which LLVM could not move it past."""

    def __init__(self, code: Code, pattern: Requantising, record: Words) -> None:
        self.code, self._pattern, self._record = code, pattern, record
        self._out, self._table, self._addend, self._ratios, self._plane = (
            record.pointer(Fields._fields.index(name)) for name in ("out", "table", "addend", "ratios", "plane")
        )
        self._out_pitch, self._addend_pitch, self._outputs = (
            record.field(Fields._fields.index(name)) for name in ("out_pitch", "addend_pitch", "outputs")
        )
        is_gentle = self._table.index((self._outputs + 1) * TABLE_ROWS) if pattern.scales else code.int(1)
        self._is_gentle = is_gentle * int(pattern.is_small)

    def finish(
        self, tile: list[list[Any]], rows: Words, first_row: Int, column: Int, width: Int, may_skip: bool = False
    ) -> None:
        """As `Epilogue.finish`."""
        code, lanes, pattern = self.code, self.code.lanes, self._pattern
        rivals = pattern.parts * pattern.pixels
        vectors, words = len(tile[0]) // rivals, lanes * tile[0][0].width // 32
        corner = first_row, column, may_skip
        with code.either(width * self._is_gentle >= vectors * lanes) as (usual, rare):
            with usual:
                if pattern.is_small:
                    starts = range(0, vectors * lanes, lanes)
                    scalers = [self._scaler(column + start, 32) for start in starts]
                    scaled = [[scale(row[at::vectors]) for row in tile] for at, scale in enumerate(scalers)]
                    places = [Place(rows.index(row), code.int(start)) for row in range(len(tile)) for start in starts]
                    self._store([value for row in zip(*scaled, strict=True) for value in row], places, *corner)
            with rare:  # A loop over spilled registers keeps it small.
                spilled = code.stack(len(tile) * len(tile[0]) * words // lanes)
                for index, total in enumerate(total for totals in tile for total in totals):
                    total.store(spilled + index * words)
                with code.loop(len(tile)) as row, code.loop(width.minimum(vectors * lanes), lanes) as offset:
                    first = spilled + (row * len(tile[0]) + offset // lanes) * words
                    parts = [Lanes.load(first + p * vectors * words, tile[0][0].width, lanes) for p in range(rivals)]
                    place = Place(rows.index(row), offset, (width - offset).minimum(lanes))
                    with code.either(self._is_gentle > 0) as branches:
                        for branch, bits in zip(branches, (32 if pattern.is_small else 64, 64), strict=True):
                            with branch:
                                self._store([self._scaler(column + offset, bits)(parts)], [place], *corner)

    def _constant(self, name: str, bits: int = 32) -> Lanes:
        return Lanes.of((self._record + 2 * Fields._fields.index(name)).broadcast()).resized(bits)

    def _scaler(self, column: Int, bits: int) -> Callable[[Sequence[Lanes]], Lanes]:
        """From the sums of each part at these columns to steps from the zero point, in lanes of `bits` bits."""
        pattern, offset = self._pattern, self._constant("offset", bits)
        if not pattern.scales:
            return lambda parts: parts[0].resized(bits) + offset
        starts = [self._table + self._outputs // pattern.parts * part + column for part in range(pattern.parts)]
        rows = [[start + (self._outputs + 1) * row for row in range(TABLE_ROWS)] for start in starts]
        tables = [[Lanes.load(at, 32, self.code.lanes) for at in own] for own in rows]

        def largest(sums: Sequence[Lanes]) -> Lanes:
            rivals = [[_divided(s, pattern.divisor) for s in sums[part :: len(tables)]] for part in range(len(tables))]
            if bits == 32 and not pattern.leaks:  # Scaling then keeps the order, so only the largest needs it.
                rivals = [[reduce(Lanes.maximum, own)] for own in rivals]
            scaled = (self._scaled(s, table, bits) for own, table in zip(rivals, tables, strict=True) for s in own)
            return reduce(Lanes.maximum, scaled)

        return largest

    def _scaled(self, total: Lanes, table: Sequence[Lanes], bits: int) -> Lanes:
        pattern, ratio = self._pattern, Ratio(*table[_RATIO:_LEAKY_RATIO])
        if pattern.short_cut and bits == 32:
            terms = [Lanes.of(table[row], 64) for row in (_EVEN_TERMS, _ODD_TERMS)]
            if pattern.short_cut == "rectified":  # How a negative value rounds does not matter.
                return _high_product(total, ratio.multiplier, terms, 32) >> table[_HIGH_SHIFT]
            away = (total < table[_LEAST]).choose(total * 0 - 1, 0)
            return (_high_product(total, ratio.multiplier, terms, 31) + away) >> ratio.shift
        if total.width == 64:
            total += (table[_OFFSET].resized(64) & (2**32 - 1)) + (table[_OFFSET_HIGH].resized(64) << 32)
        else:
            total += table[_OFFSET]
        if pattern.leaks:
            ratio = Ratio(*map((total < 0).choose, table[_LEAKY_RATIO:_EVEN_TERMS], ratio))
        return (_scale_gently if bits == 32 else _scale_any)(total.resized(bits), ratio)

    def _adder(self, bits: int) -> Callable[[Lanes, Lanes], Lanes]:
        """From the tile's steps and the other operand's integers to the steps of their sum."""
        low, high, zero = (self._constant(name, bits) for name in ("own_low", "own_high", "addend_zero"))

        def on_plane(own: Lanes, other: Lanes) -> Lanes:
            shorts = 2 * self.code.lanes
            order = [lane + shorts * (lane % 2) for lane in range(shorts)]
            both = Lanes.of(own.clamped(low, high), 16).picked(order, Lanes.of(other << 16, 16))
            return (add_pairs(upper_term, both, upper) + (add_pairs(lower_term, both, lower) >> PLANE_SPLIT)) >> shift

        def by_definition(own: Lanes, other: Lanes) -> Lanes:
            halved, rest = [own.clamped(low, high), other.resized(bits) - zero][:: -1 if self._pattern.halved else 1]
            scaled = _scale_addend_gently(rest, ratio) if bits == 32 else _scale_any(rest << ADDITION_SHIFT, ratio)
            return (_scale_gently if bits == 32 else _scale_any)((halved << (ADDITION_SHIFT - 1)) + scaled, last)

        if self._pattern.is_plane and bits == 32:
            upper, lower, upper_term, lower_term, shift = (Lanes.of((self._plane + at).broadcast()) for at in range(5))
            return on_plane
        ratio, last = (Ratio(*(Lanes.of((self._ratios + at + i).broadcast()) for i in range(3))) for at in (0, 3))
        return by_definition

    def _store(self, values: list[Lanes], places: list[Place], first_row: Int, column: Int, may_skip: bool) -> None:
        """Two vectors at a time, since narrowing them and clamping the result then takes as long as for one."""
        lanes, bits, packing = self.code.lanes, values[0].width, self._pattern.packing
        zero, (low, high) = self._constant("zero", bits), (Lanes.of(self._constant(n), 16) for n in ("low", "high"))
        out = self._out + first_row * self._out_pitch + column // packing
        if their_packing := self._pattern.addend_packing:
            add, addend = self._adder(bits), self._addend + first_row * self._addend_pitch + column // their_packing

        def steps(value: Lanes, place: Place) -> Lanes:
            if not their_packing:
                return value
            row = (place.row < 0).choose(self.code.int(0), place.row) if may_skip else place.row
            at = addend + row * self._addend_pitch + place.offset // their_packing
            return add(value, load_channels(at, their_packing))

        for start in range(0, len(values), 2):
            pair = [steps(*both) + zero for both in zip(values[start : start + 2], places[start:], strict=False)]
            shorts = pair[0].picked(range(2 * lanes), pair[-1]).clamped(-(2**15), 2**15 - 1).resized(16)
            narrow = shorts.clamped(low, high).resized(32 // packing)
            for half, (row, offset, count) in enumerate(places[start : start + 2]):
                with self.code.when(row >= 0) if may_skip else nullcontext():
                    own = narrow.picked(range(half * lanes, (half + 1) * lanes))
                    own.store(
                        out + row * self._out_pitch + offset // packing, count and (count + (packing - 1)) // packing
                    )
