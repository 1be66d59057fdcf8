"""Sums and products of blobs, with broadcasting, and reductions."""

from functools import reduce
from operator import add, mul
from typing import Any

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.fillers import weight
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import aligned, axis_of, listed, require, same_rank


@register()
class Eltwise(GraphLayer):
    """The sum, product or maximum of bottoms of one shape, trailing axes of length 1 aside.

    A sum may have one `coeff` for each bottom.
    """

    bottoms = (2, None)
    options = ("eltwise_param",)

    def forward(self, net: Context, *bottoms: Tensor) -> Tensor:
        options, parts = self.spec.eltwise_param, same_rank(bottoms)
        require(len({part.shape for part in parts}) == 1, f"the bottoms must have one shape, not {listed(bottoms)}.")
        factors = options.coeff or [1] * len(parts)
        require(len(factors) == len(parts), f"it has {len(factors)} coeff for {len(parts)} bottoms. Give one for each.")
        if options.operation == options.SUM:
            return reduce(add, map(mul, parts, factors))
        if options.operation == options.PROD:
            require(not options.coeff, "coeff is for SUM, not for PROD. Remove it.")
            return reduce(mul, parts)
        # Caffe gives a tie between the first two bottoms to the second, and any later tie to the earlier bottom.
        return reduce(lambda best, part: fn.maximum(part, best), parts[2:], fn.maximum(parts[0], parts[1]))


@register()
class Scale(GraphLayer):
    """Multiplies by a blob that spans `num_axes` axes from `axis` (-1: all the rest), and may add a bias like it.

    A second bottom takes the place of the learnt scale. Blobs: scale (1 unless `filler` is set), bias.
    """

    bottoms = (1, 2)
    options = ("scale_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options = self.spec.scale_param
        shape = _operand_shape(options, *bottoms)
        scale = [weight(shape, options, "filler", 1)] if len(bottoms) == 1 else []
        return scale + ([weight(shape, options, "bias_filler")] if options.bias_term else [])

    def forward(self, net: Context, x: Tensor, *given: Tensor) -> Tensor:
        scale, *bias = (_lined_up(operand, x, self.spec.scale_param) for operand in (*given, *net.weights))
        return x * scale + bias[0] if bias else x * scale


@register()
class Bias(GraphLayer):
    """Adds a blob that spans `num_axes` axes from `axis` (-1: all the rest): a learnt one, or the second bottom."""

    bottoms = (1, 2)
    options = ("bias_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        shape = _operand_shape(self.spec.bias_param, *bottoms)
        return [weight(shape, self.spec.bias_param, "filler")] if len(bottoms) == 1 else []

    def forward(self, net: Context, x: Tensor, *given: Tensor) -> Tensor:
        return x + _lined_up((given or net.weights)[0], x, self.spec.bias_param)


@register()
class Axpy(GraphLayer):
    """SENet's a * x + y. The bottoms are a (one value for each channel of each sample), x and y."""

    bottoms = (3, 3)

    def forward(self, net: Context, *bottoms: Tensor) -> Tensor:
        a, x, y = same_rank(bottoms)
        require(
            x.shape == y.shape and a.shape == x.shape[:2] + (1,) * (x.ndim - 2),
            f"the bottoms must be (N, C, 1, 1) and twice (N, C, H, W), not {listed(bottoms)}.",
        )
        return x * a + y


@register()
class Reduction(GraphLayer):
    """`coeff` times the sum, absolute sum, sum of squares or mean over all the axes from `axis` on."""

    options = ("reduction_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options = self.spec.reduction_param
        axes = range(axis_of(x.shape, options.axis), x.ndim)
        terms = {options.ASUM: fn.absolute(x), options.SUMSQ: x * x}.get(options.operation, x)
        total = terms.mean(axes) if options.operation == options.MEAN else terms.sum(axes)
        return total.reshape(x.shape[: axes.start]) * options.coeff


def _operand_shape(options: Any, x: Shape, given: Shape | None = None) -> Shape:
    if given == () or (given is None and options.num_axes == 0):
        return ()
    rest = x[axis_of(x, options.axis) :]
    if given is not None:
        require(
            given == rest[: len(given)],
            f"the second bottom {given} must match the first, {x}, from axis {options.axis} on. Check axis.",
        )
        return given
    require(
        -1 <= options.num_axes <= len(rest),
        f"num_axes is {options.num_axes}, but the bottom {x} has {len(rest)} axes from axis {options.axis} on.",
    )
    return rest if options.num_axes == -1 else rest[: options.num_axes]


def _lined_up(operand: Tensor, x: Tensor, options: Any) -> Tensor:
    return aligned(operand, x.ndim, axis_of(x.shape, options.axis)) if operand.ndim else operand
