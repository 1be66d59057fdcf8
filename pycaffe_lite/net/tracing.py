"""Run graph layers on lazy tensors, and collect what they ask of the net."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor, originating_in
from pycaffe_lite.graph.view import Shape, View
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.layers.shapes import checked_shape
from pycaffe_lite.net.parameters import Parameter, stable_hash
from pycaffe_lite.net.wiring import Node

KEY_SHAPE = (4,)  # Two int64: the seed and the count of earlier passes.


@dataclass(frozen=True)
class LabelCheck:
    node: Node
    rows: int
    labels: Tensor
    classes: int
    ignored: int | None

    def count_bad(self) -> Tensor:
        labels = self.labels
        good = (labels >= 0) * (labels < self.classes) * fn.floor(labels).equals(labels)
        if self.ignored is not None:
            good = good + labels.equals(self.ignored)
        return fn.where(good, 0, 1).sum().reshape((1,))


class Trace:
    """The `Context` of the layers of one segment."""

    def __init__(self, new_view: Callable[[Shape], View], view_of: Callable[[Parameter], View]) -> None:
        self._new_view, self._view_of = new_view, view_of
        self.weights: list[Tensor] = []
        self.sources: dict[Parameter, Tensor] = {}
        self.key: Tensor | None = None
        self.states: dict[tuple[int, int], Tensor] = {}  # By the node's position, and in the order of asking.
        self.updates: dict[Tensor, Tensor] = {}  # The new value of a source or a state.
        self.checks: list[LabelCheck] = []
        self._targets: dict[Tensor, Tensor] = {}
        self._asked: Counter[str] = Counter()

    def run(self, node: Node, bottoms: Sequence[Tensor]) -> list[Tensor]:
        """Return the node's tops."""
        assert isinstance(node.layer, GraphLayer)
        self._node, self._rows = node, (bottoms[0].shape or (1,))[0] if bottoms else 1
        self._asked.clear()
        with node.blamed(), originating_in(node.name):
            check_declaration(node, [bottom.shape for bottom in bottoms])
            self.weights = [self._weight(blob.parameter, blob.shape) for blob in node.blobs]
            result = node.layer.forward(self, *bottoms)
            tops = [result] if isinstance(result, Tensor) else list(result)
            if len(tops) < len(node.tops):
                raise CaffeError(f"it makes {len(tops)} top(s) here, but {len(node.tops)} are named.")
            for top in tops:
                checked_shape(top.shape)
        return tops[: len(node.tops)]

    def uniform(self, shape: Shape) -> Tensor:
        if self.key is None:
            self.key = fn.source(self._new_view(KEY_SHAPE))
        node = self._node  # Layers without weights may share a name, so the position counts too.
        return fn.uniform(self.key, stable_hash(node.name, node.index, node.layer.phase, self._next("uniform")), shape)

    def state(self, shape: Shape) -> Tensor:
        state = self.states[self._node.position, self._next("state")] = fn.source(self._new_view(shape))
        self._targets[state] = state
        return state

    def update(self, weight: Tensor, value: Tensor) -> None:
        target = self._targets[weight]
        self.updates[target] = value.broadcast(weight.shape) if value.size != target.size else value
        self.updates[target] = self.updates[target].reshape(target.shape)

    def check_labels(self, labels: Tensor, classes: int, ignored: int | None) -> None:
        self.checks.append(LabelCheck(self._node, self._rows, labels, classes, ignored))

    def _weight(self, parameter: Parameter, shape: Shape) -> Tensor:
        if parameter not in self.sources:
            self.sources[parameter] = fn.source(View.dense(shape, buffer=self._view_of(parameter).buffer))
        source = self.sources[parameter]
        # A second layer with the same statistics builds on the first one's update.
        weight = (fn.detach(self.updates[source]) if source in self.updates else source).reshape(shape)
        self._targets[weight] = source
        return weight

    def _next(self, kind: str) -> int:
        self._asked[kind] += 1
        return self._asked[kind]


def check_declaration(node: Node, shapes: Sequence[Shape]) -> None:
    if node.blobs:
        has = [blob.shape for blob in node.blobs]
        needs = [tuple(weight.shape) for weight in node.layer.declare(*shapes)]
        if needs != has:
            raise CaffeError(
                f"bottoms of shape {', '.join(map(str, shapes))} need weights {needs}, but it has {has}. "
                "Give the input the size that the net was built for."
            )


def trace_shapes(node: Node, shapes: Sequence[Shape]) -> tuple[list[Shape], dict[tuple[int, int], Shape]]:
    """The shapes of a graph layer's tops and of its states. Tracing for them takes no memory."""
    trace = Trace(View.dense, lambda parameter: View.dense(parameter.value.shape))
    tops = trace.run(node, [fn.source(View.dense(shape)) for shape in shapes])
    return [top.shape for top in tops], {key: state.shape for key, state in trace.states.items()}
