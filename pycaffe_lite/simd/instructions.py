"""The few pieces of LLVM code that llvmlite's builder has no one call for."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

I32, I64, F32, VOID = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.VoidType()


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), arguments)


def on_stack(builder: ir.IRBuilder, kind: ir.Type, count: int | None = None) -> ir.Value:
    """In the function's first block, from where LLVM moves it to registers."""
    with builder.goto_entry_block():
        return builder.alloca(kind, count)


@contextmanager
def counting(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: ir.Value) -> Iterator[ir.Value]:
    """A loop upward, whose body is written inside."""
    before, (test, body, after) = builder.block, (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.phi(start.type)
    index.add_incoming(start, before)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, after)
    builder.position_at_end(body)
    yield index
    index.add_incoming(builder.add(index, step), builder.block)
    builder.branch(test)
    builder.position_at_end(after)
