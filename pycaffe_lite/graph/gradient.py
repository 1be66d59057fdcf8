"""Reverse-mode differentiation. The backward pass is more graph, planned like the forward one."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce, singledispatch

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.tensor import Tensor, elementwise, originating_in

Gradients = Sequence[Tensor | None]


def ancestors(roots: Iterable[Tensor], inputs_of: Callable[[Tensor], Iterable[Tensor]]) -> list[Tensor]:
    """The roots and all that they depend on, oldest first."""
    seen, stack = set(), list(roots)
    while stack:
        tensor = stack.pop()
        if tensor not in seen:
            seen.add(tensor)
            stack.extend(inputs_of(tensor))
    return sorted(seen, key=lambda tensor: tensor.serial)


def gradients(seeds: Mapping[Tensor, Tensor], wanted: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """Given the gradients of some tensors, return those of `wanted`, leaving out any that nothing reaches."""
    wanted = set(wanted)
    relevant: dict[Tensor, None] = {}
    for tensor in ancestors(seeds, lambda tensor: tensor.inputs):
        if tensor in wanted or any(operand in relevant for operand in tensor.inputs):
            relevant[tensor] = None

    terms: defaultdict[Tensor, list[Tensor]] = defaultdict(list, {tensor: [seed] for tensor, seed in seeds.items()})
    slices: defaultdict[Tensor, list[tuple[ops.Narrow, Tensor]]] = defaultdict(list)
    found = {}
    for tensor in reversed(relevant):
        with originating_in(tensor.origin):
            addends = terms[tensor] + _join_slices(tensor, slices[tensor])
            if not addends:
                continue
            total = reduce(lambda a, b: elementwise("add", a, b), addends)
            if tensor in wanted:
                found[tensor] = total
            if isinstance(tensor.op, ops.Narrow):
                slices[tensor.inputs[0]].append((tensor.op, total))
            elif tensor.inputs:
                for operand, gradient in zip(tensor.inputs, pull_back(tensor.op, tensor, total), strict=True):
                    if gradient is not None and operand in relevant:
                        terms[operand].append(_unbroadcast(gradient, operand))
    return found


def _unbroadcast(gradient: Tensor, operand: Tensor) -> Tensor:
    if gradient.shape == operand.shape:
        return gradient
    axes = [axis for axis, length in enumerate(operand.shape) if length == 1] if operand.ndim else None
    return gradient.sum(axes).reshape(operand.shape)


def _join_slices(whole: Tensor, slices: list[tuple[ops.Narrow, Tensor]]) -> list[Tensor]:
    """Turn the gradients of slices into gradients of the whole, by joining those that do not overlap."""
    joined, left = [], sorted(slices, key=lambda item: item[0].start)
    while left:
        axis, end, parts, overlapping = left[0][0].axis, 0, [], []
        for op, gradient in left:
            if op.axis == axis and op.start >= end:
                parts.append(fn.pad(gradient, axis, op.start - end, 0))
                end = op.start + gradient.shape[axis]
            else:
                overlapping.append((op, gradient))
        joined.append(fn.pad(fn.concat(parts, axis), axis, 0, whole.shape[axis] - end))
        left = overlapping
    return joined


@singledispatch
def pull_back(op: ops.Op, y: Tensor, dy: Tensor) -> Gradients:
    """The gradients of the inputs of `y`, given its own."""
    raise NotImplementedError(f"{op} has no gradient")


def _route(condition: Tensor, dy: Tensor) -> list[Tensor]:
    return [fn.where(condition, dy, 0), fn.where(condition, 0, dy)]


_ELEMENTWISE: dict[str, Callable[..., Gradients]] = {
    "copy": lambda y, dy, x: [dy],
    "abs": lambda y, dy, x: [dy * ((x > 0) - (x < 0))],
    "sqrt": lambda y, dy, x: [dy * 0.5 / y],
    "exp": lambda y, dy, x: [dy * y],
    "log": lambda y, dy, x: [dy / x],
    "add": lambda y, dy, a, b: [dy, dy],
    "sub": lambda y, dy, a, b: [dy, -dy],
    "mul": lambda y, dy, a, b: [dy * b, dy * a],
    "div": lambda y, dy, a, b: [dy / b, -(dy * y) / b],
    "max": lambda y, dy, a, b: _route(a > b, dy),
    "min": lambda y, dy, a, b: _route(a < b, dy),
    "where": lambda y, dy, condition, a, b: [None, *_route(condition, dy)],
    **dict.fromkeys(["floor", "gt", "ge", "eq"], lambda y, dy, *operands: [None] * len(operands)),
}


@pull_back.register
def _(op: ops.Elementwise, y: Tensor, dy: Tensor) -> Gradients:
    return _ELEMENTWISE[op.function](y, dy, *y.inputs)


@pull_back.register
def _(op: ops.Alias, y: Tensor, dy: Tensor) -> Gradients:
    return op.rule(dy)


@pull_back.register
def _(op: ops.Reduce, y: Tensor, dy: Tensor) -> Gradients:
    (x,) = y.inputs
    if op.how == "sum":
        return [dy.broadcast(x.shape)]
    is_largest = x.equals(y)
    return [is_largest * (dy / _unbroadcast(is_largest, y))]


@pull_back.register
def _(op: ops.Reshape, y: Tensor, dy: Tensor) -> Gradients:
    return [dy.reshape(y.inputs[0].shape)]


@pull_back.register
def _(op: ops.Transpose, y: Tensor, dy: Tensor) -> Gradients:
    return [dy.transpose([op.axes.index(axis) for axis in range(y.ndim)])]


@pull_back.register
def _(op: ops.Concat, y: Tensor, dy: Tensor) -> Gradients:
    parts, start = [], 0
    for part in y.inputs:
        parts.append(dy.narrow(op.axis, start, part.shape[op.axis]))
        start += part.shape[op.axis]
    return parts


@pull_back.register
def _(op: ops.Convolve, y: Tensor, dy: Tensor) -> Gradients:
    x, w = y.inputs
    dw = Tensor(ops.FilterGradient(op.window, op.groups), [x, dy], w.shape)
    return [fn.convolve_transposed(dy, w, op.window, op.groups, x.shape[2:]), dw]


@pull_back.register
def _(op: ops.ConvolveTransposed, x: Tensor, dx: Tensor) -> Gradients:
    y, w = x.inputs
    dw = Tensor(ops.FilterGradient(op.window, op.groups), [dx, y], w.shape)
    return [fn.convolve(dx, w, op.window, op.groups, y.shape[2:]), dw]


@pull_back.register
def _(op: ops.MaxPool, y: Tensor, dy: Tensor) -> Gradients:
    (x,) = y.inputs
    return [Tensor(ops.MaxPoolGradient(op.window), [x, dy], x.shape)]
