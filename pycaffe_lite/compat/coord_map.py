"""`caffe.coord_map`: how the pixels of one top of a NetSpec line up with those of another, as FCNs need to crop."""

from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.activations import POINTWISE
from pycaffe_lite.layers.net_spec import Function, Top, layer_function

Map = tuple[int | None, Any, Any]  # (the channel axis, a, b): the coordinate x becomes a * x + b.

_IDENTITY: Map = (None, 1, 0)
_UNMOVED = {*POINTWISE, "BN", "BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "PReLU", "Scale", "Split"}


class UndefinedMapException(CaffeError):
    """A layer's top has no pixels that stand for those of its bottom."""


class AxisMismatchException(CaffeError):
    """Two layers disagree on which axes are spatial."""


def coord_map(fn: Function) -> Map:
    """From the layer's bottom to its top."""
    kind, layer = fn.type_name, fn.options()
    if kind in _UNMOVED or (kind == "Concat" and layer.concat_param.axis == 1):
        return _IDENTITY
    if kind == "Crop":
        return layer.crop_param.axis - 1, 1, -np.array(layer.crop_param.offset or [0])
    if kind not in ("Convolution", "Deconvolution", "Im2col", "Pooling"):
        raise UndefinedMapException(f"A {kind} layer has no map of coordinates.")
    options = layer.pooling_param if kind == "Pooling" else layer.convolution_param
    if any(field.name.endswith(("_h", "_w")) for field, _ in options.ListFields()):
        raise CaffeError("coord_map needs kernel_size, stride and pad, not their _h and _w forms.")
    defaults = {"kernel_size": 1, "stride": 1, "pad": 0, "dilation": 1}
    kernel, stride, pad, dilation = (np.array(getattr(options, n, 0) or d, ndmin=1) for n, d in defaults.items())
    forward = (getattr(options, "axis", 1), 1 / stride, (pad - dilation * (kernel - 1) / 2) / stride)
    return inverse(forward) if kind == "Deconvolution" else forward


def compose(base_map: Map, next_map: Map) -> Map:
    """`next_map`, and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"The layers have their channels on different axes: {axes}.")
    return next(iter(axes), None), base_map[1] * next_map[1], base_map[1] * next_map[2] + base_map[2]


def inverse(coord_map: Map) -> Map:
    axis, a, b = coord_map
    return axis, 1 / a, -b / a


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """From the coordinates of one top to those of another, by way of a top that both come from."""
    ours, theirs = _maps_to(top_from), _maps_to(top_to)
    common = next((top for top in theirs if top in ours), None)
    if common is None:
        raise UndefinedMapException("The two tops come from no common top through layers that keep their pixels.")
    return compose(theirs[common], inverse(ours[common]))


def crop(top_from: Top, top_to: Top) -> Top:
    """A Crop layer that cuts `top_from` to the pixels of `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(shift)
    if not np.allclose(scale, 1):
        raise CaffeError(f"Cannot crop between tops whose scales differ by {scale}. Resize one first.")
    if not np.allclose(offsets, np.rint(offsets).clip(0)):
        raise CaffeError(f"The crop would start at {offsets}, which must be whole and not negative. Change the pads.")
    options = {"axis": 1 + (1 if axis is None else axis), "offset": np.rint(offsets)}
    return layer_function("Crop")(top_from, top_to, crop_param=options)


def _maps_to(end: Top) -> dict[Top, Map]:
    """The map to `end` from each top behind it, nearest first."""
    maps, queue = {end: _IDENTITY}, [end]
    for top in queue:
        try:
            through = compose(maps[top], coord_map(top.fn))
        except UndefinedMapException:
            continue
        for bottom in top.fn.inputs[: 1 if top.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = through
                queue.append(bottom)
    return maps
