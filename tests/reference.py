"""A plain float64 NumPy interpreter of the graph: the one deliberate second implementation."""

import numpy as np

from pycaffe_lite.graph import ops
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.integers import Dequantise, Integral
from tests import integers

FUNCTIONS = {
    "copy": np.copy,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "floor": np.floor,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": lambda a, b: np.where(b > a, b, a),
    "min": lambda a, b: np.where(b < a, b, a),
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "where": np.where,
}


def evaluate(tensors, values):
    """The arrays of `tensors`, given those of every Source and Uniform. An Assign gives its new values, stacked."""

    def needs(tensor):
        return [] if tensor in values else [tensor.op.of] if isinstance(tensor.op, ops.Alias) else tensor.inputs

    known = {}
    with np.errstate(all="ignore"):
        for tensor in ancestors(tensors, needs):
            operands = [known[operand] for operand in needs(tensor)]
            array = values[tensor] if tensor in values else compute(tensor.op, tensor.shape, *operands)
            known[tensor] = np.asarray(array, np.float64)
            assert isinstance(tensor.op, ops.Assign) or known[tensor].shape == tensor.shape, tensor
    return [known[tensor] for tensor in tensors]


def compute(op, shape, *operands):
    match op, operands:
        case ops.Scalar(), ():
            return op.value
        case ops.Table(), ():
            return op.values
        case ops.Alias(), (x,):
            return x
        case ops.Elementwise(), _:
            return np.broadcast_to(FUNCTIONS[op.function](*operands), shape)
        case ops.Reduce(), (x,):
            axes = tuple(axis for axis, length in enumerate(shape) if length == 1)
            return x.sum(axes, keepdims=True) if op.how == "sum" else x.max(axes, keepdims=True, initial=-np.inf)
        case ops.Reshape(), (x,):
            return x.reshape(shape)
        case ops.Transpose(), (x,):
            return x.transpose(op.axes)
        case ops.Narrow(), (x,):
            return x.take(np.arange(op.start, op.start + shape[op.axis]), op.axis)
        case ops.Concat(), _:
            return np.concatenate(operands, op.axis)
        case ops.Assign(), _:
            return np.stack(operands)
        case ops.Convolve(), (x, w):
            return accumulate(op, "y", x=x, w=w, y=np.zeros(shape))
        case ops.ConvolveTransposed(), (y, w):
            return accumulate(op, "x", x=np.zeros(shape), w=w, y=y)
        case ops.FilterGradient(), (x, y):
            return accumulate(op, "w", x=x, w=np.zeros(shape), y=y)
        case ops.MaxPool(), (x,):
            return max_pool(op.window, x, shape)[0]
        case ops.MaxPoolGradient(), (x, dy):
            dx, winners = np.zeros(shape), max_pool(op.window, x, dy.shape)[1]
            for number, (_, read, written) in enumerate(taps(op.window, shape, dy.shape)):
                dx[read] += np.where(winners[written] == number, dy[written], 0)
            return dx
        case Dequantise() | Integral(), _:
            return integers.compute(op, shape, operands, convolve, max_pool)
    raise KeyError(f"{op} needs a value")


def taps(window, x_shape, y_shape):
    """For each tap in C order: its index, the pixels of x that it reads, and the pixels of y that they go to."""
    for tap in np.ndindex(*window.kernel):
        inputs, outputs = [], []
        for axis, offset in enumerate(tap):
            at = np.arange(y_shape[2 + axis]) * window.stride[axis] - window.pad[axis] + offset * window.dilation[axis]
            inside = (at >= 0) & (at < x_shape[2 + axis])
            inputs.append(at[inside])
            outputs.append(np.flatnonzero(inside))
        yield tap, (..., *np.ix_(*inputs)), (..., *np.ix_(*outputs))


def accumulate(op, result, x, w, y):
    """One of a convolution's three products, added to the array named `result`."""
    groups = list(zip(np.split(x, op.groups, 1), np.split(w, op.groups), np.split(y, op.groups, 1), strict=True))
    for tap, read, written in taps(op.window, x.shape, y.shape):
        for xs, ws, ys in groups:
            pixels = [0, *range(2, x.ndim)]
            if result == "y":
                ys[written] += np.einsum("nc...,kc->nk...", xs[read], ws[..., *tap], optimize=True)
            elif result == "x":
                xs[read] += np.einsum("nk...,kc->nc...", ys[written], ws[..., *tap], optimize=True)
            else:
                ws[..., *tap] += np.tensordot(ys[written], xs[read], (pixels, pixels))
    return {"x": x, "w": w, "y": y}[result]


def convolve(window, groups, x, w, shape):
    return accumulate(ops.Convolve(window, groups), "y", x=x, w=w, y=np.zeros(shape))


def max_pool(window, x, shape):
    """The maximum of each window, and the number of the first tap that holds it."""
    y, winners = np.zeros(shape), np.full(shape, -1)
    for number, (_, read, written) in enumerate(taps(window, x.shape, shape)):
        wins = (winners[written] < 0) | (x[read] > y[written])
        y[written] = np.where(wins, x[read], y[written])
        winners[written] = np.where(wins, number, winners[written])
    return y, winners
