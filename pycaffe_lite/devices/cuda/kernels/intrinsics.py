"""What numba-cuda does not offer: wide loads, 32-bit index arithmetic, and tuples as vectors in registers.

Memory is a shared or local array, or the address of global memory. Offsets count words and are taken modulo 2**32.
"""

from collections.abc import Callable, Sequence
from functools import reduce, wraps
from math import gcd
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import intrinsic

_FLOAT, _INT, _LONG = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_GLOBAL = 1  # The address space.
_Values = Sequence[ir.Value]


def literal_intrinsic(definition: Callable[..., Any]) -> Any:
    """An intrinsic whose last arguments are constants. Refused their types, numba tries again with their values."""

    @wraps(definition)
    def typer(*arguments: Any) -> Any:
        return definition(*arguments) if isinstance(arguments[-1], types.Literal) else None

    return intrinsic(typer)


def _typed(result: Any, arguments: Sequence[Any], emit: Callable[..., Any]) -> Any:
    """An intrinsic whose `emit(builder, *arguments)` sees tuples as lists, arrays as pointers and indices as 32-bit."""

    def unpack(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
        if isinstance(kind, types.BaseTuple):
            return [unpack(context, builder, item, builder.extract_value(value, i)) for i, item in enumerate(kind)]
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        if kind == types.uint64:
            return builder.inttoptr(value, _FLOAT.as_pointer(_GLOBAL))
        return context.cast(builder, value, kind, types.int32 if isinstance(kind, types.Integer) else types.float32)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: _Values) -> ir.Value:
        made = emit(builder, *(unpack(context, builder, *pair) for pair in zip(signature.args, values, strict=True)))
        if isinstance(result, types.BaseTuple):
            return context.make_tuple(builder, result, made)
        return context.get_dummy_value() if made is None else made

    return result(*arguments), generate


def _floats(count: int) -> Any:
    return types.UniTuple(types.float32, count)


def _library(name: str) -> Callable[..., ir.Value]:
    def call(builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
        kind = ir.FunctionType(_FLOAT, [_FLOAT] * len(operands))
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"__nv_{name}"), operands)

    return call


def _assembly(builder: ir.IRBuilder, result: ir.Type, text: str, constraints: str, *operands: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.asm(kind, text, constraints, operands, side_effect=True)


# Memory


def _pointers(builder: ir.IRBuilder, memory: ir.Value, offset: ir.Value, count: int) -> list[ir.Value]:
    """The widest pieces that `count` words divide into."""
    width = gcd(count, 4)
    piece = ir.VectorType(_FLOAT, width).as_pointer(memory.type.addrspace)
    if memory.type.addrspace == _GLOBAL:
        offset = builder.zext(offset, _LONG)
    first = builder.bitcast(builder.gep(memory, [offset], inbounds=True), piece)
    return [builder.gep(first, [_INT(i)], inbounds=True) for i in range(count // width)]


def _load(builder: ir.IRBuilder, memory: ir.Value, offset: ir.Value, count: int) -> list[ir.Value]:
    width = gcd(count, 4)
    pieces = [builder.load(pointer, align=4 * width) for pointer in _pointers(builder, memory, offset, count)]
    return [builder.extract_element(piece, _INT(lane)) for piece in pieces for lane in range(width)]


@literal_intrinsic
def load(_: Any, memory: Any, offset: Any, count: Any) -> Any:
    """`count` neighbouring words. They must be aligned to the largest of 4, 2 and 1 words that divides `count`."""
    size = count.literal_value
    return _typed(
        _floats(size), (memory, offset, count), lambda builder, at, offset, _: _load(builder, at, offset, size)
    )


@literal_intrinsic
def load_runs(_: Any, memory: Any, offset: Any, steps: Any, count: Any) -> Any:
    """The `load`s at `offset` plus each of `steps`, joined."""
    size = count.literal_value

    def emit(builder: ir.IRBuilder, memory: ir.Value, offset: ir.Value, steps: _Values, _: ir.Value) -> _Values:
        first = builder.gep(memory, [offset], inbounds=True)
        return [word for step in steps for word in _load(builder, first, step, size)]

    return _typed(_floats(len(steps) * size), (memory, offset, steps, count), emit)


@literal_intrinsic
def load_fresh(_: Any, memory: Any, offset: Any, count: Any) -> Any:
    """Like `load`, for global memory that another block of this launch wrote: it bypasses the first-level cache."""
    size = count.literal_value
    width = gcd(size, 4)
    targets = ", ".join(f"${lane}" for lane in range(width))
    text = f"ld.global.cg{f'.v{width}' if width > 1 else ''}.f32 {{{targets}}}, [${width}];"
    result = ir.LiteralStructType([_FLOAT] * width) if width > 1 else _FLOAT

    def emit(builder: ir.IRBuilder, memory: ir.Value, offset: ir.Value, _: ir.Value) -> _Values:
        addresses = [builder.ptrtoint(pointer, _LONG) for pointer in _pointers(builder, memory, offset, size)]
        pieces = [_assembly(builder, result, text, "=f," * width + "l,~{memory}", address) for address in addresses]
        return (
            [builder.extract_value(piece, lane) for piece in pieces for lane in range(width)] if width > 1 else pieces
        )

    return _typed(_floats(size), (memory, offset, count), emit)


@intrinsic
def store(_: Any, memory: Any, offset: Any, values: Any) -> Any:
    """The opposite of `load`."""
    width = gcd(len(values), 4)

    def emit(builder: ir.IRBuilder, memory: ir.Value, offset: ir.Value, values: _Values) -> None:
        for number, pointer in enumerate(_pointers(builder, memory, offset, len(values))):
            piece = ir.Constant(ir.VectorType(_FLOAT, width), ir.Undefined)
            for lane in range(width):
                piece = builder.insert_element(piece, values[number * width + lane], _INT(lane))
            builder.store(piece, pointer, align=4 * width)

    return _typed(types.void, (memory, offset, values), emit)


@intrinsic
def count_arrival(_: Any, counters: Any, index: Any, last: Any) -> Any:
    """How many came to this counter before. After arrival number `last` it is zero again, ready for the next launch."""

    def emit(builder: ir.IRBuilder, counters: ir.Value, index: ir.Value, last: ir.Value) -> ir.Value:
        address = builder.ptrtoint(builder.gep(counters, [index]), _LONG)
        return _assembly(builder, _INT, "atom.global.inc.u32 $0, [$1], $2;", "=r,l,r,~{memory}", address, last)

    return _typed(types.int32, (counters, index, last), emit)


@intrinsic
def exchange(_: Any, values: Any, distance: Any) -> Any:
    """The values of the thread whose number in the warp differs from this one's by the bit `distance`."""

    def emit(builder: ir.IRBuilder, values: _Values, distance: ir.Value) -> _Values:
        text = "shfl.sync.bfly.b32 $0, $1, $2, 31, -1;"
        return [_assembly(builder, _FLOAT, text, "=f,f,r", value, distance) for value in values]

    return _typed(values, (values, distance), emit)


# Indices


def _quotient(builder: ir.IRBuilder, number: ir.Value, divisor: _Values) -> ir.Value:
    _, multiplier, shift = (builder.zext(part, _LONG) for part in divisor)
    return builder.trunc(builder.lshr(builder.mul(builder.zext(number, _LONG), multiplier), shift), _INT)


@intrinsic
def quotients(_: Any, numbers: Any, divisors: Any) -> Any:
    """Each number over its `geometry.Divisor`. A negative number gives nonsense."""
    return _typed(
        types.UniTuple(types.int32, len(numbers)),
        (numbers, divisors),
        lambda builder, numbers, divisors: [_quotient(builder, *pair) for pair in zip(numbers, divisors, strict=True)],
    )


@intrinsic
def unravel(_: Any, index: Any, lengths: Any) -> Any:
    """The coordinates of an index in C order. The lengths are `geometry.Divisor`s; the first is not a limit."""

    def emit(builder: ir.IRBuilder, index: ir.Value, lengths: Sequence[_Values]) -> _Values:
        inner: list[ir.Value] = []
        for length in reversed(lengths[1:]):
            outer = _quotient(builder, index, length)
            inner, index = [builder.sub(index, builder.mul(outer, length[0])), *inner], outer
        return [index, *inner]

    return _typed(types.UniTuple(types.int32, len(lengths)), (index, lengths), emit)


@intrinsic
def dot(_: Any, position: Any, strides: Any) -> Any:
    def emit(builder: ir.IRBuilder, position: _Values, strides: _Values) -> ir.Value:
        return reduce(builder.add, map(builder.mul, position, strides))

    return _typed(types.int32, (position, strides), emit)


@intrinsic
def contains(_: Any, shape: Any, position: Any) -> Any:
    def emit(builder: ir.IRBuilder, shape: _Values, position: _Values) -> ir.Value:
        return reduce(builder.and_, (builder.icmp_unsigned("<", *pair) for pair in zip(position, shape, strict=True)))

    return _typed(types.boolean, (shape, position), emit)


# Arithmetic on tuples


@literal_intrinsic
def repeat(_: Any, value: Any, count: Any) -> Any:
    return _typed(_floats(count.literal_value), (value, count), lambda _, value, __: [value] * count.literal_value)


@literal_intrinsic
def multiply_add(_: Any, total: Any, a: Any, b: Any, depth: Any, a_is_transposed: Any, b_is_transposed: Any) -> Any:
    """`total` plus the product of `a` (rows by `depth`) and `b` (`depth` by columns). Matrices are in C order."""
    inner = depth.literal_value
    rows, columns = len(a) // inner, len(b) // inner

    def emit(builder: ir.IRBuilder, total: list[ir.Value], a: _Values, b: _Values, *_: ir.Value) -> _Values:
        for k in range(inner):
            left = a[k * rows :][:rows] if a_is_transposed.literal_value else a[k::inner]
            right = b[k::inner] if b_is_transposed.literal_value else b[k * columns :][:columns]
            pairs = [(x, y) for x in left for y in right]
            total = [_library("fmaf_rn")(builder, *pair, old) for pair, old in zip(pairs, total, strict=True)]
        return total

    return _typed(total, (total, a, b, depth, a_is_transposed, b_is_transposed), emit)


def _lanewise(operation: Callable[..., ir.Value], *operands: Any) -> Any:
    return _typed(
        types.UniTuple(types.float32 if operands[0][0] == types.float32 else types.int32, len(operands[0])),
        operands,
        lambda builder, *tuples: [operation(builder, *lane) for lane in zip(*tuples, strict=True)],
    )


def _unary(name: str) -> Any:
    return intrinsic(lambda _, x: _lanewise(_library(name), x))


def _binary(on_floats: Callable[..., ir.Value], on_indices: Callable[..., ir.Value] | None = None) -> Any:
    return intrinsic(lambda _, a, b: _lanewise(on_indices if on_indices and a[0] != types.float32 else on_floats, a, b))


def _test(relation: str) -> Any:
    return _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, a, b), _FLOAT(1), _FLOAT(0)))


def _second_if(relation: str) -> Any:
    return _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(relation, b, a), b, a))


def _choose(builder: ir.IRBuilder, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_unordered("!=", condition, _FLOAT(0)), a, b)


# These round at every step. Fused into multiply-adds, one expression could give two kernels different values.
add = _binary(_library("fadd_rn"), ir.IRBuilder.add)
subtract = _binary(_library("fsub_rn"), ir.IRBuilder.sub)
multiply = _binary(_library("fmul_rn"), ir.IRBuilder.mul)
maximum = _second_if(">")
greater, equal = _test(">"), _test("==")
where = intrinsic(lambda _, condition, a, b: _lanewise(_choose, condition, a, b))

# The functions of `ops.Elementwise`.
ELEMENTWISE = {
    "abs": _unary("fabsf"),
    "sqrt": _unary("fsqrt_rn"),
    "exp": _unary("expf"),
    "log": _unary("logf"),
    "floor": _unary("floorf"),
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "div": _binary(_library("fdiv_rn")),
    "max": maximum,
    "min": _second_if("<"),
    "gt": greater,
    "ge": _test(">="),
    "eq": equal,
    "where": where,
}
