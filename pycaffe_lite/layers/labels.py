"""Class labels set against scores, and the Accuracy layer."""

from dataclasses import dataclass
from math import prod
from typing import Any

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Operand, Tensor
from pycaffe_lite.layers.base import Context, GraphLayer
from pycaffe_lite.layers.maths import positions
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import axis_of, positive, require, with_length


@dataclass(frozen=True)
class Labels:
    """One label for each vector of scores along `axis`. Every tensor here broadcasts against the scores."""

    axis: int
    values: Tensor
    one_hot: Tensor
    valid: Tensor | None  # 0 where the label is the ignored one; None if there is no such label.

    @staticmethod
    def read(net: Context, scores: Tensor, labels: Tensor, axis: int, ignored: int | None = None) -> "Labels":
        axis = axis_of(scores.shape, axis)
        shape = with_length(scores.shape, axis, 1)
        require(scores.shape[axis], f"the scores {scores.shape} have no classes on axis {axis}.")
        require(
            labels.size == prod(shape),
            f"the scores {scores.shape}, with classes on axis {axis}, need {prod(shape)} labels, "
            f"but the second bottom is {labels.shape}. Give one class number for each prediction.",
        )
        net.check_labels(labels, scores.shape[axis], ignored)
        values = fn.detach(labels).reshape(shape)
        valid = None if ignored is None else 1 - values.equals(ignored)
        return Labels(axis, values, values.equals(positions(scores, axis)), valid)

    def pick(self, scores: Tensor) -> Tensor:
        """The score of each labelled class."""
        return fn.where(self.one_hot, scores, 0).sum(self.axis)


def ignored_label(options: Any) -> int | None:
    return options.ignore_label if options.HasField("ignore_label") else None


def masked(x: Tensor, valid: Tensor | None) -> Tensor:
    return x if valid is None else fn.where(valid, x, 0)


def valid_count(valid: Tensor | None, total: int) -> Operand:
    """How many of `total` labels count, or 1 if none does, so that it can divide."""
    return max(total, 1) if valid is None else fn.maximum(valid.sum().reshape(()), 1)


@register()
class Accuracy(GraphLayer):
    """The share of labels that are among the `top_k` scores along `axis`. Of equal scores, the last class ranks first.

    Bottoms: scores, labels. A second top has the accuracy of each class. With no label to count, the result is 0.
    """

    bottoms, tops = (2, 2), (1, 2)
    options = ("accuracy_param",)

    def forward(self, net: Context, scores: Tensor, given: Tensor) -> list[Tensor]:
        options = self.spec.accuracy_param
        labels = Labels.read(net, scores, given, options.axis, ignored_label(options))
        top_k, classes = positive(options, "top_k"), scores.shape[labels.axis]
        require(top_k <= classes, f"top_k is {top_k}, but there are only {classes} classes.")
        own = labels.pick(scores)
        # Counting the classes that it beats makes a NaN score a miss.
        beaten = fn.where(positions(scores, labels.axis) > labels.values, own > scores, own >= scores)
        hits = masked(beaten.sum(labels.axis) > classes - top_k, labels.valid)
        tops = [hits.sum().reshape(()) / valid_count(labels.valid, hits.size)]
        if len(self.spec.top) == 2:
            others, members = [a for a in range(scores.ndim) if a != labels.axis], masked(labels.one_hot, labels.valid)
            tops.append(((members * hits).sum(others) / fn.maximum(members.sum(others), 1)).reshape((classes,)))
        return [fn.detach(top) for top in tops]
