"""The update rules: Caffe 1.0's, and Muon. Each gives the step to subtract, and its new history."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.proto import caffe_pb2

Options: TypeAlias = caffe_pb2.SolverParameter
Step = tuple[Tensor, Sequence[Tensor]]

_QUINTIC = (3.4445, -4.7750, 2.0315)  # Five rounds of it take any singular value above 0.002 near to 1.
_ADAM_STEP_SIZE = 0.2  # The usual root mean square of Adam's step, at a rate of 1.


def _sgd(options: Options, gradient: Tensor, rate: Tensor, velocity: Tensor) -> Step:
    velocity = velocity * options.momentum + gradient * rate
    return velocity, [velocity]


def _nesterov(options: Options, gradient: Tensor, rate: Tensor, velocity: Tensor) -> Step:
    step, _ = _sgd(options, gradient, rate, velocity)
    return step * (1 + options.momentum) - velocity * options.momentum, [step]


def _adagrad(options: Options, gradient: Tensor, rate: Tensor, squares: Tensor) -> Step:
    squares = squares + gradient * gradient
    return _scaled(options, gradient, squares) * rate, [squares]


def _rmsprop(options: Options, gradient: Tensor, rate: Tensor, squares: Tensor) -> Step:
    squares = _blend(squares, gradient * gradient, options.rms_decay)
    return _scaled(options, gradient, squares) * rate, [squares]


def _adadelta(options: Options, gradient: Tensor, rate: Tensor, squares: Tensor, step_squares: Tensor) -> Step:
    squares = _blend(squares, gradient * gradient, options.momentum)
    step = gradient * fn.sqrt((step_squares + options.delta) / (squares + options.delta))
    return step * rate, [squares, _blend(step_squares, step * step, options.momentum)]


def _adam(options: Options, gradient: Tensor, rate: Tensor, mean: Tensor, squares: Tensor) -> Step:
    mean, squares = _blend(mean, gradient, options.momentum), _blend(squares, gradient * gradient, options.momentum2)
    return _scaled(options, mean, squares) * rate, [mean, squares]


def _adam_correction(options: Options, iteration: int) -> float:
    return math.sqrt(1 - options.momentum2 ** (iteration + 1)) / (1 - options.momentum ** (iteration + 1))


def _muon(options: Options, gradient: Tensor, rate: Tensor, mean: Tensor, unused: Tensor) -> Step:
    """Jordan et al., 2024, at the size of Adam's step, so that one rate serves both (Liu et al., 2025)."""
    mean = _blend(mean, gradient, options.momentum)
    direction = _orthogonalised(_blend(mean, gradient, options.momentum))
    return direction * (rate * (_ADAM_STEP_SIZE * math.sqrt(max(gradient.shape)))), [mean, unused]


def _orthogonalised(x: Tensor) -> Tensor:
    """x with its singular values near 1, by Newton-Schulz rounds on the smaller of its two Gram matrices."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalised(x.transpose((1, 0))).transpose((1, 0))
    x /= fn.maximum(fn.sqrt((x * x).sum()), 1e-12)
    gram, identity, (a, b, c) = fn.inner_product(x, x), fn.table(np.eye(x.shape[0])), _QUINTIC
    factors = []
    for _ in range(5):  # Every matrix here is symmetric, so none needs transposing.
        factor = identity * a + gram * b + fn.inner_product(gram, gram) * c
        factors.append(factor)
        gram = fn.inner_product(fn.inner_product(factor, gram), factor)
    return reduce(fn.inner_product, [*factors, x.transpose((1, 0))])


def _blend(old: Tensor, new: Tensor, decay: float) -> Tensor:
    return old * decay + new * (1 - decay)


def _scaled(options: Options, x: Tensor, squares: Tensor) -> Tensor:
    return x / (fn.sqrt(squares) + options.delta)


@dataclass(frozen=True)
class Rule:
    step: Callable[..., Step]
    history: tuple[bool, ...]  # For each array of history, whether it holds squares.
    takes_momentum: bool = True
    rate_factor: Callable[[Options, int], float] = lambda options, iteration: 1.0
    decays_weights: bool = False  # If not, the decay joins the gradient.
    for_matrices: "Rule | None" = None  # It gets each array of filters by itself, with a row for each output.

    def for_shape(self, shape: Shape) -> "Rule":
        is_matrix = len(shape) > 1 and 1 < shape[0] < math.prod(shape)
        return self.for_matrices if self.for_matrices and is_matrix else self


RULES = {
    "SGD": Rule(_sgd, (False,)),
    "Nesterov": Rule(_nesterov, (False,)),
    "AdaGrad": Rule(_adagrad, (True,), takes_momentum=False),
    "RMSProp": Rule(_rmsprop, (True,), takes_momentum=False),
    "AdaDelta": Rule(_adadelta, (True, True)),
    "Adam": Rule(_adam, (False, True), rate_factor=_adam_correction),
    "Muon": Rule(
        _adam,
        (False, True),
        rate_factor=_adam_correction,
        decays_weights=True,
        for_matrices=Rule(_muon, (False, True), decays_weights=True),
    ),
}


def check_rule(options: Options) -> None:
    if options.type not in RULES:
        advice = did_you_mean(options.type, RULES) or f" Choose from {', '.join(RULES)}."
        raise CaffeError(f"there is no solver type '{options.type}'.{advice}")
    if options.momentum and not RULES[options.type].takes_momentum:
        raise CaffeError(f"{options.type} takes no momentum. Remove it.")
    if options.regularization_type not in ("L1", "L2"):
        raise CaffeError(f'regularization_type is "{options.regularization_type}". Set it to "L1" or "L2".')
    for field in ("momentum", "momentum2", "rms_decay", "average_decay"):
        if not 0 <= getattr(options, field) < 1:
            raise CaffeError(f"{field} is {getattr(options, field):g}. Set it to at least 0 and less than 1.")
    for field in ("iter_size", "average_loss"):
        if getattr(options, field) < 1:
            raise CaffeError(f"{field} is {getattr(options, field)}. Set it to 1 or more.")
    if options.clip_gradients == 0:
        raise CaffeError("clip_gradients is 0, which would make every gradient zero. Remove it to clip nothing.")
    if not options.delta > 0 and any(RULES[options.type].history):
        raise CaffeError(f"{options.type} divides by delta. Set it to more than 0, for instance 1e-8.")
