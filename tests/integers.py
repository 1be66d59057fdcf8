"""Integer inference as its paper gives it, in plain NumPy: the reference for the integer operations."""

import math

import numpy as np

from pycaffe_lite.graph import integers as ops


def multiply(value, ratio):
    """round(value * ratio) with gemmlowp's two roundings, in Python's unbounded integers."""
    fraction, exponent = math.frexp(abs(ratio))
    multiplier = math.floor(fraction * 2**31 + 0.5)
    if multiplier == 2**31:
        multiplier, exponent = multiplier // 2, exponent + 1
    value = np.asarray(value).astype(np.int64).astype(object) << max(exponent, 0)
    high, shift = (value * int(math.copysign(multiplier, ratio)) + 2**30) >> 31, max(-exponent, 0)
    return np.where(high < 0, -1, 1) * ((abs(high) + (1 << shift >> 1)) >> shift)


def by_channel(value, ratios):
    return np.stack([multiply(value[:, k], ratio) for k, ratio in enumerate(ratios)], 1)


def finish(op, steps):
    return np.clip(steps + op.grid.zero, op.low, op.high).astype(np.int64)


def add(op, *operands):
    twice = 2 * max(grid.scale for grid in op.sources)
    terms = [
        multiply((q - grid.zero) * 2**20, grid.scale / twice) for q, grid in zip(operands, op.sources, strict=True)
    ]
    return finish(op, multiply(sum(terms), twice / (2**20 * op.grid.scale)))


def compute(op, shape, operands, convolve, max_pool):
    """`convolve` and `max_pool` are the float64 reference's, which is exact for these whole numbers."""
    x = operands[0]
    match op:
        case ops.Dequantise(source):
            return (x - source.zero).astype(np.float32) * np.float32(source.scale)
        case ops.Quantise(grid):
            steps = (x.astype(np.float32) / np.float32(grid.scale)).astype(np.float64)
            return finish(op, np.sign(steps) * np.floor(abs(steps) + 0.5))
        case ops.IntegerAdd():
            return add(op, *operands)
        case ops.IntegerMaxPool():
            return finish(op, max_pool(op.window, x - op.grid.zero, shape)[0])
        case ops.IntegerConcat():
            return np.concatenate([q[:, channels] for q, channels in zip(operands, op.ranges, strict=True)], 1)
        case ops.IntegerAverage():
            ones = np.ones((shape[1], 1, *op.window.kernel))
            sums = convolve(op.window, shape[1], x - op.source.zero, ones, shape)
            padded = np.pad(np.ones(x.shape[2:]), [(pad, pad) for pad in op.window.pad])
            for at in np.ndindex(*shape[2:]):
                box = [slice(i * s, i * s + k) for i, s, k in zip(at, op.window.stride, op.window.kernel, strict=True)]
                divisor = max(padded[*box].size, 1)
                sums[..., *at] = multiply(sums[..., *at], op.source.scale / (divisor * op.grid.scale))
            return finish(op, sums)
    _, w, bias, scales, *rest = operands
    size = shape[2:] or (1,) * (x.ndim - 2)
    sums = convolve(op.window, op.groups, x - op.source.zero, w, (len(x), len(w), *size))
    sums = (sums.T + bias[:, None]).T
    ratios = op.source.scale * scales / op.grid.scale
    steps = by_channel(sums, ratios)
    if op.leaks:
        steps = np.where(sums < 0, by_channel(sums, ratios * rest[0]), steps)
    q = np.max(np.split(finish(op, steps), op.parts, 1), 0).reshape(shape)
    return add(op.addition, q, rest[-1]) if op.addition else q
