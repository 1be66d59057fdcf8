"""The learning rate, as a function of the iteration alone."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

Options: TypeAlias = caffe_pb2.SolverParameter
_OPTIONAL_IN_CAFFE = {"multistep": "stepvalue", "poly": "power", "inv": "power"}


@dataclass(frozen=True)
class Policy:
    needs: tuple[str, ...]
    rate: Callable[[Options, int], float]


def steps_passed(options: Options, iteration: int) -> int:
    """How many times a step or multistep policy has lowered the rate."""
    if options.lr_policy == "step":
        return iteration // options.stepsize
    return sum(iteration >= step for step in options.stepvalue) if options.lr_policy == "multistep" else 0


def _stepped(options: Options, iteration: int) -> float:
    return options.base_lr * options.gamma ** steps_passed(options, iteration)


def _cosine(options: Options, iteration: int) -> float:
    progress = (iteration - options.warmup_iter) / max(options.max_iter - options.warmup_iter, 1)
    height = (1 + math.cos(math.pi * min(max(progress, 0), 1))) / 2
    return options.min_lr + (options.base_lr - options.min_lr) * height


POLICIES = {
    "fixed": Policy((), lambda o, i: o.base_lr),
    "step": Policy(("gamma", "stepsize"), _stepped),
    "multistep": Policy(("gamma",), _stepped),
    "exp": Policy(("gamma",), lambda o, i: o.base_lr * o.gamma**i),
    "inv": Policy(("gamma",), lambda o, i: o.base_lr * (1 + o.gamma * i) ** -o.power),
    "poly": Policy(("max_iter",), lambda o, i: o.base_lr * max(1 - i / o.max_iter, 0) ** o.power),
    "sigmoid": Policy(("gamma",), lambda o, i: o.base_lr * (1 + math.tanh(o.gamma * (i - o.stepsize) / 2)) / 2),
    "cosine": Policy(("max_iter",), _cosine),
}


def check_policy(options: Options) -> None:
    name = options.lr_policy or "fixed"
    if name not in POLICIES:
        advice = did_you_mean(name, POLICIES) or f" Choose from {', '.join(POLICIES)}."
        raise CaffeError(f"there is no lr_policy '{name}'.{advice}")
    for field in POLICIES[name].needs:
        may_be_negative = name == "sigmoid"  # That is how its rate falls.
        if not (getattr(options, field) > 0 or (may_be_negative and getattr(options, field) < 0)):
            raise CaffeError(f"lr_policy '{name}' needs {field}. Set it to more than 0.")
    if not options.lr_policy and (options.stepsize or options.stepvalue):
        raise CaffeError('it has steps but no lr_policy. Set lr_policy to "step" or "multistep", or to "fixed".')
    if (mover := _OPTIONAL_IN_CAFFE.get(name)) and not getattr(options, mover):
        logger.warning("lr_policy '%s' has no %s, so the rate never changes.", name, mover)
    if not (options.HasField("base_lr") and 0 <= options.base_lr < math.inf):
        raise CaffeError("base_lr is missing or negative, so nothing would be learnt. Set it, for instance to 0.01.")


def learning_rate(options: Options, iteration: int) -> float:
    try:
        rate = POLICIES[options.lr_policy or "fixed"].rate(options, iteration)
    except OverflowError:
        raise CaffeError(f"The learning rate overflows at iteration {iteration}. Set gamma below 1.") from None
    return rate * (iteration + 1) / options.warmup_iter if iteration < options.warmup_iter else rate
