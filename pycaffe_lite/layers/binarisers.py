"""The quantisers of binary networks. The sign of 0 is +1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt
from typing import TypeAlias

import numpy as np

from pycaffe_lite.formats.compact import Coded, Stored
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Operand, Tensor
from pycaffe_lite.layers.base import Context, Weight
from pycaffe_lite.layers.fillers import zeros
from pycaffe_lite.layers.quantised import Basis, Evaluate, Quantised, Quantiser
from pycaffe_lite.proto import caffe_pb2

Spec: TypeAlias = caffe_pb2.LayerParameter
_FIRST_RANGE = 1.5  # Activation bases start as an even staircase from minus this to this.


def signed(is_positive: Tensor, magnitude: Operand = 1.0) -> Tensor:
    return fn.where(is_positive, magnitude, -magnitude)


def _within(x: Tensor, bound: float) -> Tensor:
    return fn.absolute(x) <= bound


class Sign(Quantiser):
    """sign(x). The gradient passes where |x| <= 1 (Hubara et al., Binarized Neural Networks, 2016)."""

    def forward(self, net: Context, x: Tensor, own: Sequence[Tensor]) -> Quantised:
        signs = signed(x >= 0)
        return Quantised(fn.with_gradient(signs, [x], lambda dy: [fn.where(_within(x, 1), dy, 0)]), [Basis(signs)])


class SignWeights(Quantiser):
    """sign(w) * scale, with latent weights kept in [-1, 1] (Courbariaux et al., BinaryConnect, 2015).

    The gradient is scale * [|w| <= 1] times that of the result.
    """

    def scale(self, w: Tensor) -> Operand:
        return 1.0

    def slope(self, w: Tensor, scale: Operand) -> Tensor:
        return fn.where(_within(w, 1), scale, 0)

    def latent(self, weight: Weight) -> Weight:
        return replace(weight, bound=1.0)

    def forward(self, net: Context, w: Tensor, own: Sequence[Tensor]) -> Quantised:
        scale = self.scale(w)
        value = fn.with_gradient(signed(w >= 0, scale), [w], lambda dy: [dy * self.slope(w, scale)])
        return Quantised(value, [Basis(signed(w >= 0), scale)])

    def export(self, w: Tensor, own: Sequence[Tensor], evaluate: Evaluate, spec: Spec) -> list[Stored]:
        """Its own result, which it leaves as it is when that comes back as the weights."""
        scale = self.scale(w)
        return [Coded(evaluate(w) >= 0, 1, 0.5, 2 * (evaluate(scale).ravel() if isinstance(scale, Tensor) else scale))]


class FanInWeights(SignWeights):
    """The scale is sqrt(2 / n), for filters of n weights."""

    def scale(self, w: Tensor) -> Operand:
        return sqrt(2 * w.shape[0] / w.size)


class XnorWeights(SignWeights):
    """The scale is each filter's mean |w|, and the gradient's factor gains 1 / n (Rastegari et al., XNOR-Net, 2016)."""

    def scale(self, w: Tensor) -> Operand:
        # Measured from one of the magnitudes, the mean is exact when they are all equal, as in a packed model.
        rows = w.reshape((w.shape[0], -1))
        pivot = fn.absolute(rows.narrow(1, 0, 1))
        return (pivot + (fn.absolute(rows) - pivot).mean(1)).reshape(w.shape[:1] + (1,) * (w.ndim - 1))

    def slope(self, w: Tensor, scale: Operand) -> Tensor:
        return super().slope(w, scale) + w.shape[0] / w.size


@dataclass(frozen=True)
class ABCWeights(Quantiser):
    """The sum of alpha[m] * sign(w - mean + u[m] * std), with u evenly from -1 to 1 (Lin et al., ABC-Net, 2017).

    The alphas are the least-squares fit to w. The gradient is their sum times that of the result.
    """

    count: int
    channel_wise: bool

    def forward(self, net: Context, w: Tensor, own: Sequence[Tensor]) -> Quantised:
        thresholds, alphas = self.fit(fn.detach(w))
        value, bases = _staircase(w, _rows(thresholds, w.ndim), _rows(alphas, w.ndim))
        (slope,) = _rows(alphas.sum(0), w.ndim)
        return Quantised(fn.with_gradient(value, [w], lambda dy: [dy * slope]), bases)

    def fit(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """The rising thresholds and their alphas, each (bases, filters or 1, 1).

        The bases cut the weights into intervals, and the sum takes one level in each. So the best level is the
        interval's mean, except that the two outer levels can only be opposite. Each alpha is half of a step.
        """
        w = w.reshape((1, w.shape[0] if self.channel_wise else 1, -1))
        mean, variance = fn.moments(w, [2])
        spread = np.linspace(-1, 1, self.count) if self.count > 1 else np.zeros(1)
        thresholds = mean + fn.table(spread.reshape(-1, 1, 1)) * fn.sqrt(variance)
        is_above = w >= thresholds
        counts, sums = is_above.sum(2), fn.where(is_above, w, 0).sum(2)
        last = self.count - 1
        outer = _mean(
            sums.narrow(0, last, 1) + sums.narrow(0, 0, 1) - w.sum(2),
            counts.narrow(0, last, 1) - counts.narrow(0, 0, 1) + w.shape[2],
        )
        if not last:
            return thresholds, outer
        inner = _mean(_steps(sums), _steps(counts))
        return thresholds, _steps(fn.concat([-outer, inner, outer], 0)) * 0.5

    def export(self, w: Tensor, own: Sequence[Tensor], evaluate: Evaluate, spec: Spec) -> list[Stored]:
        """How many of each weight's bases are +1, which tells which they are; and the alphas."""
        thresholds, alphas = self.fit(w)
        levels = sum((w >= threshold for threshold in _rows(thresholds, w.ndim)), fn.full(w.shape, 0))
        spec.abc_conv_param.packed = True
        return [Coded(evaluate(levels), self.count.bit_length()), evaluate(alphas)[..., 0]]


class PackedABCWeights(ABCWeights):
    """The bases and alphas that `ABCWeights` exported. They learn no more."""

    def latent(self, weight: Weight) -> Weight:
        return replace(weight, learnable=False)

    def declare(self, outputs: int) -> list[Weight]:
        return [zeros((self.count, outputs if self.channel_wise else 1), learnable=False)]

    def forward(self, net: Context, w: Tensor, own: Sequence[Tensor]) -> Quantised:
        value, bases = _staircase(w, range(1, self.count + 1), _rows(own[0], w.ndim))
        return Quantised(fn.detach(value), bases)

    def export(self, w: Tensor, own: Sequence[Tensor], evaluate: Evaluate, spec: Spec) -> list[Stored]:
        return [Coded(evaluate(w), self.count.bit_length()), evaluate(own[0])]


@dataclass(frozen=True)
class ABCActivations(Quantiser):
    """The sum of beta[n] * sign(x + v[n] - 0.5), with learnt shifts v and betas.

    Each sign passes its gradient, to x and to its shift, where 0 <= x + v[n] <= 1.
    """

    count: int

    def declare(self, outputs: int) -> list[Weight]:
        beta = _FIRST_RANGE / self.count
        shifts = 0.5 - beta * np.arange(1 - self.count, self.count, 2)
        return [_starting_at(shifts), _starting_at(np.full(self.count, beta))]

    def forward(self, net: Context, x: Tensor, own: Sequence[Tensor]) -> Quantised:
        shifts, betas = own
        thresholds, scales = _rows(0.5 - shifts, x.ndim), _rows(betas, x.ndim)
        value, bases = _staircase(x, thresholds, scales)

        def gradients(dy: Tensor) -> list[Tensor]:
            passes = [_within(x - threshold, 0.5) for threshold in thresholds]
            first, *others = (fn.where(mask, beta, 0) for mask, beta in zip(passes, scales, strict=True))
            through = _totals([fn.where(mask, dy, 0) for mask in passes])
            return [dy * sum(others, first), through * betas, _totals([dy * basis.signs for basis in bases])]

        return Quantised(fn.with_gradient(value, [x, shifts, betas], gradients), bases)


def _staircase(x: Tensor, thresholds: Sequence[Operand], scales: Sequence[Tensor]) -> tuple[Tensor, list[Basis]]:
    """The sum of scale * sign(x - threshold), and its terms."""
    steps = [(x >= threshold, scale) for threshold, scale in zip(thresholds, scales, strict=True)]
    first, *others = (signed(is_above) * scale for is_above, scale in steps)
    return sum(others, first), [Basis(signed(is_above), scale) for is_above, scale in steps]


def _rows(stack: Tensor, ndim: int) -> list[Tensor]:
    """Each entry of the first axis, ready to broadcast against `ndim` axes from the front."""
    return [stack.narrow(0, index, 1).reshape((-1,) + (1,) * (ndim - 1)) for index in range(stack.shape[0])]


def _steps(stack: Tensor) -> Tensor:
    return stack.narrow(0, 1, stack.shape[0] - 1) - stack.narrow(0, 0, stack.shape[0] - 1)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    """0 for an empty interval, whose level no weight takes."""
    return fn.where(count, total / count, 0)


def _totals(parts: Sequence[Tensor]) -> Tensor:
    return fn.concat([part.sum().reshape((1,)) for part in parts], 0)


def _starting_at(values: np.ndarray) -> Weight:
    return Weight(values.shape, lambda shape, rng: values.astype(np.float32), optional=True)
