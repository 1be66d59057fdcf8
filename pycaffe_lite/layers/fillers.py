"""The first values of a layer's blobs."""

from collections.abc import Callable
from functools import partial
from math import ceil, isfinite, prod, sqrt
from typing import Any, TypeAlias

import numpy as np

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Filler, Weight
from pycaffe_lite.layers.shapes import checked_shape, require
from pycaffe_lite.proto import caffe_pb2

Options: TypeAlias = caffe_pb2.FillerParameter


def constant(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Every value is `value`."""
    return np.full(shape, options.value, np.float32)


def uniform(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Uniform from `min` to `max`."""
    return _between(options.min, options.max, shape, rng)


def gaussian(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Normal, with `mean` and `std`. With `sparse`, each input keeps that many non-zero weights on average."""
    values = rng.standard_normal(shape, np.float32)
    values *= options.std
    values += options.mean
    if options.sparse >= 0:
        values *= rng.random(shape, np.float32) * shape[0] < options.sparse
    return values


def positive_unitball(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Positive values that sum to 1 for each output."""
    values = 1 - rng.random(shape, np.float32)
    return np.asarray(values / values.sum(tuple(range(1, len(shape))), keepdims=True))


def xavier(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Uniform within sqrt(3 / n) of zero, where `variance_norm` makes n the fan in, the fan out or their mean."""
    bound = sqrt(3 / _fan(options, shape))
    return _between(-bound, bound, shape, rng)


def msra(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Normal, with a variance of 2 / ((1 + `negative_slope`^2) n), and n as for xavier."""
    return gaussian(Options(std=sqrt(2 / (1 + options.negative_slope**2) / _fan(options, shape))), shape, rng)


def bilinear(options: Options, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    """Square filters with which a Deconvolution enlarges by f, given `kernel_size` 2f - f % 2 and `stride` f."""
    factor = ceil(shape[-1] / 2)
    centre = (2 * factor - 1 - factor % 2) / 2
    tent = 1 - np.abs(np.arange(shape[-1]) - centre) / factor
    return np.broadcast_to(np.outer(tent, tent), shape).astype(np.float32)


FILLERS: dict[str, Callable[[Options, Shape, np.random.Generator], np.ndarray]] = {
    fill.__name__: fill for fill in (constant, uniform, gaussian, positive_unitball, xavier, msra, bilinear)
}


def filler(options: Options, shape: Shape) -> Filler:
    """The filler that `options` describe, checked for a blob of `shape`."""
    kind = options.type
    if kind not in FILLERS:
        advice = did_you_mean(kind, FILLERS) or f" The types are {', '.join(FILLERS)}."
        raise CaffeError(f"the filler type '{kind}' is unknown.{advice}")
    for field, value in options.ListFields():
        require(not isinstance(value, float) or isfinite(value), f"the filler's {field.name} is {value}.")
    if options.sparse != -1:
        require(kind == "gaussian", f"sparse is for the gaussian filler, not for '{kind}'.")
        require(shape and options.sparse >= 0, f"sparse is {options.sparse}, which a blob {shape} cannot have.")
    if kind == "gaussian":
        require(options.std >= 0, f"the filler's std is {options.std:g}; it cannot be negative.")
    if kind == "uniform":
        require(options.min <= options.max, f"the filler's min, {options.min:g}, is above its max, {options.max:g}.")
    if kind == "bilinear":
        require(len(shape) == 4 and shape[2] == shape[3], f"the bilinear filler needs square filters, not {shape}.")
    return partial(FILLERS[kind], options)


def weight(shape: Shape, options: Any, field: str, default: float = 0) -> Weight:
    """A learnable blob, filled as `options.<field>` says, or with `default` if that is unset."""
    chosen = getattr(options, field) if options.HasField(field) else Options(value=default)
    return Weight(checked_shape(shape), filler(chosen, shape))


def weight_and_bias(shape: Shape, outputs: int, options: Any) -> list[Weight]:
    """The blobs of a layer with `weight_filler`, `bias_term` and `bias_filler`."""
    bias = [weight((outputs,), options, "bias_filler")] if options.bias_term else []
    return [weight(shape, options, "weight_filler"), *bias]


def zeros(shape: Shape, learnable: bool) -> Weight:
    return Weight(checked_shape(shape), filler(Options(), shape), learnable)


def _between(low: float, high: float, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    values = rng.random(shape, np.float32)
    values *= high - low
    values += low
    return values


def _fan(options: Options, shape: Shape) -> float:
    fan_in, fan_out = prod(shape[1:]), prod(shape[:1] + shape[2:])
    fans = {Options.FAN_IN: fan_in, Options.FAN_OUT: fan_out, Options.AVERAGE: (fan_in + fan_out) / 2}
    return max(fans[options.variance_norm], 1)
