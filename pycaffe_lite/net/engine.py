"""Runs nodes as stages: host layers, and the compiled segments between them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from math import prod

import numpy as np

from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import HostLayer
from pycaffe_lite.layers.sources import Input
from pycaffe_lite.net import feeds
from pycaffe_lite.net.blob import Blob
from pycaffe_lite.net.draws import Draws
from pycaffe_lite.net.host import HostStage
from pycaffe_lite.net.parameters import Parameters, create_blobs
from pycaffe_lite.net.passes import BackwardPass, ForwardPass
from pycaffe_lite.net.program import FORWARD, Request
from pycaffe_lite.net.segment import Segment
from pycaffe_lite.net.tracing import trace_shapes
from pycaffe_lite.net.wiring import Node, Value, mark_gradient_flow, output_names

_CACHED_ROUTES = 16


@dataclass(frozen=True)
class Route:
    """The stages that run a range of nodes. Sources come first, so that they split no segment."""

    first: int
    last: int
    stages: list[HostStage | Segment]
    reads_data: bool


class Engine:
    def __init__(self, nodes: Sequence[Node], device: Device, seed: int, forced: bool, trains: bool) -> None:
        self.nodes, self.device, self.forced, self._trains = nodes, device, forced, trains
        self.draws = Draws(seed)
        self.parameters = Parameters(device)
        self.outputs = output_names(nodes)
        self.has_loss = any(top.loss_weight for node in nodes for top in node.tops)
        self.blobs = {top.name: Blob(top.name, top.loss_weight) for node in nodes for top in node.tops}
        self._hosts = {node: HostStage(node, self.blobs) for node in nodes if isinstance(node.layer, HostLayer)}
        self._passes: list[ForwardPass | None] = [None] * len(nodes)  # The one that last ran each node.
        self.states: dict[tuple[int, int], np.ndarray] = {}  # What recurrent layers carry from pass to pass.
        self._summed_from: dict[Value, int] = {}  # A diff holds what the layers from this position on add to it.
        shapes = self.reshape(set_up=True)
        self._origins = feeds.trace_rows(nodes, shapes)
        self._report_transfers(shapes)
        self.parameters.place()
        mark_gradient_flow(nodes, forced)
        self.generation = 0  # Moves when parameters are replaced.
        self.forget_plans()

    def _report_transfers(self, shapes: dict[Value, Shape]) -> None:
        nodes = [node for node in self._hosts if not node.is_source]
        if nodes:
            words = sum(prod(shapes[value]) for node in nodes for value in (*node.bottoms, *node.tops))
            self.device.report_transfers([node.name for node in nodes], words)

    def forget_plans(self) -> None:
        self.generation += 1
        self._routes: dict[tuple[int, int], Route] = {}
        self._segments: dict[tuple[int, int], Segment] = {}
        self.whole = self.route(0, len(self.nodes) - 1)
        self._segments = {(stage.first, stage.last): stage for stage in self.whole.stages if isinstance(stage, Segment)}
        if self._trains:
            for segment in self._segments.values():
                segment.request = self._request(segment, segment.first, segment.last, overwrites=False)

    def reshape(self, set_up: bool = False) -> dict[Value, Shape]:
        """Carry the shapes of the inputs through the net."""
        shapes: dict[Value, Shape] = {}
        for node in self.nodes:
            bottoms = [shapes[value] for value in node.bottoms]
            if set_up:
                self._set_up(node, bottoms)
            if host := self._hosts.get(node):
                with node.blamed():
                    host.layer.reshape(host.bottoms, host.tops)
            else:
                tops, states = trace_shapes(node, bottoms)
                self.states = {key: np.zeros(shape, np.float32) for key, shape in states.items()} | self.states
                for top, shape in zip(node.tops, tops, strict=True):
                    self.blobs[top.name].shape = shape
            shapes |= {top: self.blobs[top.name].shape for top in node.tops}
        return shapes

    def _set_up(self, node: Node, bottoms: list[Shape]) -> None:
        with node.blamed():
            node.blobs = create_blobs(node.name, node.layer.declare(*bottoms), self.draws.seed)
            if host := self._hosts.get(node):
                host.layer.blobs, host.layer.seed = node.blobs, self.draws.seed
                host.layer.setup(host.bottoms, host.tops)
            self.parameters.add(node.layer.spec, node.blobs)

    def route(self, first: int, last: int) -> Route:
        if (first, last) not in self._routes:
            nodes = [node for node in self.nodes[first : last + 1] if not isinstance(node.layer, Input)]
            stages: list[HostStage | Segment] = [self._hosts[node] for node in nodes if node.is_source]
            reads_data = bool(stages)
            for host, group in groupby((node for node in nodes if not node.is_source), self._hosts.get):
                run = list(group)
                known = self._segments.get((run[0].position, run[-1].position))
                stages.append(host or known or Segment(self.device, run, self.nodes, self.outputs))
            if len(self._routes) >= _CACHED_ROUTES:
                del self._routes[next(iter(self._routes))]
            self._routes[first, last] = Route(first, last, stages, reads_data)
        return self._routes[first, last]

    def forward(self, route: Route, rows: int | None = None) -> float:
        """Return the loss. `rows` cuts the batch of each data layer short."""
        self.draws.begin(route.first, route.last, route.reads_data)
        loss = 0.0
        for stage in route.stages:
            if isinstance(stage, HostStage):
                stage.forward(self.draws, rows)
                loss += stage.loss()
            elif (run := self._forward_segment(stage)).program.report is not None:
                loss += self._checked_loss(run, run.program.report.read())
        return loss

    def train(self, clear: bool) -> float:
        """Forward and backward. With `clear`, the parameters' diffs start from zero.

        It waits only for the loss, so the next step is prepared while a GPU is still going backward.
        """
        segments = list(self._segments.values())
        overwrites = clear and len(segments) == 1 and not any(node.blobs for node in self._hosts)
        if clear and not overwrites:
            self.parameters.diffs.clear()
        for blob in self.blobs.values():
            blob.gradient.pending = None
        for segment in segments:
            segment.request = self._request(segment, segment.first, segment.last, overwrites)
        self.draws.begin(0, self.whole.last, True)
        runs, loss = {}, 0.0
        for stage in self.whole.stages:
            if isinstance(stage, HostStage):
                stage.forward(self.draws, None)
                loss += stage.loss()
            else:
                runs[stage] = self._forward_segment(stage)
        later = self.device.download_later
        reports = [(run, later(run.program.report.view)) for run in runs.values() if run.program.report]
        for stage in reversed(self.whole.stages):
            if isinstance(stage, Segment):
                self._backward_segment(runs[stage], stage.first, stage.last, overwrites)
            elif stage.node.needs_backward:
                self._backward_host(stage)
        return loss + sum(self._checked_loss(run, wait()) for run, wait in reports)

    def _forward_segment(self, segment: Segment) -> ForwardPass:
        blobs, inputs, shapes = self.blobs, [], []
        for value in segment.inputs:
            blob = blobs[value.name]
            inputs.append(blob.values.array(blob.shape))
            shapes.append(blob.shape)
        program = segment.program(shapes, segment.request)
        if program.states:
            inputs += [self._state(key, port.shape) for key, port in program.states.items()]
        if program.is_random:
            inputs.append(self.draws.key())

        # Taking over the blobs lets go of the previous pass, so that nothing is saved for its sake.
        run = ForwardPass(segment, program)
        self._passes[segment.first : segment.last + 1] = [run] * (segment.last + 1 - segment.first)
        lent = []
        for name, shape in program.blob_shapes:
            blob = blobs[name]
            blob.shape, side = shape, blob.values
            side.pending = run
            if side.was_lent:
                lent.append(blob)
        run.run(inputs)
        if program.states:
            self.states |= {key: port.read() for key, port in program.states.items()}
        for blob in lent:
            blob.values.update_if_held(blob.shape)
        return run

    def _state(self, key: tuple[int, int], shape: Shape) -> np.ndarray:
        state = self.states.get(key)
        return np.zeros(shape, np.float32) if state is None or state.shape != shape else state

    def _checked_loss(self, run: ForwardPass, report: np.ndarray) -> float:
        loss, bad_labels = report.tolist()
        for check, port in run.program.checks if bad_labels else ():
            if error := feeds.bad_label(check, port.read(), self._origins):
                raise error
        return loss

    def backward(self, first: int, last: int) -> list[BackwardPass]:
        """Each node goes backward in the pass that last ran it forward."""
        nodes = self.nodes[first : last + 1][::-1]
        done = []
        for stage, group in groupby(
            (node for node in nodes if not node.is_source),
            lambda node: self._hosts.get(node) or self._passes[node.position],
        ):
            members = list(group)
            if not any(node.needs_backward for node in members):
                continue
            if stage is None:
                raise members[0].error("it has not run forward yet. Call forward() before backward().")
            if isinstance(stage, HostStage):
                self._backward_host(stage)
            elif backward := self._backward_segment(stage, members[-1].position, members[0].position, overwrites=False):
                done.append(backward)
        for node, host in self._hosts.items():
            if node.is_source and node.needs_backward and first <= node.position <= last:
                self._backward_host(host)
        return done

    def _request(self, segment: Segment, first: int, last: int, overwrites: bool) -> Request | None:
        span = segment.span(first, last)
        given = [v for v in span.starts if v.gradient_readers or not self.blobs[v.name].gradient.is_untouched]
        losses = [value for value in span.starts if value.loss_weight and value not in given]
        if not (given or losses or span.partial):
            return None
        return Request(first, last, tuple(losses), (*given, *span.partial), self.forced, overwrites)

    def _backward_segment(self, run: ForwardPass, first: int, last: int, overwrites: bool) -> BackwardPass | None:
        segment = run.segment
        if (request := self._request(segment, first, last, overwrites)) is None:
            return None
        segment.request, partial, seeds = request, segment.span(first, last).partial, []
        for value in request.given:
            shape = run.program.shapes[value]
            is_stale = value in partial and self._summed_from.get(value, -1) <= last
            seeds.append(np.zeros(shape, np.float32) if is_stale else self.blobs[value.name].gradient.copy(shape))
        backward = BackwardPass(run, request, seeds)
        backward.run()
        for name, value in backward.written.items():
            blob = self.blobs[name]
            blob.gradient.pending, self._summed_from[value] = backward, first
            if blob.gradient.was_lent:
                blob.gradient.update_if_held(blob.shape)
        return backward

    def _backward_host(self, host: HostStage) -> None:
        node, earlier = host.node, {}
        for value, blob, flows in zip(node.bottoms, host.bottoms, node.propagates, strict=True):
            if flows and self._summed_from.get(value, -1) > node.position:
                earlier[blob] = blob.gradient.copy(blob.shape)
            if flows and blob not in host.tops:
                blob.gradient.pending = None
                blob.gradient.array(blob.shape)[...] = 0
            if flows:
                self._summed_from[value] = node.position
        with node.blamed():
            host.layer.backward(host.tops, list(node.propagates), host.bottoms)
        for blob, diff in earlier.items():
            blob.diff += diff

    def first_unsound(self) -> Node | None:
        """The first layer whose tops, in the last pass, were not all finite."""
        for stage in self.whole.stages:
            if isinstance(stage, Segment):
                if (run := self._passes[stage.first]) and (node := run.first_unsound()):
                    return node
            elif not all(np.isfinite(top.data).all() for top in stage.tops if top.values.pending is None):
                return stage.node
        return None

    def profile(self, repeats: int) -> tuple[Counter[str], Counter[str]]:
        """Mean seconds forward and backward for each layer, after a pass. A fused kernel counts for its first layer."""
        forward: Counter[str] = Counter()
        backward: Counter[str] = Counter()
        for stage in self.whole.stages:
            if isinstance(stage, Segment) and (run := self._passes[stage.first]):
                forward.update(run.profile(FORWARD, repeats))
        for done in self.backward(0, self.whole.last):
            backward.update(done.profile(repeats))
        for _ in range(repeats):
            self.draws.begin(0, self.whole.last, True)
            for node, host in self._hosts.items():
                with _timed(forward, node.name, repeats):
                    host.forward(self.draws, None)
                if node.needs_backward:
                    with _timed(backward, node.name, repeats):
                        self._backward_host(host)
        return forward, backward


@contextmanager
def _timed(seconds: Counter[str], name: str, repeats: int) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds.update({name: (time.perf_counter() - start) / repeats})
