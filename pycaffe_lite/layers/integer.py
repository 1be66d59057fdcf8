"""Layers that compute in integers, and the float layers that imitate them in training.

Their blobs show real values, scale * (q - zero_point), so any other layer can read them or feed them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite, isnan
from typing import Any, ClassVar

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import integers, ops
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.integers import Grid, largest_weight
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers import pooling
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.convolution import Convolution, InnerProduct, output_size, window_of
from pycaffe_lite.layers.fillers import zeros
from pycaffe_lite.layers.maths import FLOAT_MIN
from pycaffe_lite.layers.quantised import (
    Quantised,
    QuantisedConvolution,
    QuantisedInnerProduct,
    QuantisedLayer,
    Quantiser,
)
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import image_size, listed, require, same_rank
from pycaffe_lite.limits import MAX_INTEGER_BITS, MIN_INTEGER_BITS


def checked_bits(bits: int, name: str) -> int:
    require(
        MIN_INTEGER_BITS <= bits <= MAX_INTEGER_BITS,
        f"{name} is {bits}; set it from {MIN_INTEGER_BITS} to {MAX_INTEGER_BITS}.",
    )
    return bits


def grid_of(message: Any) -> Grid:
    grid = Grid(checked_bits(message.bits, "bits"), message.scale, message.zero_point)
    require(grid.scale >= FLOAT_MIN and isfinite(grid.scale), f"scale is {grid.scale:g}; set it to a number above 0.")
    require(
        grid.lowest <= grid.zero <= grid.highest,
        f"zero_point is {grid.zero}, but {grid.bits} bits hold {grid.lowest} to {grid.highest}.",
    )
    return grid


class IntegerLayer(GraphLayer):
    """No gradient passes through it, and its blobs are never learnt."""

    def sources(self) -> list[Grid]:
        grids, count = self.spec.integer_param.input, len(self.spec.bottom)
        require(len(grids) == count, f"integer_param has {len(grids)} input(s) for {count} bottom(s). Give one each.")
        return list(map(grid_of, grids))

    def result(self) -> tuple[Grid, int, int]:
        """The grid of the top, and the lowest and the highest integer that it may take."""
        options = self.spec.integer_param
        require(options.HasField("output"), "integer_param needs an output. Make this layer with the quantize command.")
        require(not isnan(options.min) and options.min <= options.max, "integer_param's min must be at most its max.")
        grid = grid_of(options.output)
        return grid, grid.nearest(options.min), grid.nearest(options.max)


class IntegerProduct(IntegerLayer):
    bottoms: ClassVar[tuple[int, int | None]] = (1, 1)
    tops: ClassVar[tuple[int, int | None]] = (1, 1)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        filters, *_ = super().declare(*bottoms)
        vectors = [filters.shape[:1]] * (2 + self.spec.integer_param.slopes)
        return [zeros(shape, learnable=False) for shape in (filters.shape, *vectors)]

    def convolved(self, net: Context, x: Tensor, w: Tensor, window: ops.Window, groups: int, size: Shape) -> Tensor:
        options, (source,) = self.spec.integer_param, self.sources()
        is_depthwise = groups == x.shape[1] == w.shape[0]
        if groups > 1 and not is_depthwise and (w.shape[1] | w.shape[0] // groups) % integers.CHANNEL_MULTIPLE:
            w, groups = _ungrouped(w, groups), 1
        bits = checked_bits(options.weight_bits, "weight_bits")
        op = integers.IntegerConvolve(*self.result(), source, window, groups, bits, options.slopes)
        shape = (x.shape[0], w.shape[0], *size)
        return integers.dequantise(Tensor(op, [integers.quantise(x, source), w, *net.weights[1:]], shape), op.grid)


def _ungrouped(w: Tensor, groups: int) -> Tensor:
    """The filters of one group that does the same."""
    blocks = w.reshape((groups, w.shape[0] // groups, 1, -1)) * fn.table(np.eye(groups).reshape(groups, 1, groups, 1))
    return blocks.reshape((w.shape[0], w.shape[1] * groups, *w.shape[2:]))


@register()
class IntegerConv(IntegerProduct, Convolution):
    """A Convolution in integers, with its normalisation and its activation folded in. See [quantising](quantising.md).

    Blobs: the whole-number filters and bias, each filter's scale and, with `slopes`, each filter's slope.
    """

    options = ("convolution_param", "integer_param")

    def forward(self, net: Context, *bottoms: Tensor) -> list[Tensor]:
        (x,), options = bottoms, self.spec.convolution_param
        require(options.axis == 1, f"axis is {options.axis}, but integer layers work only on axis 1.")
        window = window_of(options, x.ndim - 2)
        size = output_size(window, x.shape[2:])
        return [self.convolved(net, x, net.weights[0], window, self.groups(x.shape[1]), size)]


@register()
class IntegerInnerProduct(IntegerProduct, InnerProduct):
    """An InnerProduct in integers, with the blobs of an IntegerConv."""

    options = ("inner_product_param", "integer_param")

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, x = self.spec.inner_product_param, resolve(x)
        require(options.axis == 1 and not options.transpose, "an integer layer takes neither axis nor transpose.")
        if isinstance(x.op, ops.Reshape) and (image := operands(x)[0]).ndim > 1 and image.shape[0] == x.shape[0]:
            x = image
        # As a filter that covers the image, it reads the integers where they lie.
        ones = (1,) * (x.ndim - 2)
        window, w = ops.Window(x.shape[2:], ones, (0,) * len(ones), ones), net.weights[0]
        if x.ndim == 1:
            x = x.reshape((-1, 1))
        return self.convolved(net, x, w.reshape((w.shape[0], *x.shape[1:])), window, 1, ())


@register()
class IntegerAdd(IntegerLayer):
    """The sum of two blobs of one shape, in integers."""

    bottoms = (2, 2)
    options = ("eltwise_param", "integer_param")

    def forward(self, net: Context, *bottoms: Tensor) -> Tensor:
        options, parts, sources = self.spec.eltwise_param, same_rank(bottoms), self.sources()
        factors = list(options.coeff or (1, 1))
        require(parts[0].shape == parts[1].shape, f"the bottoms must have one shape, not {listed(bottoms)}.")
        require(parts[0].ndim > 1, f"the bottoms need an axis of channels, which {listed(bottoms)} lack.")
        require(is_plain_sum(options), "it takes only the operation SUM, and either no coeff or two above 0.")
        first, second = (replace(grid, scale=grid.scale * f) for grid, f in zip(sources, factors, strict=True))
        op = integers.IntegerAdd(*self.result(), (first, second))
        return integers.dequantise(integers.add(op, *map(integers.quantise, parts, sources)), op.grid)


def is_plain_sum(options: Any) -> bool:
    is_positive = all(0 < factor < np.inf for factor in options.coeff)
    return options.operation == options.SUM and len(options.coeff) in (0, 2) and is_positive


@register()
class IntegerAverage(IntegerLayer):
    """Pooling by AVE, in integers."""

    options = ("pooling_param", "integer_param")

    def forward(self, net: Context, x: Tensor) -> Tensor:
        (window, size), (source,) = pooling.geometry(self.spec.pooling_param, image_size(x.shape)), self.sources()
        op = integers.IntegerAverage(*self.result(), source, window)
        return integers.dequantise(Tensor(op, [integers.quantise(x, source)], (*x.shape[:2], *size)), op.grid)


@dataclass(frozen=True)
class RoundedWeights(Quantiser):
    """s * round(w / s), where s = max|w| / (2**(bits - 1) - 1). The gradient passes straight through.

    A factor on a filter cancels in w / s. So rounding the filter before its normalisation gives just what rounding the
    folded filter would, and training needs no second convolution for the batch's statistics.
    """

    bits: int
    per_channel: bool

    def forward(self, net: Context, x: Tensor, own: Sequence[Tensor]) -> Quantised:
        size = fn.absolute(x)
        scale = fn.maximum(size.max(range(self.per_channel, x.ndim)) / largest_weight(self.bits), FLOAT_MIN)
        rounded = fn.floor(size / scale + 0.5) * scale
        return Quantised(fn.with_gradient(fn.where(x < 0, -rounded, rounded), [x], lambda dy: [dy]))


@dataclass(frozen=True)
class RoundedValues(Quantiser):
    """The nearest value of a grid. The gradient passes inside its range."""

    grid: Grid

    def forward(self, net: Context, x: Tensor, own: Sequence[Tensor]) -> Quantised:
        grid = self.grid
        low, high = grid.lowest - grid.zero, grid.highest - grid.zero
        steps = fn.floor(x * (1 / grid.scale) + 0.5)
        held = fn.minimum(fn.maximum(steps, low), high)
        return Quantised(fn.with_gradient(held * grid.scale, [x], lambda dy: [fn.where(held.equals(steps), dy, 0)]))


class FakeQuantisedLayer(QuantisedLayer):
    def quantisers(self) -> tuple[Quantiser, Quantiser]:
        options = self.spec.integer_param
        weights = RoundedWeights(checked_bits(options.weight_bits, "weight_bits"), options.per_channel)
        return weights, RoundedValues(grid_of(options.input[0])) if options.input else Quantiser()


@register()
class FakeQuantizedConv(FakeQuantisedLayer, QuantisedConvolution):
    """For training: a Convolution, with its blobs, that rounds its filters and, given an `input` grid, its bottom."""

    options = ("convolution_param", "integer_param")


@register()
class FakeQuantizedInnerProduct(FakeQuantisedLayer, QuantisedInnerProduct):
    """For training: an InnerProduct that rounds as a FakeQuantizedConv does."""

    options = ("inner_product_param", "integer_param")


@register()
class FakeQuantize(GraphLayer):
    """For training: rounds to the `output` grid. The gradient passes inside the grid's range."""

    options = ("integer_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        return RoundedValues(grid_of(self.spec.integer_param.output)).forward(net, x, ()).value
