"""Layers that change the size of images."""

from collections.abc import Sequence
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import BaseLayer, Blobs, Context, GraphLayer, HostLayer
from pycaffe_lite.layers.indexing import as_indices, clear_diffs
from pycaffe_lite.layers.maths import along
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import checked_shape, image_size, per_side, positive, require
from pycaffe_lite.proto import caffe_pb2


@register()
class Interp(GraphLayer):
    """The bilinear resizing of PSPNet and DeepLab, which keeps the corner pixels in place.

    A side n becomes (n - 1) / `shrink_factor` + 1, then (n - 1) * `zoom_factor` + 1. With neither, the size is `height`
    and `width`, or that of a second bottom. A negative `pad_beg` or `pad_end` crops first.
    """

    bottoms = (1, 2)
    options = ("interp_param",)

    def forward(self, net: Context, x: Tensor, like: Tensor | None = None) -> Tensor:
        options = self.spec.interp_param
        cropped = tuple(length + options.pad_beg + options.pad_end for length in image_size(x.shape))
        require(
            max(options.pad_beg, options.pad_end) <= 0 < min(cropped),
            f"pad_beg and pad_end are {options.pad_beg} and {options.pad_end}; they can only crop part of {x.shape}.",
        )
        if options.HasField("zoom_factor") or options.HasField("shrink_factor"):
            zoom, shrink = positive(options, "zoom_factor"), positive(options, "shrink_factor")
            size = tuple((length - 1) // shrink * zoom + 1 for length in cropped)
        elif like is None or options.HasField("height"):
            size = positive(options, "height"), positive(options, "width")
        else:
            size = image_size(like.shape)
        for axis, old, new in zip((2, 3), cropped, size, strict=True):
            x = x.narrow(axis, -options.pad_beg, old)
            if new != old:
                x = along(x, axis, partial(fn.inner_product, w=fn.table(_bilinear_shares(old, new))))
        return x


@register()
class Upsample(GraphLayer):
    """Enlarges by `scale`, less 1 with `pad_out_h` or `pad_out_w`, or to `upsample_h` by `upsample_w`.

    With one bottom it repeats each pixel, as in YOLO. With the mask of a Pooling layer as a second bottom it puts each
    value back in its place, among zeros, as in SegNet.
    """

    bottoms = (1, 2)
    options = ("upsample_param",)

    @classmethod
    def variant(cls, spec: caffe_pb2.LayerParameter) -> type[BaseLayer]:
        return Unpooling if len(spec.bottom) == 2 else cls

    def forward(self, net: Context, x: Tensor) -> Tensor:
        size = _enlarged(self.spec.upsample_param, x.shape)
        scale = tuple(ceil(new / old) for new, old in zip(size, x.shape[2:], strict=True))
        require(
            all(ceil(new / step) == old for new, step, old in zip(size, scale, x.shape[2:], strict=True)),
            f"repeating the pixels of {x.shape} cannot give the size {size}. Use Interp.",
        )
        ones = fn.full((x.shape[1], 1, *scale), 1)
        return fn.convolve_transposed(x, ones, Window(scale, scale, (0, 0), (1, 1)), x.shape[1], size)


class Unpooling(HostLayer):
    """Upsample with a mask."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, mask = (tuple(blob.shape) for blob in bottom)
        require(shape == mask, f"the mask, {mask}, must have the shape of the first bottom, {shape}.")
        top[0].reshape(*shape[:2], *_enlarged(self.spec.upsample_param, shape))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = 0
        top[0].data.put(self._places(bottom, top), bottom[0].data)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)
        if propagate_down[0]:
            bottom[0].diff[...] = top[0].diff.take(self._places(bottom, top))

    def _places(self, bottom: Blobs, top: Blobs) -> np.ndarray:
        num, channels, *size = top[0].shape
        starts = np.arange(num * channels).reshape(num, channels, 1, 1) * prod(size)
        return starts + as_indices(bottom[1].data, prod(size))


def _enlarged(options: Any, shape: Shape) -> Shape:
    height, width = image_size(shape)
    if options.HasField("upsample_h") or options.HasField("upsample_w"):
        size = options.upsample_h, options.upsample_w
    else:
        down, across = per_side(options, "scale", "scale")
        size = height * down - options.pad_out_h, width * across - options.pad_out_w
    require(min(size) > 0, f"the result would have the size {size}. Set scale, or both a height and a width.")
    return checked_shape(size)


def _bilinear_shares(old: int, new: int) -> np.ndarray:
    """(new, old): how much of each old pixel is in each new one."""
    require_room(24 * prod(checked_shape((new, old))))
    return np.maximum(1 - np.abs(np.linspace(0, old - 1, new)[:, None] - np.arange(old)), 0)
