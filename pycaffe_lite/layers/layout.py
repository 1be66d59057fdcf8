"""Layers that join, cut and rearrange blobs without changing their values."""

from itertools import pairwise
from math import prod

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.base import Context, GraphLayer
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import (
    axis_of,
    checked_shape,
    image_size,
    listed,
    positive,
    require,
    same_rank,
    with_length,
)


@register()
class Concat(GraphLayer):
    """Joins its bottoms along `axis`. They must agree on the other axes, trailing ones of length 1 aside."""

    bottoms = (1, None)
    options = ("concat_param",)

    def forward(self, net: Context, *bottoms: Tensor) -> Tensor:
        parts = same_rank(bottoms)
        axis = axis_of(parts[0].shape, self.spec.concat_param.axis)
        require(
            len({with_length(part.shape, axis, 0) for part in parts}) == 1,
            f"the bottoms may differ only on axis {axis}, but their shapes are {listed(bottoms)}.",
        )
        return fn.concat(parts, axis)


@register()
class Slice(GraphLayer):
    """Cuts its bottom along `axis`, at each `slice_point` or else into equal parts."""

    tops = (1, None)
    options = ("slice_param",)

    def forward(self, net: Context, x: Tensor) -> list[Tensor]:
        points, count = list(self.spec.slice_param.slice_point), len(self.spec.top)
        axis = axis_of(x.shape, self.spec.slice_param.axis)
        length = x.shape[axis]
        if points:
            require(len(points) == count - 1, f"{count} top(s) need {count - 1} slice_point, not {len(points)}.")
            require(
                all(a < b for a, b in pairwise([0, *points, length + 1])),
                f"the slice points {points} must rise from 1 to at most {length}, the length of axis {axis}.",
            )
        else:
            require(length % count == 0, f"axis {axis} of {x.shape} has no {count} equal parts. Set slice_point.")
            points = [length // count * part for part in range(1, count)]
        return [x.narrow(axis, start, end - start) for start, end in pairwise([0, *points, length])]


@register()
class Split(GraphLayer):
    """Copies its bottom to every top. A blob can feed several layers without it."""

    tops = (1, None)

    def forward(self, net: Context, x: Tensor) -> list[Tensor]:
        return [x] * len(self.spec.top)


@register()
class Silence(GraphLayer):
    """Reads its bottoms and does nothing, so that they are not outputs of the net."""

    bottoms, tops = (1, None), (0, 0)

    def forward(self, net: Context, *bottoms: Tensor) -> list[Tensor]:
        return []


@register()
class Flatten(GraphLayer):
    """Merges the axes from `axis` to `end_axis` into one."""

    options = ("flatten_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options = self.spec.flatten_param
        start, end = axis_of(x.shape, options.axis), axis_of(x.shape, options.end_axis, "end_axis") + 1
        require(start <= end, f"end_axis, {options.end_axis}, comes before axis, {options.axis}.")
        return x.reshape((*x.shape[:start], prod(x.shape[start:end]), *x.shape[end:]))


@register()
class Reshape(GraphLayer):
    """Gives `shape` to `num_axes` axes from `axis` (-1: all the rest). A dim of 0 is copied, and one of -1 inferred."""

    options = ("reshape_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options = self.spec.reshape_param
        start = options.axis if options.axis >= 0 else x.ndim + options.axis + 1
        end = x.ndim if options.num_axes == -1 else start + options.num_axes
        require(
            0 <= start <= end <= x.ndim,
            f"axis {options.axis} and num_axes {options.num_axes} are outside the bottom {x.shape}.",
        )
        dims = tuple(options.shape.dim)
        require(dims.count(-1) <= 1 and min(dims, default=0) >= -1, f"the shape {dims} may have one negative dim, -1.")
        require(all(dims[x.ndim - start :]), f"a dim of 0 in {dims} copies an axis that the bottom {x.shape} lacks.")
        shape = (*x.shape[:start], *(dim or x.shape[axis] for axis, dim in enumerate(dims, start)), *x.shape[end:])
        shape = checked_shape([x.size // max(-prod(shape), 1) if length == -1 else length for length in shape])
        require(prod(shape) == x.size, f"the {x.size} values of the bottom {x.shape} do not fill the shape {dims}.")
        return x.reshape(shape)


@register()
class Crop(GraphLayer):
    """Cuts the first bottom to the size of the second on the axes from `axis` on, starting at `offset`.

    There is no offset, one for all those axes, or one for each.
    """

    bottoms = (2, 2)
    options = ("crop_param",)

    def forward(self, net: Context, x: Tensor, like: Tensor) -> Tensor:
        options, shapes = self.spec.crop_param, listed([x, like])
        require(x.ndim == like.ndim, f"the bottoms must have the same number of axes, not {shapes}.")
        axes, offsets = range(axis_of(x.shape, options.axis), x.ndim), list(options.offset) or [0]
        require(len(offsets) in (1, len(axes)), f"it has {len(offsets)} offsets for {len(axes)} cropped axes.")
        for axis, offset in zip(axes, offsets * len(axes), strict=False):
            fits = offset + like.shape[axis] <= x.shape[axis]
            require(fits, f"at offset {offset} on axis {axis}, the second bottom ends outside the first: {shapes}.")
            x = x.narrow(axis, offset, like.shape[axis])
        return x


@register()
class Tile(GraphLayer):
    """Repeats the whole of `axis`, `tiles` times."""

    options = ("tile_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        axis, tiles = axis_of(x.shape, self.spec.tile_param.axis), positive(self.spec.tile_param, "tiles")
        single = x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))
        shape = checked_shape(with_length(x.shape, axis, tiles * x.shape[axis]))
        return single.broadcast(with_length(single.shape, axis, tiles)).reshape(shape)


@register()
class Permute(GraphLayer):
    """Puts the axes in `order`. Those that are not listed follow, as they were."""

    options = ("permute_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        given = list(self.spec.permute_param.order)
        order = given + [axis for axis in range(x.ndim) if axis not in given]
        require(len(order) == x.ndim, f"the order {given} must name axes of the bottom {x.shape}, each at most once.")
        return x.transpose(order)


@register()
class ShuffleChannel(GraphLayer):
    """ShuffleNet's shuffle: deals the channels of `group` equal groups out in turn."""

    options = ("shuffle_channel_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        groups, size = positive(self.spec.shuffle_channel_param, "group"), image_size(x.shape)
        pixels, channels = (x.shape[0], *size), x.shape[1]
        require(channels % groups == 0, f"group is {groups}, which must divide the bottom's {channels} channels.")
        # With the channels last, the one copy is already in the layout that a convolution reads.
        grouped = x.transpose((0, 2, 3, 1)).reshape((*pixels, groups, channels // groups))
        return grouped.transpose((0, 1, 2, 4, 3)).reshape((*pixels, channels)).transpose((0, 3, 1, 2))
