"""Which layers of a net become integer ones, what each swallows, and which blobs must share a grid."""

import math
from dataclasses import dataclass, field
from typing import Any

from pycaffe_lite.compress.model import Model
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.integer import is_plain_sum
from pycaffe_lite.layers.registry import create_layers
from pycaffe_lite.net.wiring import Node, Value, select_layers, wire
from pycaffe_lite.proto import caffe_pb2

CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution")
# Each value that these give is one that they were given, or zero, so they serve integers as they are.
_PICKERS = ("Concat", "Dropout", "Flatten", "Permute", "Reshape", "ShuffleChannel", "Slice", "Split")


@dataclass(eq=False)
class Unit:
    """A layer and those after it that become one integer layer."""

    head: Node
    type: str  # Of that integer layer.
    affine: list[Node] = field(default_factory=list)
    activation: Node | None = None

    @property
    def name(self) -> str:
        return self.head.name

    @property
    def nodes(self) -> list[Node]:
        return [self.head, *self.affine, *filter(None, [self.activation])]

    @property
    def output(self) -> Value:
        return self.nodes[-1].tops[0]

    @property
    def has_weights(self) -> bool:
        return self.type in ("IntegerConv", "IntegerInnerProduct")


@dataclass(eq=False)
class Group:
    """Blobs with one grid, since values pass unchanged from some to others."""

    name: str
    readers: list[Unit] = field(default_factory=list)
    writers: list[Unit] = field(default_factory=list)
    # What must fit the grid. A value that a maximum drops later may as well be clipped.
    shown: set[Value] = field(default_factory=set)


def inference_nodes(model: Model) -> list[Node]:
    try:
        layers = create_layers(select_layers(model.edited(), caffe_pb2.TEST), caffe_pb2.TEST)
    except CaffeError as error:
        raise CaffeError(f"{model.source}: {error}") from error
    return wire(layers, model.source)


class Structure:
    """The layers named in `floats`, or of a type named there, are left alone."""

    def __init__(self, model: Model, floats: frozenset[str] = frozenset()) -> None:
        self.nodes = nodes = inference_nodes(model)
        free = [node for node in nodes if not node.is_added and floats.isdisjoint((node.name, node.layer.spec.type))]
        self._free = set(free)
        self.units = [self._grow(Unit(node, kind)) for node in free if (kind := _integer_type(node.layer.spec))]
        if not any(unit.has_weights for unit in self.units):
            raise CaffeError(f"{model.source} has no float Convolution or InnerProduct layer to quantise.")
        swallowed = {node for unit in self.units for node in unit.nodes}
        pickers = [node for node in free if node not in swallowed and _picks(node.layer.spec)]
        self.rounded = {unit.output for unit in self.units}  # The blobs that are on their grid without more ado.
        for node in pickers:
            if self.rounded.issuperset(node.bottoms):
                self.rounded.update(node.tops)
        pickers = [node for node in pickers if not self.rounded.isdisjoint(node.bottoms)]
        self.groups = self._group(pickers)
        exact = {node for node in pickers if self.rounded.issuperset(node.bottoms)}
        self.floats = [n for n in nodes if n.bottoms and not n.is_added and n not in swallowed and n not in exact]

    def _grow(self, unit: Unit) -> Unit:
        while len(readers := unit.output.readers) == 1 and not unit.output.loss_weight and not unit.activation:
            node = self.nodes[readers[0]]
            if node not in self._free or len(node.bottoms) > 1:
                break
            if unit.has_weights and _is_affine(node.layer.spec):
                unit.affine.append(node)
            elif limits(node.layer.spec) and (unit.has_weights or not leaks(node.layer.spec)):
                unit.activation = node
            else:
                break
        return unit

    def _group(self, pickers: list[Node]) -> dict[Value, Group]:
        members: dict[Value, set[Value]] = {}
        for node in pickers:
            joined = set().union(*(members.get(value, {value}) for value in (*node.bottoms, *node.tops)))
            members.update(dict.fromkeys(joined, joined))
        groups: dict[Value, Group] = {}
        passing = {node.position for node in pickers}
        for unit in self.units:
            for value in (*unit.head.bottoms, unit.output):
                if value not in groups:
                    values = members.get(value, {value})
                    shown = {v for v in values if not v.readers or not passing.issuperset(v.readers)}
                    groups.update(dict.fromkeys(values, Group(f"{value.name}@{value.producer}", shown=shown)))
                (groups[value].writers if value is unit.output else groups[value].readers).append(unit)
        return groups


def _integer_type(spec: Any) -> str | None:
    if spec.type in CONVOLUTIONS and len(spec.bottom) == 1 and spec.convolution_param.axis == 1:
        return "IntegerConv"
    if spec.type == "InnerProduct" and spec.inner_product_param.axis == 1:
        return "IntegerInnerProduct"
    if spec.type == "Eltwise" and len(spec.bottom) == 2 and is_plain_sum(spec.eltwise_param):
        return "IntegerAdd"
    if spec.type == "Pooling" and spec.pooling_param.pool == spec.pooling_param.AVE:
        return "IntegerAverage"
    return None


def _is_affine(spec: Any) -> bool:
    """Whether it is x * a + b, with one a and one b for each channel."""
    if spec.type in ("Scale", "Bias"):
        options = spec.scale_param if spec.type == "Scale" else spec.bias_param
        return bool(options.num_axes == 0 or (options.axis, options.num_axes) == (1, 1))
    return spec.type in ("BatchNorm", "BN") or (spec.type == "Power" and spec.power_param.power == 1)


def leaks(spec: Any) -> bool:
    return spec.type == "PReLU" or bool(spec.relu_param.negative_slope or spec.relu6_param.negative_slope)


def limits(spec: Any) -> tuple[float, float] | None:
    """The ends of an activation that is straight on either side of zero, or None for any other layer."""
    floor = -math.inf if leaks(spec) else 0.0
    ends = {"ReLU": (floor, math.inf), "PReLU": (floor, math.inf), "ReLU6": (floor, 6.0)}
    return (spec.clip_param.min, spec.clip_param.max) if spec.type == "Clip" else ends.get(spec.type)


def _picks(spec: Any) -> bool:
    if spec.type == "Pooling":
        return bool(spec.pooling_param.pool == spec.pooling_param.MAX and len(spec.top) == 1)
    if spec.type == "Eltwise":
        return bool(spec.eltwise_param.operation == spec.eltwise_param.MAX)
    return spec.type in _PICKERS or (spec.type == "ReLU" and not leaks(spec))
