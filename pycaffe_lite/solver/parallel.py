"""Synchronous data-parallel training: each rank takes every Nth batch, and all make the same update."""

from __future__ import annotations

import logging
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from pycaffe_lite.layers.sources import DummyData, FeedLayer, Input
from pycaffe_lite.solver.observers import Observer

if TYPE_CHECKING:
    from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)


class Averaging(Observer):
    """Makes the gradients, the loss and the running statistics the mean over the ranks."""

    def __init__(self, solver: Solver) -> None:
        net, team = solver.net, solver.team
        net.passes, net.pass_stride = team.rank, team.size
        self._statistics = [parameter.value for parameter in net.engine.parameters.unique if not parameter.learnable]
        self._ends = np.cumsum([prod(slot.shape) for slot in self._statistics], dtype=int)
        self._has_started = False
        logger.info("Training on %d ranks, %d rows an iteration", team.size, solver.rows_an_iteration)
        for node in net.engine.nodes:
            if node.is_source and not isinstance(node.layer, FeedLayer | DummyData | Input):
                logger.warning("Layer '%s' reads its own data, so it must give each rank different rows.", node.name)

    def on_start(self, solver: Solver) -> None:
        if not self._has_started:  # A script or a Python layer may have drawn weights of its own.
            for parameter in solver.net.engine.parameters.unique:
                values = parameter.value.read()
                solver.team.broadcast(values)
                parameter.value.write(values)
            self._has_started = True

    def on_gradients(self, solver: Solver) -> None:
        team = solver.team
        with solver.net.engine.parameters.diffs.editing() as diffs:
            team.add_up(diffs)
            diffs *= np.float32(1 / team.size)
        # In float64, so that statistics which no rank changed come back exactly.
        numbers = np.concatenate([*(slot.read().ravel() for slot in self._statistics), [solver.loss]], dtype=np.float64)
        team.add_up(numbers)
        *statistics, loss = np.split(numbers / team.size, self._ends)
        for slot, values in zip(self._statistics, statistics, strict=True):
            slot.write(values)
        solver.loss = loss.item()
