"""What a device is asked to run: fused element-wise passes and primitives, on views of memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pycaffe_lite.graph.ops import Primitive
from pycaffe_lite.graph.view import Shape, View

Combine = Literal["store", "sum", "max"]


class Formula(NamedTuple):
    """Straight-line code for one element. It holds no sizes or numbers, so that one compiled kernel serves many nets.

    An instruction is ("input", (i,)), ("constant", (i,)), ("zero", ()), or the function of an `Elementwise` with the
    positions of earlier instructions. Each result says which instruction goes to its output, and how.
    """

    instructions: tuple[tuple[str, tuple[int, ...]], ...]
    results: tuple[tuple[int, Combine], ...]


@dataclass(frozen=True)
class Map:
    """Evaluate `formula` at every position of `shape`, reading all inputs there before writing any output.

    Every view has that shape: a broadcast input, and an output that is summed or maximised, have stride 0 on the axes
    that they lack. Outputs hold nothing useful beforehand.
    """

    shape: Shape
    formula: Formula
    inputs: tuple[View, ...]
    constants: tuple[float, ...]
    outputs: tuple[View, ...]

    @staticmethod
    def copy(source: View, target: View, combine: Combine = "store") -> Map:
        formula = Formula((("input", (0,)),), ((0, combine),))
        return Map(source.shape, formula, (source,), (), (target.broadcast(source.shape),))

    @staticmethod
    def fill(target: View, value: float) -> Map:
        return Map(target.shape, Formula((("constant", (0,)),), ((0, "store"),)), (), (value,), (target,))


@dataclass(frozen=True)
class Apply:
    """Run a primitive. Its inputs may have any strides; its output is dense.

    Nothing but the `epilogue`, if there is one, reads the output, so a device may fuse the two and never store it.
    The epilogue reads it whole, or as slices of its channels (a maxout).
    """

    op: Primitive
    inputs: tuple[View, ...]
    output: View
    epilogue: Map | None = None


Step = Map | Apply
