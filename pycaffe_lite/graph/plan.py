"""A graph made ready to run on a device."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import memory
from pycaffe_lite.graph.device import Call, Device, Program
from pycaffe_lite.graph.schedule import Schedule
from pycaffe_lite.graph.steps import Step
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.thinning import thinned
from pycaffe_lite.graph.view import Buffer, View

_CACHED_REFRESHES = 8


class Plan:
    """One program for each phase (say forward and backward), which computes the tensors listed for it.

    Those tensors keep their values until their phase runs again. A phase may run any number of times after the ones
    before it. With `hoist`, work that depends only on buffers with an owner (packing weights, folding BatchNorm) is
    taken out of the phases and done here, and again in `refresh`.
    """

    def __init__(self, device: Device, phases: Sequence[Sequence[Tensor]], hoist: bool = False) -> None:
        self.device = device
        stand_ins = thinned(root for roots in phases for root in roots)
        schedule = Schedule(device, [[stand_ins[root] for root in roots] for roots in phases])
        self._views = {root: schedule.view(stand_in) for root, stand_in in stand_ins.items()}
        lowered = [[call for step, origin in steps for call in self._lower(step, origin)] for steps in schedule.steps]
        everything = [call for calls in lowered for call in calls]
        self._hoisted = _owners_of_steady_calls(everything) if hoist else {}
        self._calls = [[call for call in calls if call not in self._hoisted] for calls in lowered]
        self._allocate(everything)
        self._programs = [device.link(calls) for calls in self._calls]
        self._refreshes: dict[frozenset[Hashable], Program] = {}
        if self._hoisted:
            device.link(list(self._hoisted))()

    def _lower(self, step: Step, origin: str) -> list[Call]:
        try:
            return [replace(call, origin=origin) for call in self.device.lower(step)]
        except CaffeError as error:
            raise CaffeError(f"Layer '{origin}': {error}" if origin else str(error)) from error

    def _allocate(self, everything: list[Call]) -> None:
        phases_using = Counter(
            buffer for calls in self._calls for buffer in {b for call in calls for b in (*call.reads, *call.writes)}
        )
        lasting = {view.buffer for view in self._views.values()}
        lasting.update(buffer for buffer, count in phases_using.items() if count > 1)
        lasting.update(buffer for call in self._hoisted for buffer in call.writes)
        offsets, size = memory.pack(everything, lasting, self.device)
        self.bytes = 4 * size
        arena = self.device.allocate(size)
        for buffer, offset in offsets.items():
            buffer.storage = arena[offset : offset + buffer.size]
        for buffer in lasting:
            if buffer.storage is None:  # Empty, so no call touches it.
                buffer.storage = arena[:0]

    def view(self, tensor: Tensor) -> View:
        """Where one of the listed tensors is."""
        return self._views[tensor]

    def run(self, phase: int = 0) -> None:
        self._programs[phase]()

    def refresh(self, changed: Collection[Hashable]) -> None:
        """Redo the hoisted work that depends on the buffers of these owners."""
        key = frozenset(changed)
        if key not in self._refreshes:
            if len(self._refreshes) >= _CACHED_REFRESHES:
                self._refreshes.clear()
            self._refreshes[key] = self.device.link([call for call, owners in self._hoisted.items() if owners & key])
        self._refreshes[key]()

    def profile(self, phase: int, repeats: int) -> dict[str, float]:
        """Run a phase call by call, and return the mean seconds spent for each layer."""
        programs = [(call.origin, self.device.link([call])) for call in self._calls[phase]]
        seconds: defaultdict[str, float] = defaultdict(float)
        for _ in range(repeats):
            for origin, program in programs:
                start = time.perf_counter()
                program()
                self.device.synchronise()
                seconds[origin] += (time.perf_counter() - start) / repeats
        return seconds


def _owners_of_steady_calls(calls: Sequence[Call]) -> dict[Call, frozenset[Hashable]]:
    """The calls that depend on nothing but owned buffers, each with the owners that it depends on."""
    varying = object()
    depends: dict[Buffer, frozenset[Hashable]] = {}
    for call in calls:
        for buffer in call.reads:
            depends.setdefault(buffer, frozenset([varying if buffer.owner is None else buffer.owner]))
        for buffer in call.writes:
            depends[buffer] = frozenset() if buffer.storage is None else frozenset([varying])

    # Several calls may write one buffer, and then all of them must run together.
    settled = False
    while not settled:
        settled = True
        for call in calls:
            owners = frozenset().union(*(depends[buffer] for buffer in (*call.reads, *call.writes)))
            if varying in owners:
                owners = frozenset([varying])
            for buffer in call.writes:
                settled &= depends[buffer] == owners
                depends[buffer] = owners
    return {call: depends[call.writes[0]] for call in calls if varying not in depends[call.writes[0]]}
