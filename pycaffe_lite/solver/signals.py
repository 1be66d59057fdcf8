"""Signals wait for a point at which the solver can be saved."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Literal

from pycaffe_lite.solver.observers import Observer

if TYPE_CHECKING:
    from pycaffe_lite.solver.solver import Solver

logger = logging.getLogger(__name__)

Effect = Literal["stop", "snapshot", "none"]
DEFAULT_EFFECTS: dict[str, Effect] = {"SIGINT": "stop", "SIGTERM": "stop", "SIGHUP": "snapshot"}


class SignalWatcher(Observer):
    """Both effects write a snapshot. To stop is then to raise KeyboardInterrupt, or SystemExit for other signals."""

    def __init__(self, effects: Mapping[str, Effect]) -> None:
        self._effects = {getattr(signal, name): effect for name, effect in effects.items() if hasattr(signal, name)}
        self.received: list[int] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in self._effects:
                    stack.callback(signal.signal, number, signal.signal(number, self._receive) or signal.SIG_DFL)
            yield

    def _receive(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self.received and self._effects[number] == "stop":
            raise KeyboardInterrupt  # Asked twice.
        if self._effects[number] != "none":
            self.received.append(number)

    def on_iteration(self, solver: Solver) -> None:
        mine = self.received[:]
        del self.received[: len(mine)]
        # A launcher's signal reaches the ranks at different times, and all must act at the same iteration.
        if received := [number for numbers in solver.team.exchange(mine) for number in numbers]:
            solver.snapshot()
            solver.team.exchange(None)  # No rank ends the job while the root is writing.
            for number in received:
                if self._effects[number] == "stop":
                    logger.info("Optimization stopped early.")
                    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def on_test_batch(self, solver: Solver) -> None:
        if solver.team.size == 1:  # Ranks are not in step during a test.
            self.on_iteration(solver)
