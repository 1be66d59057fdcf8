"""Write a Formula out as device functions, which work on a vector of neighbouring positions at a time."""

from typing import Any, Literal, NamedTuple

from pycaffe_lite.devices.cuda.kernels import intrinsics
from pycaffe_lite.devices.cuda.kernels.geometry import device_function
from pycaffe_lite.graph.steps import Formula

# How the lanes of a vector lie in an array: side by side and aligned, all at one place, or a stride apart.
Access = Literal["packed", "repeated", "strided"]


class Operand(NamedTuple):
    """An input or output. A Map's axes are split into those that its reductions keep and those that they combine."""

    address: Any  # A View on the host.
    kept_strides: tuple[int, ...]
    reduced_strides: tuple[int, ...]
    lane_stride: int


class Body(NamedTuple):
    """A formula whose reductions are all of one kind, and the way that each input and then each output is reached."""

    formula: Formula
    accesses: tuple[Access, ...]
    width: int
    folds_lanes: bool  # Whether vectors lie along a reduced axis.

    @property
    def combine(self) -> str:
        return next((how for _, how in self.formula.results if how != "store"), "store")

    @property
    def totals(self) -> int:
        """How many running totals a thread holds."""
        return sum(how != "store" for _, how in self.formula.results) * (1 if self.folds_lanes else self.width)


def device_functions(body: Body) -> tuple[Any, Any]:
    """`evaluate(operands, constants, kept, reduced)` stores what is stored and returns the terms of the reductions.

    `finish(operands, kept, totals)` stores the reductions.
    """
    width, first_output = body.width, len(body.accesses) - len(body.formula.results)
    evaluate: list[str] = []
    finish: list[str] = []
    terms: list[str] = []
    for number, (function, arguments) in enumerate(body.formula.instructions):
        if function == "input":
            evaluate.append(_locate(arguments[0], "dot(reduced, operand.reduced_strides)"))
            value = _read(body.accesses[arguments[0]], width)
        elif function in ("constant", "zero"):
            value = f"repeat({f'constants[{arguments[0]}]' if arguments else 0.0}, {width})"
        else:
            value = f"{function}({', '.join(f'v{argument}' for argument in arguments)})"
        evaluate.append(f"v{number} = {value}")

    for operand, (number, how) in enumerate(body.formula.results, first_output):
        if how == "store":
            evaluate.append(_locate(operand, "dot(reduced, operand.reduced_strides)"))
            evaluate.append(_write(body.accesses[operand], f"v{number}", 0, width))
        else:
            lanes = 1 if body.folds_lanes else width
            finish += [_locate(operand, "0"), _write(body.accesses[operand], "totals", len(terms) * lanes, lanes)]
            terms.append(_fold(f"v{number}", 0, width, how) if body.folds_lanes else f"v{number}")

    namespace = {**vars(intrinsics), **intrinsics.ELEMENTWISE, "__name__": __name__}
    for header, lines in (
        ("evaluate(operands, constants, kept, reduced)", [*evaluate, f"return {' + '.join(terms)}"]),
        ("finish(operands, kept, totals)", [*finish, "return"]),
    ):
        exec("\n    ".join([f"def {header}:", *lines]), namespace)
    return device_function(namespace["evaluate"]), device_function(namespace["finish"])


def _locate(operand: int, shift: str) -> str:
    return f"operand = operands[{operand}]; at = dot(kept, operand.kept_strides) + {shift}"


def _read(access: Access, width: int) -> str:
    if access == "packed":
        return f"load(operand.address, at, {width})"
    if access == "repeated":
        return f"repeat(load(operand.address, at, 1)[0], {width})"
    return " + ".join(f"load(operand.address, at + {lane} * operand.lane_stride, 1)" for lane in range(width))


def _write(access: Access, values: str, first: int, count: int) -> str:
    run = count if access == "packed" else 1
    return "; ".join(
        f"store(operand.address, at + {lane} * operand.lane_stride, {values}[{first + lane}:{first + lane + run}])"
        for lane in range(0, count, run)
    )


def _fold(values: str, first: int, count: int, how: str) -> str:
    if count == 1:
        return f"({values}[{first}],)"
    halves = (_fold(values, start, count // 2, how) for start in (first, first + count // 2))
    return f"{'add' if how == 'sum' else 'max'}({', '.join(halves)})"
