"""Convolutions and inner products."""

from math import prod
from typing import Any, ClassVar

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.fillers import weight_and_bias
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import (
    aligned,
    axis_of,
    checked_shape,
    height_and_width,
    listed,
    positive,
    require,
    rows,
)


@register()
class Convolution(GraphLayer):
    """Slides `num_output` filters over the axes after `axis`, however many there are.

    `kernel_size`, `stride`, `pad` and `dilation` are given once, or once for each of those axes. Several bottoms of
    one shape share the filters, and each has its own top. Blobs: filters (num_output, channels / group, ...), bias.
    """

    bottoms: ClassVar[tuple[int, int | None]] = (1, None)
    tops: ClassVar[tuple[int, int | None]] = (1, None)
    options: ClassVar[tuple[str, ...]] = ("convolution_param",)

    def groups(self, channels: int) -> int:
        return positive(self.spec.convolution_param, "group")

    def outputs(self, channels: int) -> int:
        return positive(self.spec.convolution_param, "num_output")

    def filter_shape(self, channels: int) -> Shape:
        """The first two axes of the filters."""
        return self.outputs(channels), channels // self.groups(channels)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        (_, channels, *size), options = batched(bottoms[0], self.spec.convolution_param), self.spec.convolution_param
        outputs, groups = self.outputs(channels), self.groups(channels)
        require(
            channels % groups == 0 == outputs % groups,
            f"group is {groups}, which must divide both the bottom's {channels} channels and num_output, {outputs}.",
        )
        return weight_and_bias((*self.filter_shape(channels), *window_of(options, len(size)).kernel), outputs, options)

    def forward(self, net: Context, *bottoms: Tensor) -> list[Tensor]:
        options, shape = self.spec.convolution_param, bottoms[0].shape
        require(len(bottoms) == len(self.spec.top), f"it has {len(bottoms)} bottom(s), and needs a top for each.")
        require(all(x.shape == shape for x in bottoms), f"the bottoms must have one shape, not {listed(bottoms)}.")
        tops = []
        for bottom in bottoms:
            x = bottom.reshape(batched(shape, options))
            y = self.product(net, x, net.weights[0], window_of(options, x.ndim - 2), self.groups(x.shape[1]))
            if options.bias_term:
                y = y + aligned(net.weights[1], y.ndim)
            tops.append(y.reshape(shape[: options.axis] + y.shape[1:]))
        return tops

    def product(self, net: Context, x: Tensor, filters: Tensor, window: Window, groups: int) -> Tensor:
        """The result before the bias, for x (N, C, ...). A subclass may change the operands on their way in."""
        return fn.convolve(x, filters, window, groups, output_size(window, x.shape[2:]))


@register("DepthwiseConvolution")
class ConvolutionDepthwise(Convolution):
    """A Convolution whose `group` and `num_output` default to the number of channels."""

    def groups(self, channels: int) -> int:
        return super().groups(channels) if self.spec.convolution_param.HasField("group") else channels

    def outputs(self, channels: int) -> int:
        return self.spec.convolution_param.num_output or channels


@register()
class Deconvolution(Convolution):
    """The transpose of a Convolution with the same options: `stride` enlarges, and `pad` trims the result.

    Blobs: filters (channels, num_output / group, ...), bias.
    """

    def filter_shape(self, channels: int) -> Shape:
        return channels, self.outputs(channels) // self.groups(channels)

    def product(self, net: Context, x: Tensor, filters: Tensor, window: Window, groups: int) -> Tensor:
        size = window.input_size(x.shape[2:])
        require(min(size, default=1) > 0, f"pad {window.pad} leaves a result of size {size}. Use a smaller pad.")
        return fn.convolve_transposed(x, filters, window, groups)


@register()
class Im2col(GraphLayer):
    """Lays each window of a Convolution out along the channels, channel by channel."""

    options = ("convolution_param",)

    def forward(self, net: Context, bottom: Tensor) -> Tensor:
        options = self.spec.convolution_param
        x = bottom.reshape(batched(bottom.shape, options))
        window = window_of(options, x.ndim - 2)
        y = unfold(x, window, output_size(window, x.shape[2:]))
        return y.reshape(bottom.shape[: options.axis] + y.shape[1:])


@register()
class InnerProduct(GraphLayer):
    """Flattens the axes from `axis` on, and multiplies by a matrix.

    Blobs: weights (num_output, inputs), or (inputs, num_output) with `transpose`; bias.
    """

    options: ClassVar[tuple[str, ...]] = ("inner_product_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        (shape,), options = bottoms, self.spec.inner_product_param
        outputs, inputs = positive(options, "num_output"), prod(shape[axis_of(shape, options.axis) :])
        require(inputs, f"the bottom {shape} is empty.")
        return weight_and_bias((inputs, outputs) if options.transpose else (outputs, inputs), outputs, options)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, matrix = self.spec.inner_product_param, net.weights[0]
        y = self.product(net, rows(x, options.axis), matrix.transpose((1, 0)) if options.transpose else matrix)
        if options.bias_term:
            y = y + net.weights[1]
        return y.reshape((*x.shape[: options.axis], options.num_output))

    def product(self, net: Context, x: Tensor, matrix: Tensor) -> Tensor:
        """The result before the bias, for x (N, C) and a matrix (K, C). A subclass may change the operands."""
        return fn.inner_product(x, matrix)


def batched(shape: Shape, options: Any) -> Shape:
    """`shape` with the axes before the channels merged into one."""
    axis = axis_of(shape, options.axis)
    require(all(shape[axis:]), f"the bottom {shape} is empty.")
    return (prod(shape[:axis]), *shape[axis:])


def window_of(options: Any, ndim: int) -> Window:
    """The window that a `convolution_param` describes over `ndim` spatial axes."""

    def per_axis(name: str, default: int, prefix: str = "") -> Shape:
        values = tuple((prefix and height_and_width(options, prefix, name)) or getattr(options, name)) or (default,)
        require(len(values) in (1, ndim), f"{name} has {len(values)} values, but the bottom has {ndim} spatial axes.")
        values = values if len(values) == ndim else values * ndim
        require(name == "pad" or all(values), f"{name} is {values}; set it to 1 or more on every axis.")
        return checked_shape(values)

    kernel, stride = per_axis("kernel_size", 0, "kernel"), per_axis("stride", 1, "stride")
    return Window(kernel, stride, per_axis("pad", 0, "pad"), per_axis("dilation", 1))


def output_size(window: Window, size: Shape) -> Shape:
    """Caffe divides towards zero, so a filter may overhang a small input by less than its stride."""
    reach = Window(window.kernel, (1,) * len(size), window.pad, window.dilation).output_size(size)
    result = tuple(int((length - 1) / stride) + 1 for length, stride in zip(reach, window.stride, strict=True))
    require(
        min(result, default=1) > 0,
        f"the kernel {window.kernel}, with dilation {window.dilation} and pad {window.pad}, is larger than the "
        f"bottom's size {size}. Use a larger input, or more pad.",
    )
    return result


def unfold(x: Tensor, window: Window, size: Shape) -> Tensor:
    """(N, C * taps, *size): what each tap of each window sees, with zeros outside `x`."""
    channels, taps = x.shape[1], prod(window.kernel)
    shape = checked_shape((channels * taps, 1, *window.kernel))
    require_room(8 * prod(shape))
    pickers = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(shape)
    return fn.convolve(x, fn.table(pickers), window, channels, size)
