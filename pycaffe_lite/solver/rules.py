"""The update rules, as Caffe 1.0 defines them. Each gives the step to subtract, and its new history."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.proto import caffe_pb2

Options: TypeAlias = caffe_pb2.SolverParameter
Step = tuple[Tensor, Sequence[Tensor]]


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


RULES = {
    "SGD": Rule(_sgd, (False,)),
    "Nesterov": Rule(_nesterov, (False,)),
    "AdaGrad": Rule(_adagrad, (True,), takes_momentum=False),
    "RMSProp": Rule(_rmsprop, (True,), takes_momentum=False),
    "AdaDelta": Rule(_adadelta, (True, True)),
    "Adam": Rule(_adam, (False, True), rate_factor=_adam_correction),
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
