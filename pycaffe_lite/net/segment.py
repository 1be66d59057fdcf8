"""A run of graph layers, and the programs that it has been planned as."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.net.program import Program, Request
from pycaffe_lite.net.wiring import Node, Value

# An image pyramid comes back to a dozen shapes, each with a small plan. Large plans are not worth their memory.
_CACHED_PROGRAMS = 24
_CACHED_BYTES = 256 * 2**20
_LOOKS_BEFORE_KEEPING_ALL = 2


@dataclass(frozen=True)
class Span:
    """How the backward pass of some nodes meets the blobs' diffs."""

    starts: list[Value]  # Their gradient is whatever their blob's diff holds.
    partial: list[Value]  # Layers after the span add to their gradient too.
    written: dict[str, Value]  # Each diff ends as the gradient of its blob's earliest version.

    @staticmethod
    def of(nodes: Iterable[Node], last: int) -> Span:
        nodes = [node for node in nodes if node.needs_backward]
        written: dict[str, Value] = {}
        reached: dict[Value, None] = {}
        for node in nodes:
            for value, flows in zip(node.bottoms, node.propagates, strict=True):
                if flows:
                    written.setdefault(value.name, value)
                    reached[value] = None
        latest = {top.name: top for node in nodes for top in node.tops}
        starts = [top for top in latest.values() if top not in reached]
        return Span(starts, [value for value in reached if max(value.gradient_readers) > last], written)


class Segment:
    """Only the values in `kept` reach memory. The rest are fused away, until someone looks at one."""

    def __init__(self, device: Device, nodes: Sequence[Node], net: Sequence[Node], outputs: Iterable[str]) -> None:
        self.device, self.nodes = device, nodes
        self.first, self.last = nodes[0].position, nodes[-1].position
        made = {top for node in nodes for top in node.tops}
        self.inputs = list({value: None for node in nodes for value in node.bottoms if value not in made})
        self.latest = {top.name: top for node in nodes for top in node.tops}
        self.request: Request | None = None  # The backward phase that the next forward pass plans for.
        self.slots = {blob.parameter: blob.parameter.value for node in nodes for blob in node.blobs}
        self._learns = [node.needs_backward for node in net]
        self._kept = {
            value
            for value in self.latest.values()
            if value.name in outputs or max(value.readers, default=-1) > self.last
        }
        self._kept_diffs: set[str] = set()
        self._looks = {"data": 0, "diff": 0}
        self._programs: list[Program] = []  # The most recently used first.
        self._spans: dict[tuple[int, int], Span] = {}

    def span(self, first: int, last: int) -> Span:
        if (first, last) not in self._spans:
            self._spans[first, last] = Span.of((node for node in self.nodes if first <= node.position <= last), last)
        return self._spans[first, last]

    def program(self, shapes: list[Shape], request: Request | None) -> Program:
        for program in self._programs:
            if program.input_shapes == shapes and program.request == request:
                if program is not self._programs[0]:
                    self._programs.remove(program)
                    self._programs.insert(0, program)
                return program
        affordable = sum(total <= _CACHED_BYTES for total in accumulate(old.plan.bytes for old in self._programs))
        del self._programs[min(max(affordable, 1), _CACHED_PROGRAMS - 1) :]
        self._programs.insert(0, self.plan(shapes, self._kept, request))
        return self._programs[0]

    def plan(self, shapes: list[Shape], kept: set[Value], request: Request | None) -> Program:
        diffs = []
        if request is not None:
            for name, value in self.span(request.first, request.last).written.items():
                is_foreign = value.producer < request.first or value in self.inputs
                if name in self._kept_diffs or (is_foreign and self._learns[value.producer]):
                    diffs.append(value)
        inputs = dict(zip(self.inputs, shapes, strict=True))
        return Program(self.device, self.nodes, self.slots, inputs, kept, request, diffs)

    def keep(self, name: str) -> None:
        if self.latest[name] not in self._kept:
            self._kept.update(self.latest.values() if self._look("data") else [self.latest[name]])

    def keep_diff(self, name: str) -> None:
        if name not in self._kept_diffs:
            self._kept_diffs.update([*self.latest, *(v.name for v in self.inputs)] if self._look("diff") else [name])

    def _look(self, side: str) -> bool:
        """Drop the programs, and say whether looks have become a habit."""
        self._programs.clear()
        self._looks[side] += 1
        return self._looks[side] > _LOOKS_BEFORE_KEEPING_ALL
