"""A unit's float weights, with its normalisation folded in, and their rounding."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.calibration import round_away
from pycaffe_lite.compress.quantise.samples import for_inference
from pycaffe_lite.compress.quantise.structure import Unit, leaks
from pycaffe_lite.compress.quantise.widths import Bits
from pycaffe_lite.formats.compact import Coded, Stored, as_array
from pycaffe_lite.graph.integers import LARGEST_BIAS, Grid, largest_weight
from pycaffe_lite.kernels.requantise import GENTLEST_SHIFT
from pycaffe_lite.net.specs import input_layer
from pycaffe_lite.proto import caffe_pb2

_FAR = 2.0**20  # From zero, so that a shift takes no precision from a factor.


class Folded(NamedTuple):
    filters: np.ndarray  # Outputs first.
    bias: np.ndarray
    slopes: np.ndarray | None


def has_channel_scales(unit: Unit) -> bool:
    """An inner product has one scale, unless folding gives each output a size of its own."""
    return unit.type == "IntegerConv" or bool(unit.affine)


def fold(model: Model, unit: Unit) -> Folded:
    filters, *bias = (as_array(blob).astype(np.float64) for blob in model.weights[unit.name])
    if unit.head.layer.spec.inner_product_param.transpose:
        filters = filters.T
    factor, shift = _affine(model, unit, len(filters))
    slopes = None
    if unit.activation and leaks(spec := unit.activation.layer.spec):
        fixed = spec.relu_param.negative_slope or spec.relu6_param.negative_slope
        slopes = np.full(len(filters), fixed or as_array(model.weights[spec.name][0]), np.float32)
    return Folded((filters.T * factor).T, shift + factor * (bias[0] if bias else 0), slopes)


def _affine(model: Model, unit: Unit, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """The layers themselves say what they do, when they are run on two rows."""
    if not unit.affine:
        return np.ones(channels), np.zeros(channels)
    message = caffe_pb2.NetParameter(layer=[input_layer("(rows)", {"x": (2, channels)})])
    for spec in map(for_inference, unit.affine):
        spec.bottom[:] = spec.top[:] = ["x"]
        message.layer.append(spec)
    weights = {node.name: model.weights[node.name] for node in unit.affine if node.name in model.weights}
    net = replace(model, net=message, weights=weights).build()
    near, far = net.forward(x=np.outer([0, _FAR], np.ones(channels)))["x"].astype(np.float64)
    return (far - near) / _FAR, near


def bias_shifts(bias: np.ndarray, bits: int) -> np.ndarray:
    """How many low bits each bias must do without to fit."""
    return np.ceil(np.log2(np.maximum(np.abs(bias, dtype=np.float64) / largest_weight(bits), 1))).astype(np.int64)


def integer_blobs(
    folded: Folded, bits: Bits, source: Grid, result: Grid, per_channel: bool, mean: np.ndarray | None
) -> list[Stored]:
    """Given the `mean` input, the bias makes up for what rounding the filters does to it."""
    filters, largest = folded.filters.reshape(len(folded.filters), -1), largest_weight(bits.weights)
    # A filter that is next to nothing gets a coarser scale, so that its bias fits and its ratio stays gentle.
    finest = 2.0 ** -(GENTLEST_SHIFT + max(bits.weights + source.bits - 16, 0)) * result.scale
    scales = np.maximum(np.abs(folded.bias) * 2 / LARGEST_BIAS, finest) / source.scale
    scales = np.maximum(scales, np.abs(filters).max(1) / largest)
    scales = (scales if per_channel else np.full_like(scales, scales.max())).astype(np.float32)
    whole = np.clip(round_away(filters / scales[:, None]), -largest, largest)
    bias = folded.bias
    if mean is not None:
        lost = (filters - whole * scales[:, None]).reshape(*folded.filters.shape[:2], -1).sum(2)
        by_group = (mean if folded.filters.ndim == 2 else mean.reshape(len(mean), -1).mean(1)).reshape(
            -1, lost.shape[1]
        )
        bias = bias + (lost * by_group.repeat(len(lost) // len(by_group), 0)).sum(1)
    bias = np.clip(bias / (scales.astype(np.float64) * source.scale), -LARGEST_BIAS, LARGEST_BIAS)
    step = 2.0 ** bias_shifts(bias, bits.bias)
    coded = Coded((whole + largest).astype(np.uint16).reshape(folded.filters.shape), bits.weights, largest)
    slopes = [] if folded.slopes is None else [folded.slopes]
    return [coded, (round_away(bias / step) * step).astype(np.float32), scales, *slopes]
