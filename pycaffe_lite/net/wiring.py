"""Which layers are in a net, what each reads, and where gradients flow. Nothing here needs a shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.base import BaseLayer, Context, GraphLayer, HostLayer
from pycaffe_lite.net.parameters import BlobList
from pycaffe_lite.proto import caffe_pb2


@dataclass(eq=False)
class Value:
    """One version of a blob: an in-place layer makes another. Nodes are known by their positions."""

    name: str
    producer: int
    loss_weight: float = 0.0
    is_named: bool = True
    readers: list[int] = field(default_factory=list)
    gradient_readers: list[int] = field(default_factory=list)


@dataclass(eq=False)
class Node:
    """A layer in its place."""

    layer: BaseLayer
    source: str  # The file, for errors.
    index: int  # In `net.layers`.
    position: int  # Among the nodes, of which a weighted top can add one.
    bottoms: list[Value]
    tops: list[Value] = field(default_factory=list)
    blobs: BlobList = field(default_factory=BlobList)
    needs_backward: bool = False
    propagates: list[bool] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.layer.spec.name

    @property
    def is_source(self) -> bool:
        return isinstance(self.layer, HostLayer) and not self.bottoms

    @property
    def is_added(self) -> bool:
        return isinstance(self.layer, _LossTap)

    def error(self, cause: object) -> CaffeError:
        text = str(cause).removeprefix(f"Layer '{self.name}': ")
        return CaffeError(f"{self.source}: layer '{self.name}' ({self.layer.spec.type}): {text}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the layer's name on errors. What a user's Python layer raises passes as it is."""
        try:
            yield
        except (CaffeError, ValueError) as error:
            if isinstance(error, ValueError) and isinstance(self.layer, HostLayer):
                raise
            raise self.error(error) from error


class _LossTap(GraphLayer):
    def forward(self, net: Context, x: Tensor) -> Tensor:
        return x


def select_layers(message: caffe_pb2.NetParameter, phase: int) -> list[caffe_pb2.LayerParameter]:
    """The layers whose include and exclude rules admit the phase, and the net's own level and stages."""
    selected = []
    for spec in message.layer:
        if spec.include and spec.exclude:
            raise CaffeError(f"Layer '{spec.name}' has both include and exclude rules. Keep one kind.")
        if any(_meets(message.state, phase, rule) for rule in spec.include or spec.exclude) == bool(spec.include):
            selected.append(spec)
    return selected


def _meets(state: caffe_pb2.NetState, phase: int, rule: caffe_pb2.NetStateRule) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage).issubset(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def wire(layers: Sequence[BaseLayer], source: str) -> list[Node]:
    """Connect each bottom to the latest top of its name."""
    nodes: list[Node] = []
    latest: dict[str, Value] = {}
    last_read = {name: index for index, layer in enumerate(layers) for name in layer.spec.bottom}

    def add(layer: BaseLayer, index: int, bottoms: list[Value]) -> Node:
        nodes.append(Node(layer, source, index, len(nodes), bottoms))
        for value in bottoms:
            value.readers.append(nodes[-1].position)
        return nodes[-1]

    for index, layer in enumerate(layers):
        spec = layer.spec
        node = add(layer, index, [latest[name] for name in spec.bottom if name in latest])
        with node.blamed():
            _check_names(spec, latest)
            weights = _loss_weights(layer)
        node.tops = [Value(name, node.position) for name in spec.top]
        latest.update((top.name, top) for top in node.tops)
        if len(weights) > len(node.tops):
            node.tops.append(_unnamed(node, 0.0))
        for number, (top, weight) in enumerate(zip(node.tops, weights, strict=True)):
            is_read = last_read.get(top.name, -1) > index
            if weight and (is_read or top.name in spec.bottom):
                # The diff of this blob will hold a gradient, so its loss weight needs a blob of its own.
                tap = add(_LossTap(spec, layer.phase), index, [top])
                output = Value(f"{top.name}_{spec.name}_{number}_split_0", tap.position, weight)  # Caffe's name.
                tap.tops = [output if is_read else _unnamed(tap, weight)]
            else:
                top.loss_weight = weight
    return nodes


def _unnamed(node: Node, loss_weight: float) -> Value:
    return Value(f"(automatic {node.position})", node.position, loss_weight, is_named=False)


def _check_names(spec: caffe_pb2.LayerParameter, known: dict[str, Value]) -> None:
    for name in spec.bottom:
        if name not in known:
            advice = did_you_mean(name, known) or " Check the order of the layers, and their phases and stages."
            raise CaffeError(f"no earlier layer makes its bottom '{name}'.{advice}")
    for number, name in enumerate(spec.top):
        if (name in known and name not in spec.bottom) or name in spec.top[:number]:
            raise CaffeError(f"its top '{name}' is made twice. Rename one, or give their layers different phases.")
    if spec.propagate_down and len(spec.propagate_down) != len(spec.bottom):
        raise CaffeError(f"give propagate_down once for each of its {len(spec.bottom)} bottom(s), or not at all.")


def _loss_weights(layer: BaseLayer) -> list[float]:
    count = max(len(layer.spec.top), layer.is_loss)
    if not layer.spec.loss_weight:
        return [float(layer.is_loss and number == 0) for number in range(count)]
    if len(layer.spec.loss_weight) != count:
        raise CaffeError(f"give loss_weight once for each of its {count} top(s), or not at all.")
    return list(layer.spec.loss_weight)


def output_names(nodes: Sequence[Node]) -> list[str]:
    """The blobs that no layer reads, in alphabetical order, as in Caffe."""
    read = {value for node in nodes if not node.is_added for value in node.bottoms}
    return sorted(top.name for node in nodes for top in node.tops if top.is_named and top not in read)


def mark_gradient_flow(nodes: Sequence[Node], forced: bool) -> None:
    """Caffe's rule: a layer runs backward if something before it learns and something after it is a loss."""
    for node in nodes:
        upstream = [nodes[value.producer].needs_backward for value in node.bottoms]
        chosen = [] if node.is_added else list(node.layer.spec.propagate_down)
        node.propagates = [True] * len(upstream) if forced else chosen or upstream
        learns = any(blob.parameter.takes_gradient(forced) for blob in node.blobs)
        node.needs_backward = learns or any(node.propagates)
    for node in reversed(nodes):
        if not forced and not any(top.loss_weight or top.gradient_readers for top in node.tops):
            node.needs_backward = False
        node.propagates = [flows and node.needs_backward for flows in node.propagates]
        for value, flows in zip(node.bottoms, node.propagates, strict=True):
            if flows:
                value.gradient_readers.append(node.position)
