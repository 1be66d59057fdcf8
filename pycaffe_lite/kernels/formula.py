"""A formula applied to operands laid out as rows and columns, as a pass of its own or as a tile's epilogue."""

import copy
import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, Protocol

from pycaffe_lite.graph.steps import Formula
from pycaffe_lite.kernels.functions import FUNCTIONS
from pycaffe_lite.simd.vector import Code, Int, Vector, Words


class Access(NamedTuple):
    """How an operand changes along a row, and whether rows differ. A "register" is the result of the tile."""

    columns: Literal["dense", "same", "strided", "register"]
    by_row: bool
    row_stride: int | None = None  # If known when compiling.
    column_stride: int | None = None
    part: int = 0  # Which part of the registers.

    @staticmethod
    def of(row_stride: int, column_stride: int) -> "Access":
        if column_stride in (0, 1):
            return Access("dense" if column_stride else "same", row_stride != 0)
        return Access("strided", row_stride != 0, None, column_stride if abs(column_stride) <= 4 else None)


class Pattern(NamedTuple):
    """What a kernel is specialised on. Its record has (address, row stride, column stride) for each input and then
    each output, followed by the constants."""

    formula: Formula
    accesses: tuple[Access, ...]
    parts: int = 1  # A row of a tile may hold the same columns of several slices of the result, side by side.

    def epilogue(self, code: Code, record: Words) -> "Epilogue":
        return Epilogue(code, self, record)


class Ending(Protocol):
    """A `Pattern`, or anything else that can take a tile to memory."""

    @property
    def parts(self) -> int: ...

    def epilogue(self, code: Code, record: Words) -> Any: ...


class Operand:
    def __init__(self, access: Access, record: Words, index: int) -> None:
        self.access = access
        self._address = record.pointer(3 * index)
        self._row_stride, self._column_stride = (
            record.field(3 * index + field) if known is None else record.code.int(known)
            for field, known in ((1, access.row_stride), (2, access.column_stride))
        )

    def moved(self, row: Int, column: Int) -> "Operand":
        """The operand, counted from this position on."""
        other = copy.copy(self)
        other._address = self.at(row, column)
        return other

    def at(self, row: Int, column: Int) -> Words:
        address = self._address + row * self._row_stride if self.access.by_row else self._address
        if self.access.columns == "same":
            return address
        return address + (column * self._column_stride if self.access.columns == "strided" else column)

    def load(self, row: Int, column: Int, count: Int | None) -> Vector:
        address = self.at(row, column)
        if self.access.columns == "strided":
            return address.gather(self._column_stride, count)
        return address.broadcast() if self.access.columns == "same" else address.load()

    def store(self, row: Int, column: Int, count: Int | None, value: Vector) -> None:
        address = self.at(row, column)
        if self.access.columns == "strided":
            address.scatter(value, self._column_stride, count)
        elif self.access.columns == "same":
            address.store_first(value)
        else:
            address.store(value, count)


class Evaluator:
    def __init__(self, code: Code, pattern: Pattern, record: Words) -> None:
        self.code, self._formula, self.parts = code, pattern.formula, pattern.parts
        operands = [Operand(access, record, index) for index, access in enumerate(pattern.accesses)]
        split = len(operands) - len(pattern.formula.results)
        self.inputs, self.outputs = operands[:split], operands[split:]
        self._constants = record + 6 * len(operands)

    def constants(self) -> list[Vector]:
        count = sum(function == "constant" for function, _ in self._formula.instructions)
        return [(self._constants + 2 * index).broadcast() for index in range(count)]

    def evaluate(self, inputs: Sequence[Vector], constants: Sequence[Vector]) -> list[Vector]:
        values: list[Vector] = []
        for function, arguments in self._formula.instructions:
            if function in ("input", "constant"):
                values.append((inputs if function == "input" else constants)[arguments[0]])
            elif function == "zero":
                values.append(self.code.constant(0))
            else:
                values.append(FUNCTIONS[function](*(values[argument] for argument in arguments)))
        return [values[position] for position, _ in self._formula.results]


class Epilogue(Evaluator):
    """Takes a tile from its registers through a formula to memory."""

    def finish(
        self, tile: list[list[Vector]], rows: Words, first_row: Int, column: Int, width: Int, may_skip: bool = False
    ) -> None:
        """Row r of the tile is row `first_row + rows[r]`, and has `width` real columns from `column` on.

        With `may_skip`, a negative entry of `rows` marks a row that does not exist.
        """
        code, lanes, vectors = self.code, self.code.lanes, len(tile[0]) // self.parts
        inputs, outputs = ([x.moved(first_row, column) for x in operands] for operands in (self.inputs, self.outputs))
        in_memory = [x for x in inputs if x.access.columns != "register"]

        def column_at(offset: Int, count: Int | None = None) -> Callable[[list[Vector], Int], None]:
            """A function that finishes one row's vector. What the rows share is loaded once."""
            shared = {x: x.load(first_row, offset, count) for x in in_memory if not x.access.by_row}
            constants = self.constants()

            def apply(parts: list[Vector], row: Int) -> None:
                with code.when(row >= 0) if may_skip else nullcontext():
                    loaded = shared | {x: x.load(row, offset, count) for x in in_memory if x.access.by_row}
                    values = [loaded[x] if x in loaded else parts[x.access.part] for x in inputs]
                    for output, result in zip(outputs, self.evaluate(values, constants), strict=True):
                        output.store(row, offset, count, result)

            return apply

        with code.either(width >= vectors * lanes) as (whole, ragged):
            with whole:
                row_at = functools.cache(rows.index)  # Read once, and as late as possible.
                for index in range(vectors):
                    apply = column_at(code.int(index * lanes))
                    for position, values in enumerate(tile):
                        apply(values[index::vectors], row_at(position))
            with ragged:  # A loop over spilled registers keeps this rare case small.
                spilled = code.stack(len(tile) * len(tile[0]))
                for index, value in enumerate(value for values in tile for value in values):
                    (spilled + index * lanes).store(value)
                full = width & -lanes
                with code.loop(len(tile)) as at:
                    starts = [spilled + (at * self.parts + part) * (vectors * lanes) for part in range(self.parts)]
                    with code.loop(full, lanes) as offset:
                        column_at(offset)([(start + offset).load() for start in starts], rows.index(at))
                    with code.when(full < width):
                        column_at(full, width - full)([(start + full).load() for start in starts], rows.index(at))
