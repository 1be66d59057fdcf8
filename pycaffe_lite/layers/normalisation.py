"""Layers that normalise by statistics of their input."""

from functools import reduce
from operator import add

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers import maths
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.fillers import weight, zeros
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import aligned, axis_of, checked_shape, image_size, require
from pycaffe_lite.proto import caffe_pb2


@register()
class BatchNorm(GraphLayer):
    """Gives each channel a mean of 0 and a variance of 1. A Scale layer after it adds a learnt scale and shift.

    It uses the stored statistics if `use_global_stats` is true, as it is by default in TEST; otherwise it uses those of
    the batch, and adds them to the store. Blobs, never learnt: the sum of means, the sum of variances, and the weight
    by which both are divided. NVIDIA Caffe's form, with `scale_bias` or a filler, is refused.
    """

    options = ("batch_norm_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options = self.spec.batch_norm_param
        require(
            not (options.scale_bias or options.HasField("scale_filler") or options.HasField("bias_filler")),
            "this is NVIDIA Caffe's five-blob BatchNorm, which is not supported. Split it into BatchNorm and Scale.",
        )
        return [zeros(shape, learnable=False) for shape in [_channels(bottoms[0])] * 2 + [(1,)]]

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, (means, variances, total) = self.spec.batch_norm_param, net.weights
        if options.use_global_stats if options.HasField("use_global_stats") else self.phase == caffe_pb2.TEST:
            share = fn.where(total, 1 / total, 0)
            return _standardise(x, fn.detach(means * share), fn.detach(variances * share), options.eps)
        mean, variance = _batch_moments(x)
        kept, samples = options.moving_average_fraction, x.size // max(mean.size, 1)
        net.update(means, means * kept + mean)
        net.update(variances, variances * kept + variance * (samples / max(samples - 1, 1)))
        net.update(total, total * kept + 1)
        return _standardise(x, mean, variance, options.eps)


@register()
class BN(GraphLayer):
    """The batch normalisation of ChenglongChen/caffe-windows, with its own scale and shift.

    TRAIN uses the statistics of the batch, and keeps running = `decay` * running + (1 - `decay`) * batch. TEST uses the
    running ones only if `moving_average` is true. Blobs: scale (1 unless `scale_filler` is set), shift, running mean
    and running variance. The last two are never learnt; with `affine: false` they are the only ones.
    """

    options = ("bn_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options, shape = self.spec.bn_param, _channels(bottoms[0])
        affine = [weight(shape, options, "scale_filler", 1), weight(shape, options, "shift_filler")]
        return [*(affine if options.affine else []), zeros(shape, learnable=False), zeros(shape, learnable=False)]

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, running = self.spec.bn_param, net.weights[-2:]
        require(0 <= options.decay <= 1, f"decay is {options.decay:g}; set it between 0 and 1.")
        uses_running = self.phase == caffe_pb2.TEST and options.moving_average
        mean, variance = map(fn.detach, running) if uses_running else _batch_moments(x)
        if self.phase == caffe_pb2.TRAIN:
            for stored, batch in zip(running, (mean, variance), strict=True):
                net.update(stored, stored * options.decay + batch * (1 - options.decay))
        y = _standardise(x, mean, variance, options.var_eps)
        return y * _spread(net.weights[0], x) + _spread(net.weights[1], x) if options.affine else y


@register()
class LRN(GraphLayer):
    """Local response normalisation: x / (`k` + `alpha` * mean of the squares nearby)^`beta`.

    Nearby means `local_size` channels, or with WITHIN_CHANNEL a square of that side, for which Caffe takes `k` as 1.
    """

    options = ("lrn_param",)

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options, size = self.spec.lrn_param, image_size(x.shape)
        side = options.local_size
        require(side % 2, f"local_size is {side}; it must be odd.")
        if options.norm_region == options.WITHIN_CHANNEL:
            window = Window(checked_shape((side, side)), (1, 1), (side // 2, side // 2), (1, 1))
            energy = fn.sum_pool(x * x, window, size) * (options.alpha / side**2) + 1
        else:
            reach = min(side // 2, x.shape[1] - 1)
            squares = fn.pad(x * x, 1, reach, reach)
            total = reduce(add, (squares.narrow(1, start, x.shape[1]) for start in range(2 * reach + 1)))
            energy = total * (options.alpha / side) + options.k
        return x * maths.power(energy, -options.beta)


@register()
class MVN(GraphLayer):
    """Subtracts the mean of each channel of each sample, or of the whole sample, and divides by std + `eps`."""

    options = ("mvn_param",)

    def forward(self, net: Context, bottom: Tensor) -> Tensor:
        options = self.spec.mvn_param
        x = bottom.reshape(bottom.shape + (1,) * (4 - bottom.ndim))
        axes = range(1 if options.across_channels else 2, x.ndim)
        centred = x - x.mean(axes)
        if not options.normalize_variance:
            return centred
        inverse = 1 / (fn.sqrt((centred * centred).mean(axes)) + options.eps)
        y = centred * inverse
        # Caffe's gradient, which treats eps as nothing, stays finite for a constant input.
        return fn.with_gradient(y, [x], lambda dy: [(dy - dy.mean(axes) - y * (dy * y).mean(axes)) * inverse])


@register()
class Normalize(GraphLayer):
    """SSD's L2 normalisation of each sample, or of each pixel if `across_spatial` is false, times a learnt scale.

    Blob: the scale, one for each channel unless `channel_shared`; 1 unless `scale_filler` is set.
    """

    options = ("norm_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options, channels = self.spec.norm_param, bottoms[0][axis_of(bottoms[0], 1, "the channel axis")]
        return [weight(() if options.channel_shared else (channels,), options, "scale_filler", 1)]

    def forward(self, net: Context, x: Tensor) -> Tensor:
        options = self.spec.norm_param
        energy = (x * x).sum(range(1, x.ndim) if options.across_spatial else 1)
        return x * (1 / fn.sqrt(energy + options.eps)) * aligned(net.weights[0], x.ndim)


def _channels(shape: Shape) -> Shape:
    """The shape of one value for each channel. A vector has one channel."""
    return shape[1:2] or (1,)


def _spread(vector: Tensor, x: Tensor) -> Tensor:
    return aligned(vector, x.ndim) if x.ndim > 1 else vector.reshape((1,) * x.ndim)


def _batch_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    require(x.size, f"the bottom {x.shape} is empty, so it has no statistics.")
    mean, variance = fn.moments(x, [axis for axis in range(x.ndim) if axis != 1])
    return mean.reshape(_channels(x.shape)), variance.reshape(_channels(x.shape))


def _standardise(x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    require(eps >= 0, f"the epsilon is {eps:g}; it cannot be negative.")
    return (x - _spread(mean, x)) * (1 / fn.sqrt(_spread(variance, x) + eps))
