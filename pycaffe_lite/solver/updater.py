"""One update of every parameter, as a single program."""

from collections.abc import Callable
from functools import reduce
from itertools import groupby
from math import prod
from operator import add, attrgetter

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import View
from pycaffe_lite.net.arena import Arena, Slot
from pycaffe_lite.net.engine import Engine
from pycaffe_lite.net.parameters import Parameter
from pycaffe_lite.net.program import Port
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.solver.rules import RULES, Rule

Constraint = Callable[[Tensor], Tensor]
Run = list[Parameter]  # Neighbours in memory that are updated alike.

# These are built into the program. The rate is not, since it changes at every step.
_settings = attrgetter(
    "momentum", "momentum2", "rms_decay", "delta", "weight_decay", "regularization_type", "clip_gradients", "iter_size"
)


class Updater:
    def __init__(self, engine: Engine, options: caffe_pb2.SolverParameter) -> None:
        self._engine, self._options = engine, options
        self.rule = RULES[options.type]
        self.history = [engine.parameters.new_slots() for _ in self.rule.history]
        self.averages = engine.parameters.new_slots() if options.average_decay else {}
        for parameter, slot in self.averages.items():
            slot.initial = parameter.value.read
        self._constraints: dict[Parameter, list[Constraint]] = {}
        self._built_for: object = None

    def constrain(self, parameter: Parameter, constraint: Constraint) -> None:
        self._constraints.setdefault(parameter, []).append(constraint)
        self._built_for = None

    def restart_averages(self) -> None:
        for parameter, slot in self.averages.items():
            slot.write(parameter.value.read())

    def update(self, rate: float, iteration: int) -> None:
        """Leave the step in each diff, and subtract it from the weights."""
        options = self._options
        if (key := (_settings(options), self._engine.generation)) != self._built_for:
            self._build()
            self._built_for = key
        numbers = self._multipliers * rate
        numbers[0] = self.rule.rate_factor(options, iteration)
        # The average's memory is short at first, so that it soon forgets the random start.
        numbers[-1] = 1 - min(options.average_decay, (1 + iteration) / (10 + iteration))
        self._numbers.put(numbers)
        for arena in self._arenas:
            arena.take_edits()
            arena.before_write()
        for phase in range(self._phases):
            self._plan.run(phase)
        for arena in self._arenas:
            arena.wrote()

    def _build(self) -> None:
        engine, options = self._engine, self._options
        trained = [parameter for parameter in engine.parameters.in_memory if parameter.takes_gradient(engine.forced)]
        runs = self._runs(trained)
        self._multipliers = np.array([0.0, *(run[0].lr_mult for run in runs), 0.0])
        self._numbers = Port(engine.device, engine.device.new_view(self._multipliers.shape))
        factor, *rates, share = (fn.source(self._numbers.view.narrow(0, index, 1)) for index in range(len(runs) + 2))
        self._arenas: set[Arena] = set()

        diffs = [self._source([parameter.diff for parameter in run]) for run in runs]
        # A pruned weight is zero and gets no gradient, so no rule moves it, and a resumed run needs no mask.
        wanted = [
            fn.where(self._source([parameter.value for parameter in run]), diff, 0) if run[0].is_sparse else diff
            for run, diff in zip(runs, diffs, strict=True)
        ]
        scale: Tensor | float = 1 / options.iter_size
        if options.clip_gradients >= 0 and diffs:
            norm = fn.sqrt(reduce(add, ((diff * diff).sum() for diff in wanted)))
            scale = fn.where(norm > options.clip_gradients, options.clip_gradients / norm, 1) * scale
        gradients = [diff * scale for diff in wanted]
        phases = [[self._step(*each, factor) for each in zip(runs, diffs, gradients, rates, strict=True)]]
        if self.averages:
            everything = self._runs(engine.parameters.in_memory)
            phases.append([self._average(run, share) for run in everything])
        self._plan, self._phases = Plan(engine.device, phases), len(phases)

    def _step(self, run: Run, diff: Tensor, gradient: Tensor, rate: Tensor, rate_factor: Tensor) -> Tensor:
        options, first = self._options, run[0]
        weights = self._source([parameter.value for parameter in run])
        history = [self._source([slots[parameter] for parameter in run]) for slots in self.history]
        rule, decay = self._rule_of(first), options.weight_decay * first.decay_mult
        pull = (weights if options.regularization_type == "L2" else (weights > 0) - (weights < 0)) * decay
        if decay and not rule.decays_weights:
            gradient += pull
        if rule is self.rule:
            step, new_history = rule.step(options, gradient, rate * rate_factor, *history)
        else:
            gradient, *history_rows = (x.reshape((first.value.shape[0], -1)) for x in (gradient, *history))
            step, new_history = rule.step(options, gradient, rate, *history_rows)
            step, *new_history = (x.reshape(weights.shape) for x in (step, *new_history))
            if first.is_sparse:  # Its step mixes the weights' gradients.
                step = fn.where(weights, step, 0)
        if decay and rule.decays_weights:
            step += pull * rate
        updated = weights - step
        if first.bound:
            updated = fn.minimum(fn.maximum(updated, -first.bound), first.bound)
        for constraint in self._constraints.get(first, ()):
            updated = constraint(updated.reshape(first.value.shape)).reshape(weights.shape)
        return fn.assign({weights: updated, diff: step, **dict(zip(history, new_history, strict=True))})

    def _average(self, run: Run, share: Tensor) -> Tensor:
        weights = self._source([parameter.value for parameter in run])
        average = self._source([self.averages[parameter] for parameter in run])
        return fn.assign({average: average + (weights - average) * share})

    def _runs(self, parameters: list[Parameter]) -> list[Run]:
        def kind(parameter: Parameter) -> object:
            is_borrowed = parameter.value.arena is not self._engine.parameters.values
            is_alone = is_borrowed or parameter in self._constraints or self._rule_of(parameter) is not self.rule
            return parameter if is_alone else parameter.treatment

        return [list(run) for _, run in groupby(parameters, kind)]

    def _rule_of(self, parameter: Parameter) -> Rule:
        return self.rule.for_shape(parameter.value.shape)

    def _source(self, slots: list[Slot]) -> Tensor:
        """Neighbouring slots as one tensor, with the zeros that align them."""
        views = [slot.view for slot in slots]  # This runs any filler that has not run.
        arena, size = slots[0].arena, slots[-1].offset + prod(views[-1].shape) - slots[0].offset
        self._arenas.add(arena)
        return fn.source(View.dense((size,), buffer=arena.whole.buffer, offset=slots[0].offset))
