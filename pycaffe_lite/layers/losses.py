"""Loss layers. Each gives one number, and none passes a gradient to its labels."""

from functools import cached_property
from math import log, prod
from typing import Any

from pycaffe_lite.formats.blobs import read_blob
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Operand, Tensor
from pycaffe_lite.layers import maths
from pycaffe_lite.layers.base import Context, GraphLayer
from pycaffe_lite.layers.labels import Labels, ignored_label, masked, valid_count
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import listed, require, rows
from pycaffe_lite.proto import caffe_pb2

Options = caffe_pb2.LossParameter
_SMALLEST_PROBABILITY = 1e-20


class Loss(GraphLayer):
    bottoms = (2, 2)
    is_loss = True

    def divisor(self, terms: Tensor, valid: Tensor | None, batch_axes: int, default: int = Options.VALID) -> Operand:
        """What `loss_param` says to divide the sum of `terms` by."""
        options, mode = self.spec.loss_param, default
        if options.HasField("normalization"):
            mode = options.normalization
        elif options.HasField("normalize"):
            mode = Options.VALID if options.normalize else Options.BATCH_SIZE
        counts = {Options.BATCH_SIZE: prod(terms.shape[:batch_axes]), Options.NONE: 1}
        return valid_count(valid if mode == Options.VALID else None, counts.get(mode, terms.size))

    def normalised(self, x: Tensor, terms: Tensor, slopes: Tensor, valid: Tensor | None, divisor: Operand) -> Tensor:
        """The sum of the valid `terms` over `divisor`, where `slopes` is the gradient of their sum at `x`."""
        loss = _total(masked(terms, valid)) / divisor
        return fn.with_gradient(loss, [x], lambda dy: [masked(slopes, valid) * (dy / divisor)])


@register()
class SoftmaxWithLoss(Loss):
    """The cross-entropy of the softmax of the scores along `axis`. Bottoms: scores, labels.

    The sum is divided by the number of labels that are not `ignore_label` (VALID), of all labels (FULL), of samples
    (BATCH_SIZE), or by 1 (NONE). A second top holds the probabilities. In TRAIN, the share `label_smoothing` of each
    target is spread evenly over all classes; TEST reports the plain loss.
    """

    tops = (1, 2)
    options = ("loss_param", "softmax_param")

    def forward(self, net: Context, scores: Tensor, given: Tensor) -> list[Tensor]:
        labels = Labels.read(net, scores, given, self.spec.softmax_param.axis, ignored_label(self.spec.loss_param))
        probabilities = maths.softmax(scores, labels.axis)
        targets, terms = labels.one_hot, _surprise(labels.pick(probabilities))
        spread = self.spec.softmax_param.label_smoothing
        require(0 <= spread < 1, f"label_smoothing is {spread:g}; set it to at least 0 and less than 1.")
        if spread and self.phase == caffe_pb2.TRAIN:
            targets = targets * (1 - spread) + spread / scores.shape[labels.axis]
            terms = (targets * _surprise(probabilities)).sum(labels.axis)
        divisor = self.divisor(terms, labels.valid, labels.axis)
        loss = self.normalised(scores, terms, probabilities - targets, labels.valid, divisor)
        return [loss, fn.detach(probabilities)][: len(self.spec.top) or 1]


@register()
class InfogainLoss(Loss):
    """SoftmaxWithLoss in which row `label` of a matrix H weighs the log probability of every class.

    H is a third bottom, or the blob in the file `source`. A second top holds the probabilities.
    """

    bottoms, tops = (2, 3), (1, 2)
    options = ("infogain_loss_param", "loss_param")

    @cached_property
    def _stored(self) -> Any:
        require(self.spec.infogain_loss_param.source, "it needs the matrix H: set source, or add a third bottom.")
        return read_blob(self.spec.infogain_loss_param.source)

    def forward(self, net: Context, scores: Tensor, given: Tensor, matrix: Tensor | None = None) -> list[Tensor]:
        labels = Labels.read(
            net, scores, given, self.spec.infogain_loss_param.axis, ignored_label(self.spec.loss_param)
        )
        axis, classes = labels.axis, scores.shape[labels.axis]
        matrix = fn.table(self._stored) if matrix is None else matrix
        require(matrix.size == classes**2, f"H is {matrix.shape}, but {classes} classes need {classes} x {classes}.")
        columns = matrix.reshape((classes, classes)).transpose((1, 0))
        gains = maths.along(labels.one_hot, axis, lambda one_hot: fn.inner_product(one_hot, columns))
        probabilities = maths.softmax(scores, axis)
        terms = -(gains * fn.log(fn.maximum(probabilities, _SMALLEST_PROBABILITY))).sum(axis)
        slopes = probabilities * gains.sum(axis) - gains
        loss = self.normalised(scores, terms, slopes, labels.valid, self.divisor(terms, labels.valid, axis))
        return [loss, fn.detach(probabilities)][: len(self.spec.top) or 1]


@register()
class MultinomialLogisticLoss(Loss):
    """The mean of -log(probability of the label). Bottoms: probabilities, labels."""

    def forward(self, net: Context, bottom: Tensor, given: Tensor) -> Tensor:
        probabilities = rows(bottom)
        labels = Labels.read(net, probabilities, given, 1)
        own = fn.maximum(labels.pick(probabilities), _SMALLEST_PROBABILITY)
        return self.normalised(probabilities, -fn.log(own), labels.one_hot * (-1 / own), None, _samples(own))


@register()
class SigmoidCrossEntropyLoss(Loss):
    """The cross-entropy of the sigmoid of each score with a target from 0 to 1. Bottoms: scores, targets.

    `normalization` is as for SoftmaxWithLoss, but BATCH_SIZE by default.
    """

    options = ("loss_param",)

    def forward(self, net: Context, scores: Tensor, given: Tensor) -> Tensor:
        targets, ignored = _shaped_like(scores, given), ignored_label(self.spec.loss_param)
        valid = None if ignored is None else 1 - maths.truncate(targets).equals(ignored)
        terms = scores * ((scores > 0) - targets) + maths.softplus(-fn.absolute(scores))
        divisor = self.divisor(terms, valid, 1, Options.BATCH_SIZE)
        return self.normalised(scores, terms, maths.sigmoid(scores) - targets, valid, divisor)


@register()
class EuclideanLoss(Loss):
    """Half the squared distance between the two bottoms, averaged over the samples. Both get a gradient."""

    def forward(self, net: Context, a: Tensor, b: Tensor) -> Tensor:
        difference = a - _shaped_like(a, b)
        return _total(maths.power(difference, 2)) * (0.5 / _samples(a))


@register()
class HingeLoss(Loss):
    """The one-against-all hinge loss, squared if `norm` is L2, averaged over the samples. Bottoms: scores, labels."""

    options = ("hinge_loss_param",)

    def forward(self, net: Context, bottom: Tensor, given: Tensor) -> Tensor:
        options, scores = self.spec.hinge_loss_param, rows(bottom)
        margins = fn.relu(fn.where(Labels.read(net, scores, given, 1).one_hot, -scores, scores) + 1)
        return _total(maths.power(margins, 2 if options.norm == options.L2 else 1)) * (1 / _samples(scores))


@register()
class ContrastiveLoss(Loss):
    """For pairs at distance d: the mean of d^2 / 2 if they are similar, otherwise of max(`margin` - d, 0)^2 / 2.

    Bottoms: two batches of features, and 1 for each similar pair or else 0. `legacy_version` takes
    max(`margin` - d^2, 0) / 2 for a dissimilar pair.
    """

    bottoms = (3, 3)
    options = ("contrastive_loss_param",)

    def forward(self, net: Context, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
        options, difference = self.spec.contrastive_loss_param, rows(a - _shaped_like(a, b))
        pairs = difference.shape[0]
        require(similar.size == pairs, f"{pairs} pairs need {pairs} labels, but the third bottom is {similar.shape}.")
        is_similar, square = maths.truncate(similar).reshape((pairs, 1)), (difference * difference).sum(1)
        if options.legacy_version:
            apart = fn.maximum(options.margin - square, 0)
            push = apart > 0
        else:
            gap = fn.maximum(options.margin - fn.sqrt(square), 0)
            apart, push = gap * gap, gap / (fn.sqrt(square) + 1e-4)  # As in Caffe: finite for identical features.
        terms, slopes = fn.where(is_similar, square, apart) * 0.5, difference * fn.where(is_similar, 1, -push)
        return self.normalised(difference, terms, slopes, None, _samples(difference))


def _total(x: Tensor) -> Tensor:
    return x.sum().reshape(())


def _samples(x: Tensor) -> int:
    return max(prod(x.shape[:1]), 1)


def _shaped_like(x: Tensor, other: Tensor) -> Tensor:
    require(
        (_samples(x), x.size) == (_samples(other), other.size),
        f"the bottoms must have as many samples and values as each other, but are {listed([x, other])}.",
    )
    return other.reshape(x.shape)


def _surprise(probabilities: Tensor) -> Tensor:
    return fn.minimum(-fn.log(probabilities), -log(maths.FLOAT_MIN))
