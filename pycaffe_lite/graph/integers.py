"""Operations on integers.

How a device stores integers is its own business, so only the operations of this module may read them. A layer gets its
operands from `quantise` and returns `dequantise`. Between two such layers the pair cancels, and no float is made.
"""

import math
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.tensor import Tensor, originating_in

LARGEST_BIAS = 2**30
ADDITION_SHIFT = 20
# Devices put up to this many channels in a word, so a group or a slice of channels must start at a multiple of it.
CHANNEL_MULTIPLE = 4


@dataclass(frozen=True)
class Grid:
    """The real numbers scale * (q - zero), for each signed integer q of `bits` bits."""

    bits: int
    scale: float
    zero: int

    @property
    def lowest(self) -> int:
        return -(1 << (self.bits - 1))

    @property
    def highest(self) -> int:
        return (1 << (self.bits - 1)) - 1

    def nearest(self, real: float) -> int:
        steps = min(max(real / self.scale, self.lowest - self.zero), self.highest - self.zero)
        return int(math.copysign(abs(steps) + 0.5, steps)) + self.zero


def largest_weight(bits: int) -> int:
    """Weights are symmetric, so the lowest integer is not used."""
    return (1 << (bits - 1)) - 1


@dataclass(frozen=True)
class Dequantise(ops.Primitive):
    source: Grid


@dataclass(frozen=True)
class Integral(ops.Primitive):
    """Its result is integers of `grid`, held between `low` and `high`."""

    grid: Grid
    low: int
    high: int


class Quantise(Integral):
    """From floats, rounding halves away from zero. NaN gives the lowest."""


@dataclass(frozen=True)
class IntegerAdd(Integral):
    sources: tuple[Grid, Grid]


@dataclass(frozen=True)
class IntegerConvolve(Integral):
    """From (x, filters, bias, the filters' scales), then the slopes if `leaks`, then the second operand of `addition`.

    The filters and the bias are whole floats. A sum below zero is also multiplied by its channel's slope. With two
    `parts`, the result is the larger of the two halves of the channels: a maxout. Then each square of `pool` pixels a
    side gives its maximum. A result of one pixel may lack its spatial axes.
    """

    source: Grid
    window: ops.Window
    groups: int
    weight_bits: int
    leaks: bool = False
    parts: int = 1
    addition: IntegerAdd | None = None
    pool: int = 1


@dataclass(frozen=True)
class IntegerAverage(Integral):
    """The divisor counts the padding, as Caffe's does."""

    source: Grid
    window: ops.Window


@dataclass(frozen=True)
class IntegerMaxPool(Integral):
    window: ops.Window


@dataclass(frozen=True)
class IntegerConcat(Integral):
    """Joins a range of the channels of each operand."""

    ranges: tuple[range, ...]


_found: WeakValueDictionary[tuple[int, Grid], Tensor] = WeakValueDictionary()


def dequantise(q: Tensor, grid: Grid) -> Tensor:
    return fn.with_gradient(Tensor(Dequantise(grid), [q], q.shape), [q], lambda _: [None])


def quantise(x: Tensor, grid: Grid) -> Tensor:
    """The integers of `x`. All who ask share them."""
    if (q := _integers(x, grid)) is None:
        q = _found[resolve(x).serial, grid] = Tensor(Quantise(grid, grid.lowest, grid.highest), [x], x.shape)
    return q


def add(op: IntegerAdd, first: Tensor, second: Tensor) -> Tensor:
    """The convolution that comes last does the addition on its way out, if it can."""
    if second.serial > first.serial:
        first, second, op = second, first, replace(op, sources=op.sources[::-1])
    if _is_plain_convolution(first) and first is not second:
        assert isinstance(first.op, IntegerConvolve)
        with originating_in(first.origin):
            return Tensor(replace(first.op, addition=op), [*first.inputs, second], first.shape)
    return Tensor(op, [first, second], first.shape)


def pooling(op: IntegerConvolve, side: int) -> IntegerMaxPool:
    window = ops.Window((side, side), (side, side), (0, 0), (1, 1))
    return IntegerMaxPool(op.grid, op.grid.lowest, op.grid.highest, window)


def joined(q: Tensor, reader: Tensor) -> IntegerConvolve | None:
    """One operation that does the work of both, if there is one."""
    if not isinstance(q.op, IntegerConvolve) or q.op.addition or reader.op != pooling(q.op, 2):
        return None
    return replace(q.op, pool=2) if q.shape[2:] == tuple(2 * length for length in reader.shape[2:]) else None


def _is_plain_convolution(q: Tensor) -> bool:
    return isinstance(q.op, IntegerConvolve) and q.op.parts == 1 and q.op.addition is None


def _integers(x: Tensor, grid: Grid) -> Tensor | None:
    """The integers of `x` without making `x`, if it only picks among values that are on the grid already.

    Rounding keeps the order of values, so this is a short cut: quantising `x` would give the same.
    """
    x = resolve(x)
    if (q := _found.get((x.serial, grid))) is None:
        with originating_in(x.origin):
            q = _picked(x, grid)
        if q is not None:
            _found[x.serial, grid] = q
    return q


def _picked(x: Tensor, grid: Grid) -> Tensor | None:
    whole, given = (grid, grid.lowest, grid.highest), operands(x)
    op: Integral
    match x.op:
        case Dequantise(source) if source == grid:
            return given[0]
        case ops.Elementwise("copy") if given[0].shape == x.shape:
            return _integers(given[0], grid)
        case ops.Elementwise("max") if given[1].op == ops.Scalar(0):
            ones = (1,) * (x.ndim - 2)
            op = IntegerMaxPool(grid, grid.zero, grid.highest, ops.Window(ones, ones, (0,) * len(ones), ones))
            given = given[:1]
        case ops.Elementwise("max"):
            return _maxout(given, grid)
        case ops.MaxPool(window):
            op = IntegerMaxPool(*whole, window)
        case ops.Narrow(1, start) if start % CHANNEL_MULTIPLE == 0:
            op = IntegerConcat(*whole, (range(start, start + x.shape[1]),))
        case ops.Concat(1) if not any(part.shape[1] % CHANNEL_MULTIPLE for part in given[:-1]):
            op = IntegerConcat(*whole, tuple(range(part.shape[1]) for part in given))
        case _:
            return None
    found = [q for part in given if (q := _integers(part, grid)) is not None]
    return Tensor(op, found, x.shape) if len(found) == len(given) else None


def _maxout(halves: list[Tensor], grid: Grid) -> Tensor | None:
    shape = halves[0].shape
    if len(shape) < 2 or {half.op for half in halves} != {ops.Narrow(1, 0), ops.Narrow(1, shape[1])}:
        return None
    (whole,), (other,) = map(operands, halves)
    q = _integers(whole, grid) if whole is other and whole.shape[1] == 2 * shape[1] else None
    if q is None or not _is_plain_convolution(q):
        return None
    assert isinstance(q.op, IntegerConvolve)
    with originating_in(q.origin):
        return Tensor(replace(q.op, parts=2), q.inputs, shape) if q.op.groups == 1 else None
