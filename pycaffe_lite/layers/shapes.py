"""Checks and small calculations on shapes and options, shared by the layers."""

from collections.abc import Sequence
from math import isfinite, prod
from typing import Any

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.limits import MAX_BLOB_AXES, MAX_BLOB_ELEMENTS


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CaffeError(problem)


def positive(options: Any, name: str) -> Any:
    """The value of a field that must be above zero."""
    value = getattr(options, name)
    require(value > 0 and isfinite(value), f"{name} is {value:g}; set it to a number above 0.")
    return value


def checked_shape(lengths: Sequence[int]) -> Shape:
    """`lengths` as a shape that a blob can have."""
    shape = tuple(lengths)
    require(len(shape) <= MAX_BLOB_AXES, f"a shape has {len(shape)} axes; the limit is {MAX_BLOB_AXES}.")
    require(min(shape, default=0) >= 0, f"the shape {shape} has a negative length.")
    count = prod(filter(None, shape))
    require(count <= MAX_BLOB_ELEMENTS, f"the shape {shape} has {count:,} values; the limit is {MAX_BLOB_ELEMENTS:,}.")
    return shape


def axis_of(shape: Sequence[int], axis: int, name: str = "axis") -> int:
    """`axis` counted from the front."""
    require(-len(shape) <= axis < len(shape), f"{name} is {axis}, but the bottom {tuple(shape)} has {len(shape)} axes.")
    return axis % len(shape)


def image_size(shape: Sequence[int]) -> Shape:
    """The height and width of a batch of images."""
    require(
        len(shape) == 4 and all(shape[1:]),
        f"the bottom must be images (num, channels, height, width), but has the shape {tuple(shape)}.",
    )
    return tuple(shape[2:])


def height_and_width(options: Any, prefix: str, both: str) -> tuple[Any, Any] | None:
    """The fields `prefix`_h and `prefix`_w if either is set. They exclude the field `both`."""
    names = (f"{prefix}_h", f"{prefix}_w")
    given = {field.name for field, _ in options.ListFields()}
    if given.isdisjoint(names):
        return None
    require(both not in given, f"set either {both}, or {names[0]} and {names[1]}, not both.")
    return getattr(options, names[0]), getattr(options, names[1])


def per_side(options: Any, prefix: str, both: str) -> tuple[Any, Any]:
    """An option for the height and for the width, however it was given."""
    return height_and_width(options, prefix, both) or (getattr(options, both),) * 2


def with_length(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def aligned(operand: Tensor, ndim: int, axis: int = 1) -> Tensor:
    """`operand`, ready to broadcast against `ndim` axes with its own first axis at `axis`."""
    return (
        operand.reshape((1,) * axis + operand.shape + (1,) * (ndim - axis - operand.ndim)) if operand.ndim else operand
    )


def same_rank(bottoms: Sequence[Tensor]) -> list[Tensor]:
    """Add trailing axes of length 1, since the fork's nets mix inner products with 1x1 images."""
    ndim = max(bottom.ndim for bottom in bottoms)
    return [bottom.reshape(bottom.shape + (1,) * (ndim - bottom.ndim)) for bottom in bottoms]


def rows(x: Tensor, axis: int = 1) -> Tensor:
    """`x` as a matrix whose rows start at `axis`."""
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


def listed(bottoms: Sequence[Tensor]) -> str:
    return ", ".join(str(bottom.shape) for bottom in bottoms)
