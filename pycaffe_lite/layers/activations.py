"""Layers that change each element by itself, and Softmax."""

from collections.abc import Callable
from math import e, log
from typing import Any, ClassVar

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers import maths
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.fillers import weight
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import aligned, axis_of, require
from pycaffe_lite.proto import caffe_pb2


def _clip(x: Tensor, options: Any) -> Tensor:
    low, high = options.min, options.max
    require(
        options.IsInitialized() and low <= high, f"clip_param needs a min and a max, in order, not {low:g}, {high:g}."
    )
    y = fn.minimum(fn.maximum(x, low), high)
    return fn.with_gradient(y, [x], lambda dy: [fn.where(y.equals(x), dy, 0)])


def _elu(x: Tensor, options: Any) -> Tensor:
    y = fn.where(x > 0, x, (fn.exp(x) - 1) * options.alpha)
    return fn.with_gradient(y, [x], lambda dy: [fn.where(x > 0, dy, dy * (y + options.alpha))])


def _affine(x: Tensor, options: Any) -> Tensor:
    return x * options.scale + options.shift


def _log_base(options: Any) -> float:
    base = e if options.base == -1 else options.base
    require(base > 0 and base != 1, f"base is {base:g}; it must be above 0 and not 1, or -1 for e.")
    return log(base)


def _power(x: Tensor, options: Any) -> Tensor:
    base = _affine(x, options)
    return maths.power(base if options.scale else fn.detach(base), options.power)


# For each type: its options, its formula in words, and as a function of the bottom and the options.
POINTWISE: dict[str, tuple[str, str, Callable[[Tensor, Any], Tensor]]] = {
    "AbsVal": ("", "The absolute value of x.", lambda x, _: fn.absolute(x)),
    "BNLL": ("", "log(1 + exp(x)).", lambda x, _: maths.softplus(x)),
    "Clip": ("clip_param", "x, held between `min` and `max`.", _clip),
    "ELU": ("elu_param", "x above 0, otherwise `alpha` * (exp(x) - 1).", _elu),
    "Exp": (
        "exp_param",
        "`base`^(`scale` * x + `shift`). A base of -1 means e.",
        lambda x, options: fn.exp(_affine(x, options) * _log_base(options)),
    ),
    "Log": (
        "log_param",
        "The logarithm of `scale` * x + `shift`. A `base` of -1 means e.",
        lambda x, options: fn.log(_affine(x, options)) * (1 / _log_base(options)),
    ),
    "Power": ("power_param", "(`scale` * x + `shift`)^`power`.", _power),
    "ReLU": (
        "relu_param",
        "x above 0, otherwise `negative_slope` * x.",
        lambda x, options: fn.relu(x, options.negative_slope),
    ),
    "ReLU6": (
        "relu6_param",
        "A ReLU that stops at 6.",
        lambda x, options: fn.minimum(fn.relu(x, options.negative_slope), 6),
    ),
    "Sigmoid": ("sigmoid_param", "1 / (1 + exp(-x)).", lambda x, _: maths.sigmoid(x)),
    "Swish": ("swish_param", "x * sigmoid(`beta` * x).", lambda x, options: x * maths.sigmoid(x * options.beta)),
    "TanH": ("tanh_param", "The hyperbolic tangent of x.", lambda x, _: maths.tanh(x)),
    "Threshold": ("threshold_param", "1 above `threshold`, otherwise 0.", lambda x, options: x > options.threshold),
}


class Pointwise(GraphLayer):
    """A row of `POINTWISE`."""

    row: ClassVar[str]

    def forward(self, net: Context, x: Tensor) -> Tensor:
        field, _, formula = POINTWISE[self.row]
        return formula(x, getattr(self.spec, field, None))


for _name, (_field, _words, _) in POINTWISE.items():
    _body = {"row": _name, "options": (_field,) if _field else (), "__doc__": _words, "__module__": __name__}
    register()(type(_name, (Pointwise,), _body))


@register()
class PReLU(GraphLayer):
    """A ReLU that learns its slope below 0.

    Blob: the slopes, one for each channel unless `channel_shared`; 0.25 unless `filler` or `init_value` is set.
    """

    options = ("prelu_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options, channels = self.spec.prelu_param, bottoms[0][axis_of(bottoms[0], 1, "the channel axis")]
        return [weight(() if options.channel_shared else (channels,), options, "filler", options.init_value)]

    def forward(self, net: Context, x: Tensor) -> Tensor:
        slope = aligned(net.weights[0], x.ndim)
        y = fn.where(x > 0, x, fn.pin(x) * slope)
        return fn.with_gradient(y, [x, slope], lambda dy: [fn.where(x > 0, dy, dy * slope), dy * fn.minimum(x, 0)])


@register()
class Dropout(GraphLayer):
    """In TRAIN, zeroes each element with probability `dropout_ratio` and scales up the rest. In TEST, does nothing."""

    options = ("dropout_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        ratio = self.spec.dropout_param.dropout_ratio
        require(0 <= ratio < 1, f"dropout_ratio is {ratio:g}; it must be at least 0 and less than 1.")
        if self.phase == caffe_pb2.TEST or ratio == 0:
            return x
        return x * fn.where(net.uniform(x.shape) >= ratio, 1 / (1 - ratio), 0)


@register()
class Softmax(GraphLayer):
    """Turns the scores along `axis` into probabilities."""

    options = ("softmax_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        return maths.softmax(x, axis_of(x.shape, self.spec.softmax_param.axis))
