"""Compute only the pixels that something reads.

Caffe's ResNets shrink an image with 1x1 convolutions of stride 2, which skip three quarters of what the block before
them made. Their stride is handed back to that block's own convolutions.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from operator import mul

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.integers import IntegerConvolve, IntegerMaxPool
from pycaffe_lite.graph.tensor import Tensor, originating_in
from pycaffe_lite.graph.view import Shape

Stride = Shape | None  # The distance between the pixels that are needed, or None for all of them.
_CONVOLUTIONS = (ops.Convolve, IntegerConvolve)


def thinned(roots: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """For each root, a tensor of the same value."""
    resolved = {root: resolve(root) for root in roots}
    tensors = ancestors(resolved.values(), operands)
    strides = _strides(tensors, resolved.values()) if any(map(_skips_pixels, tensors)) else {}
    if not strides:
        return resolved
    made: dict[Tensor, Tensor] = {}
    for tensor in tensors:
        with originating_in(tensor.origin):
            made[tensor] = _remade(tensor, strides, made)
    return {root: made[tensor] for root, tensor in resolved.items()}


def _strides(tensors: list[Tensor], roots: Iterable[Tensor]) -> dict[Tensor, Shape]:
    """The tensors whose readers all need the same few pixels, and that can be made of those alone."""
    asked: defaultdict[Tensor, set[Stride]] = defaultdict(set, {root: {None} for root in roots})
    strides = {}
    for tensor in reversed(tensors):
        stride, *others = asked[tensor]
        if stride and not others and _can_thin(tensor):
            strides[tensor] = stride
        for operand, need in zip(operands(tensor), _needs(tensor, strides.get(tensor)), strict=True):
            asked[operand].add(need)
    return strides


def _skips_pixels(tensor: Tensor) -> bool:
    return isinstance(tensor.op, _CONVOLUTIONS) and _needs(tensor, None)[0] is not None


def _can_thin(tensor: Tensor) -> bool:
    if isinstance(tensor.op, ops.Elementwise):
        return all(x.shape[2:] == tensor.shape[2:] or set(x.shape[2:]) <= {1} for x in tensor.inputs)
    return isinstance(tensor.op, _CONVOLUTIONS)


def _needs(tensor: Tensor, stride: Stride) -> list[Stride]:
    """Of each operand, when the tensor itself is needed at `stride`."""
    needs: list[Stride] = [None] * len(tensor.inputs)
    if isinstance(tensor.op, ops.Elementwise):
        return [stride if x.shape[2:] == tensor.shape[2:] else None for x in tensor.inputs]
    if isinstance(tensor.op, _CONVOLUTIONS):
        window = _widened(tensor.op.window, stride)
        if set(window.kernel) == {1} and not any(window.pad) and max(window.stride) > 1:
            needs[0] = window.stride
    if isinstance(tensor.op, IntegerConvolve) and tensor.op.addition:
        needs[-1] = stride
    return needs


def _remade(tensor: Tensor, strides: dict[Tensor, Shape], made: dict[Tensor, Tensor]) -> Tensor:
    op, stride, given = tensor.op, strides.get(tensor), operands(tensor)
    inputs = [made[operand] for operand in given]
    for index, need in enumerate(_needs(tensor, stride)):
        if need and given[index] not in strides and (index or isinstance(op, ops.Elementwise)):
            inputs[index] = _sampled(inputs[index], need, op)
    if isinstance(op, _CONVOLUTIONS):
        window = _widened(op.window, stride)
        op = replace(op, window=replace(window, stride=window.kernel) if given[0] in strides else window)
    return Tensor(op, inputs, _shape_at(tensor, stride) if stride else tensor.shape)


def _sampled(x: Tensor, stride: Shape, reader: ops.Op) -> Tensor:
    ones, shape = (1,) * len(stride), _shape_at(x, stride)
    window = ops.Window(ones, stride, (0,) * len(stride), ones)
    if isinstance(reader, IntegerConvolve) and reader.addition:
        grid = reader.addition.sources[1]
        return Tensor(IntegerMaxPool(grid, grid.lowest, grid.highest, window), [x], shape)
    return fn.sum_pool(x, window, shape[2:])  # A maximum would drop NaN.


def _widened(window: ops.Window, stride: Stride) -> ops.Window:
    return replace(window, stride=tuple(map(mul, window.stride, stride))) if stride else window


def _shape_at(x: Tensor, stride: Shape) -> Shape:
    return (*x.shape[:2], *(-(-length // step) for length, step in zip(x.shape[2:], stride, strict=True)))
