"""A run of graph layers, traced and planned for one set of shapes and wanted results."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.gradient import ancestors, gradients
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.tensor import Tensor, originating_in
from pycaffe_lite.graph.view import Shape, View
from pycaffe_lite.net.arena import Arena, Slot
from pycaffe_lite.net.parameters import Parameter
from pycaffe_lite.net.tracing import Trace
from pycaffe_lite.net.wiring import Node, Value
from pycaffe_lite.simd.copying import copy_into

if TYPE_CHECKING:
    from pycaffe_lite.net.passes import BackwardPass, ForwardPass

FORWARD, BACKWARD = 0, 1


@dataclass(frozen=True)
class Request:
    """A backward phase through the nodes from position `last` down to `first`."""

    first: int
    last: int
    losses: tuple[Value, ...]  # Whose gradient is their loss weight.
    given: tuple[Value, ...]  # Whose gradient is uploaded.
    forced: bool
    overwrites: bool  # Whether parameter diffs are set, and not added to.

    def covers(self, node: Node) -> bool:
        return node.needs_backward and self.first <= node.position <= self.last


class Port:
    """A place on the device that the host copies to or from."""

    __slots__ = ("_device", "_host", "shape", "size", "view")

    def __init__(self, device: Device, view: View) -> None:
        self._device, self.view, self.shape, self.size = device, view, view.shape, view.size
        self._host = device.host_array(view)

    def put(self, values: np.ndarray) -> None:
        if self._host is None:
            self._device.upload(self.view, values)
        else:
            copy_into(self._host, values)

    def get(self, out: np.ndarray) -> np.ndarray:
        shaped = out if out.shape == self.shape else out.reshape(self.shape)
        if self._host is None:
            self._device.download(self.view, shaped)
        else:
            copy_into(shaped, self._host)
        return out

    def read(self) -> np.ndarray:
        return self.get(np.empty(self.shape, np.float32))


class Program:
    """`inputs` are the segment's bottoms, then its layers' states, then the random key: all that a pass depends on."""

    def __init__(
        self,
        device: Device,
        nodes: Sequence[Node],
        slots: Mapping[Parameter, Slot],
        shapes: Mapping[Value, Shape],
        kept: Collection[Value],
        request: Request | None,
        kept_diffs: Collection[Value],
    ) -> None:
        self.device, self.request, self.input_shapes = device, request, list(shapes.values())
        trace = Trace(device.new_view, lambda parameter: slots[parameter].view)
        inputs = {value: fn.source(device.new_view(shape)) for value, shape in shapes.items()}
        pinned = {*kept, *kept_diffs, *(request.losses + request.given if request else ())}
        tensors, leaves = _trace(trace, nodes, inputs, pinned, request)
        self.shapes = {value: tensor.shape for value, tensor in tensors.items()}
        tops = [top for node in nodes for top in node.tops]
        self.blob_shapes = list({top.name: self.shapes[top] for top in tops}.items())

        results = {value: tensors[value] for value in tops if value in kept}
        # An output is fetched at every pass. Flat, it is put in Caffe's order by the plan, far faster than by NumPy.
        read = {value for node in nodes for value in node.bottoms}
        for value in [value for value in results if value not in read]:
            results[value] = results[value].reshape((results[value].size,))
        states = {key: trace.updates.get(state, state) for key, state in trace.states.items()}
        report = _report(trace, nodes, tensors)
        updates = {source: trace.updates[source] for source in trace.sources.values() if source in trace.updates}
        shown = [*results.values(), *states.values(), *report, *(check.labels for check in trace.checks)]
        phases = [shown + _assignments(updates)]
        seeds: dict[Value, Tensor] = {}
        diffs: dict[Value, Tensor] = {}
        self.diff_slots: list[Slot] = []
        if request is not None:
            seeds = {value: fn.source(device.new_view(tensors[value].shape)) for value in request.given}
            wanted = {value: leaves.get(value, tensors[value]) for value in kept_diffs}
            starts = {(leaves.get(value, tensors[value])): seed for value, seed in seeds.items()}
            starts |= {tensors[value]: fn.full(tensors[value].shape, value.loss_weight) for value in request.losses}
            diffs, sums = self._differentiate(trace, request, starts, wanted)
            phases.append([*diffs.values(), *sums])
        clocks = {slot.arena: slot.arena.clock for slot in slots.values()}  # The plan packs the weights as they are.
        self.plan = plan = Plan(device, phases, hoist=request is None)

        def port(tensor: Tensor) -> Port:
            return Port(device, tensor.op.view if isinstance(tensor.op, ops.Source) else plan.view(tensor))

        self.is_random = trace.key is not None
        key = [] if trace.key is None else [trace.key]
        self.inputs = [port(tensor) for tensor in (*inputs.values(), *trace.states.values(), *key)]
        self.results = {value: port(tensor) for value, tensor in results.items()}
        self.states = {key: port(tensor) for key, tensor in states.items()}
        self.report = port(report[0]) if report else None
        self.checks = [(check, port(check.labels)) for check in trace.checks]
        self.seeds = [port(seed) for seed in seeds.values()]
        self.diffs = {value: port(tensor) for value, tensor in diffs.items()}

        self.updated: defaultdict[Arena, list[View]] = defaultdict(list)
        self._owners: defaultdict[Arena, list[Hashable]] = defaultdict(list)
        for parameter, source in trace.sources.items():
            slot = slots[parameter]
            self._owners[slot.arena].append(slot.view.buffer.owner)
            if source in updates:
                self.updated[slot.arena].append(slot.view)
        self.arenas = list(self._owners)
        self._clocks = {arena: clocks[arena] for arena in self.arenas}
        self.reads_what_it_updates = bool(updates) and not updates.keys().isdisjoint(
            ancestors([resolve(tensors[top]) for top in tops], operands)
        )
        # The passes whose results are in the plan's memory.
        self.forward_pass: weakref.ref[ForwardPass] | None = None
        self.backward_pass: weakref.ref[BackwardPass] | None = None

    def run_forward(self) -> None:
        if self.request is None:
            for arena, clock in self._clocks.items():
                if arena.clock != clock:
                    self._clocks[arena] = arena.clock
                    self.plan.refresh(arena.changed_since(clock, self._owners[arena]))
        self.plan.run(FORWARD)

    def _differentiate(
        self, trace: Trace, request: Request, starts: dict[Tensor, Tensor], wanted: dict[Value, Tensor]
    ) -> tuple[dict[Value, Tensor], list[Tensor]]:
        """Return the gradients of the wanted blobs, and the assignments to the parameters' diffs."""
        learners = {p: source for p, source in trace.sources.items() if p.takes_gradient(request.forced)}
        found = gradients(starts, [*wanted.values(), *learners.values()])
        sums = []
        for parameter, source in learners.items():
            if source in found or request.overwrites:
                self.diff_slots.append(parameter.diff)
                with originating_in(parameter.layer):
                    diff = fn.source(View.dense(source.shape, buffer=parameter.diff.view.buffer))
                    total = found.get(source, 0.0) if request.overwrites else diff + found[source]
                    sums.append(fn.assign({diff: total}))
        return {value: found.get(tensor, fn.full(tensor.shape, 0)) for value, tensor in wanted.items()}, sums


def _trace(
    trace: Trace, nodes: Sequence[Node], inputs: dict[Value, Tensor], pinned: set[Value], request: Request | None
) -> tuple[dict[Value, Tensor], dict[Value, Tensor]]:
    """Return the tensor of each value, and the stand-ins at which the request's gradients stop."""
    tensors = dict(inputs)
    leaves: dict[Value, Tensor] = {}
    covered: set[Value] = set()

    def bottom(value: Value, flows: bool) -> Tensor:
        if not flows:
            return fn.detach(tensors[value])
        return tensors[value] if value in covered else leaves.setdefault(value, fn.detach(tensors[value]))

    for node in nodes:
        if request is not None and request.covers(node):
            bottoms = list(map(bottom, node.bottoms, node.propagates))
            covered.update(node.tops)
        else:
            bottoms = [tensors[value] for value in node.bottoms]
        for value, top in zip(node.tops, trace.run(node, bottoms), strict=True):
            with originating_in(node.name):
                tensors[value] = fn.pin(top) if value in pinned else top
    return tensors, leaves


def _report(trace: Trace, nodes: Sequence[Node], tensors: dict[Value, Tensor]) -> list[Tensor]:
    """The loss and the number of bad labels, side by side so that they take one download."""
    losses = [(node, top) for node in nodes for top in node.tops if top.loss_weight]
    if not losses and not trace.checks:
        return []
    with originating_in((losses[-1][0] if losses else trace.checks[-1].node).name):
        terms = [tensors[top].sum().reshape((1,)) * top.loss_weight for _, top in losses]
        counts = [check.count_bad() for check in trace.checks]
        return [fn.concat([reduce(add, parts) if parts else fn.full((1,), 0) for parts in (terms, counts)], 0)]


def _assignments(updates: Mapping[Tensor, Tensor]) -> list[Tensor]:
    groups: defaultdict[tuple[str, Shape], dict[Tensor, Tensor]] = defaultdict(dict)
    for target, value in updates.items():
        groups[value.origin, target.shape][target] = value
    assignments = []
    for (origin, _), group in groups.items():
        with originating_in(origin):
            assignments.append(fn.assign(group))
    return assignments
