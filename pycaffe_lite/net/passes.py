"""Passes that have run. Each lives while a blob waits for its results, and can be replayed with no side effects."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from pycaffe_lite.net.arena import Arena
from pycaffe_lite.net.program import BACKWARD, Program, Request
from pycaffe_lite.net.segment import Segment
from pycaffe_lite.net.wiring import Node


class ForwardPass:
    __slots__ = ("__weakref__", "_eras", "_saved_inputs", "program", "segment")

    def __init__(self, segment: Segment, program: Program) -> None:
        self.segment, self.program = segment, program
        self._saved_inputs: list[np.ndarray] | None = None
        self._eras = [*map(Arena.open, program.arenas)]

    def run(self, inputs: list[np.ndarray]) -> None:
        program = self.program
        self._move_in(program, inputs)
        if not program.updated:
            program.run_forward()
            return
        if not program.reads_what_it_updates:
            self._eras = []  # This pass needs no copy of what it overwrites.
        for arena in program.updated:
            arena.before_write()
        program.run_forward()
        for arena, views in program.updated.items():
            arena.wrote(views)
        if not self._eras:
            self._eras = [*map(Arena.open, program.arenas)]

    def fetch(self, name: str, out: np.ndarray) -> None:
        value = self.segment.latest[name]
        port = self.program.results.get(value)
        if port is None or not self._is_in(self.program):
            if out.size != np.prod(self.program.shapes[value]):  # The blob has been reshaped since.
                return
            self.segment.keep(name)
            self.load(self.segment.program(self.program.input_shapes, self.program.request))
            port = self.program.results[value]
        if port.size == out.size:
            port.get(out)

    def load(self, program: Program) -> None:
        """Bring `program` to where it would be had it made this pass."""
        if not self._is_in(program):
            self._move_in(program, self._saved_inputs or [port.read() for port in self.program.inputs])
            with self.rewound():
                program.run_forward()
        self.program = program

    @contextmanager
    def rewound(self) -> Iterator[None]:
        with ExitStack() as stack:
            for arena, era in zip(self.program.arenas, self._eras, strict=True):
                stack.enter_context(arena.rewound(era, self.program.updated.get(arena, ())))
            yield

    def first_unsound(self) -> Node | None:
        """The first layer that made something other than finite numbers."""
        self.load(self.segment.plan(self.program.input_shapes, set(self.program.shapes), None))
        for node in self.segment.nodes:
            if not all(np.isfinite(self.program.results[top].read()).all() for top in node.tops):
                return node
        return None

    def profile(self, phase: int, repeats: int) -> dict[str, float]:
        self.load(self.program)
        with self.rewound():
            return self.program.plan.profile(phase, repeats)

    def _is_in(self, program: Program) -> bool:
        return program.forward_pass is not None and program.forward_pass() is self

    def _move_in(self, program: Program, inputs: list[np.ndarray]) -> None:
        tenant = None if program.forward_pass is None else program.forward_pass()
        if tenant is not None and tenant.program is program and tenant._saved_inputs is None:
            tenant._saved_inputs = [port.read() for port in program.inputs]
        for index, port in enumerate(program.inputs):
            port.put(inputs[index])
        self.program, program.forward_pass = program, weakref.ref(self)


class BackwardPass:
    def __init__(self, forward: ForwardPass, request: Request, seeds: list[np.ndarray]) -> None:
        self._forward, self._request, self._seeds = forward, request, seeds
        self.written = forward.segment.span(request.first, request.last).written

    def run(self) -> None:
        self._prepare()
        program = self._program
        arenas = [*program.arenas, *(slot.arena for slot in program.diff_slots[:1])]
        for arena in arenas:
            arena.take_edits()
        program.plan.run(BACKWARD)
        if program.diff_slots:
            arenas[-1].wrote()

    def fetch(self, name: str, out: np.ndarray) -> None:
        value, program, segment = self.written[name], self._program, self._forward.segment
        if out.size != np.prod(program.shapes[value]):
            return
        if value not in program.diffs or program.backward_pass is None or program.backward_pass() is not self:
            segment.keep_diff(name)
            self._prepare()
            with self._undone():
                self._program.plan.run(BACKWARD)
        self._program.diffs[value].get(out)

    def profile(self, repeats: int) -> dict[str, float]:
        with self._undone():
            return self._program.plan.profile(BACKWARD, repeats)

    def _prepare(self) -> None:
        forward = self._forward
        self._program = program = forward.segment.program(forward.program.input_shapes, self._request)
        forward.load(program)
        for port, seed in zip(program.seeds, self._seeds, strict=True):
            port.put(seed)
        program.backward_pass = weakref.ref(self)

    @contextmanager
    def _undone(self) -> Iterator[None]:
        slots = self._program.diff_slots
        with ExitStack() as stack:
            stack.enter_context(self._forward.rewound())
            if slots:
                stack.enter_context(slots[0].arena.rewound(None, [slot.view for slot in slots]))
            yield
