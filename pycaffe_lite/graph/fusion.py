"""Decide which tensors reach memory, and which of those share a pass over it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pycaffe_lite.graph import ops
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.tensor import Tensor

_MAPPED = (ops.Elementwise, ops.Reduce, ops.Assign)
_EXPENSIVE = {"div", "sqrt", "exp", "log"}
_MAX_INLINE_DEPTH = 48
_MAX_OPERANDS = 16  # More streams than this run out of registers and prefetchers.
_LOOK_BACK = 8


def resolve(tensor: Tensor) -> Tensor:
    """The tensor that holds the value: aliases matter only to gradients."""
    while isinstance(tensor.op, ops.Alias):
        tensor = tensor.op.of
    return tensor


def operands(tensor: Tensor) -> list[Tensor]:
    return [resolve(operand) for operand in tensor.inputs]


def domain(tensor: Tensor) -> tuple[int, ...]:
    """The positions that are visited to compute a tensor."""
    return tensor.inputs[0].shape if isinstance(tensor.op, ops.Reduce) else tensor.shape


@dataclass(eq=False)
class Pass:
    """One walk over memory: a primitive, element-wise tensors of one domain, or the first followed by the others."""

    phase: int
    primitive: Tensor | None = None
    members: list[Tensor] = field(default_factory=list)
    leaves: dict[Tensor, None] = field(default_factory=dict)  # What the members load, in a stable order.


class Fusion:
    """Groups the tensors that `phases` need into `passes`."""

    def __init__(self, phases: Sequence[Sequence[Tensor]], free_epilogues: bool) -> None:
        self._free_epilogues = free_epilogues
        self.roots = {resolve(root) for roots in phases for root in roots}
        self._phase: dict[Tensor, int] = {}
        for phase, roots in enumerate(phases):
            for tensor in ancestors(map(resolve, roots), operands):
                self._phase.setdefault(tensor, phase)
        self.tensors = sorted(self._phase, key=lambda t: (self._phase[t], isinstance(t.op, ops.Assign), t.serial))
        self.readers: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in self.tensors:
            for operand in dict.fromkeys(operands(tensor)):
                self.readers[operand].append(tensor)

        self.stored = {tensor for tensor in self.tensors if self._must_store(tensor)}
        # For each tensor, the stored tensors whose computation reads it.
        self.users: dict[Tensor, set[Tensor]] = {}
        self._store_what_is_dear_to_repeat()
        self.passes: list[Pass] = []
        self._position: dict[Tensor, int] = {}
        for tensor in self.tensors:
            if tensor in self.stored:
                self._place(tensor)
        self._attach_epilogues()

    def _must_store(self, tensor: Tensor) -> bool:
        if tensor in self.roots or not isinstance(tensor.op, ops.Elementwise | ops.Scalar):
            return True
        is_free = isinstance(tensor.op, ops.Scalar) or tensor.op.function == "copy"
        return any(
            not isinstance(reader.op, _MAPPED) or (domain(reader) != tensor.shape and not is_free)
            for reader in self.readers[tensor]
        )

    def _store_what_is_dear_to_repeat(self) -> None:
        """A tensor that several passes read is computed again in each, unless that costs more than loading it."""
        streams: dict[Tensor, set[Tensor]] = {}
        depth: dict[Tensor, int] = {}
        dear: set[Tensor] = set()
        for tensor in self.tensors:
            if tensor not in self.stored and isinstance(tensor.op, ops.Elementwise):
                large = [operand for operand in operands(tensor) if operand.size == tensor.size]
                streams[tensor] = set().union(*(streams.get(operand, {operand}) for operand in large))
                depth[tensor] = 1 + max(depth.get(operand, 0) for operand in operands(tensor))
                if depth[tensor] > _MAX_INLINE_DEPTH or len(streams[tensor]) > _MAX_OPERANDS // 2:
                    self.stored.add(tensor)
                    del streams[tensor], depth[tensor]
                elif tensor.op.function in _EXPENSIVE or any(operand in dear for operand in large):
                    dear.add(tensor)

        for tensor in reversed(self.tensors):
            self.users[tensor] = users = set()
            for reader in self.readers[tensor]:
                users |= {reader} if reader in self.stored else self.users[reader]
            if len(users) > 1 and tensor in streams:
                loads = streams[tensor]
                is_epilogue = any(isinstance(t.op, ops.Primitive) and len(self.readers[t]) == 1 for t in loads)
                is_test = isinstance(tensor.op, ops.Elementwise) and tensor.op.function in ("gt", "ge", "eq")
                if tensor in dear or is_epilogue or (len(loads) > 1 and not is_test):
                    self.stored.add(tensor)

    def _leaves(self, tensor: Tensor) -> dict[Tensor, None]:
        reached = ancestors(operands(tensor), lambda t: [] if t in self.stored else operands(t))
        return {leaf: None for leaf in reached if leaf in self.stored}

    def _ready_at(self, tensors: Iterable[Tensor]) -> int:
        return max((self._position[tensor] for tensor in tensors), default=-1)

    def _place(self, tensor: Tensor) -> None:
        if isinstance(tensor.op, ops.Primitive):
            self._position[tensor] = len(self.passes)
            self.passes.append(Pass(self._phase[tensor], primitive=tensor))
        elif isinstance(tensor.op, (*_MAPPED, ops.Scalar)):
            leaves = self._leaves(tensor)
            earliest = max(self._ready_at(leaves), len(self.passes) - _LOOK_BACK, 0)
            hosts = (i for i in range(earliest, len(self.passes)) if self._can_join(tensor, leaves, i))
            self._position[tensor] = position = next(hosts, len(self.passes))
            if position == len(self.passes):
                self.passes.append(Pass(self._phase[tensor]))
            host = self.passes[position]
            host.leaves.update((leaf, None) for leaf in leaves if leaf not in host.members)
            host.members.append(tensor)
        else:
            self._position[tensor] = self._ready_at(operands(tensor))

    def _can_join(self, tensor: Tensor, leaves: dict[Tensor, None], position: int) -> bool:
        host = self.passes[position]
        if not host.members or host.phase != self._phase[tensor] or domain(host.members[0]) != domain(tensor):
            return False
        if isinstance(tensor.op, ops.Assign) or isinstance(host.members[0].op, ops.Assign):
            return False
        made_here = [leaf for leaf in leaves if self._position[leaf] == position]
        if any(leaf not in host.members or isinstance(leaf.op, ops.Reduce) for leaf in made_here):
            return False
        if isinstance(tensor.op, ops.Reduce) and self._free_epilogues and self._sole_primitive(host) is not None:
            return False
        shares_a_load = any(leaf in host.leaves and leaf.shape == domain(tensor) for leaf in leaves)
        return bool(made_here or shares_a_load) and len(host.leaves | leaves) + len(host.members) < _MAX_OPERANDS

    def _sole_primitive(self, host: Pass) -> Tensor | None:
        """The latest primitive that nothing but this pass reads, whole or in slices of its channels."""

        def is_slice(tensor: Tensor) -> bool:
            return isinstance(tensor.op, ops.Narrow) and tensor.op.axis == 1

        def is_private(tensor: Tensor) -> bool:
            return tensor not in self.roots and all(
                user in host.members or (is_slice(user) and is_private(user)) for user in self.users[tensor]
            )

        large = [leaf for leaf in host.leaves if leaf.shape == domain(host.members[0])]
        candidates = [
            whole
            for whole in (operands(leaf)[0] if is_slice(leaf) else leaf for leaf in large)
            if isinstance(whole.op, ops.Primitive) and self._phase[whole] == host.phase and is_private(whole)
        ]
        return max(candidates, key=lambda whole: whole.serial, default=None)

    def _attach_epilogues(self) -> None:
        for host in self.passes:
            is_plain = all(isinstance(member.op, ops.Elementwise) for member in host.members)
            if host.members and is_plain and (primitive := self._sole_primitive(host)) is not None:
                self.passes[self._position[primitive]].primitive = None
                host.primitive = primitive
        self.passes = [walk for walk in self.passes if walk.members or walk.primitive is not None]
