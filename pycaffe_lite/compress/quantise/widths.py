"""How many bits each layer's weights, bias and input get."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pycaffe_lite.compress.quantise.structure import Group, Structure, Unit
from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.layers.integer import checked_bits
from pycaffe_lite.proto import caffe_pb2

BIAS_BITS = (16, 31)


class Bits(NamedTuple):
    weights: int = 8
    activations: int = 8  # Of the layer's input.
    bias: int = 31


@dataclass(frozen=True)
class Widths:
    """`layers` has exceptions by a layer's name or type, of which the name wins. None keeps a layer in floats."""

    usual: Bits = field(default_factory=Bits)
    layers: Mapping[str, Bits | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for bits in filter(None, (self.usual, *self.layers.values())):
            checked_bits(bits.weights, "The width of the weights")
            checked_bits(bits.activations, "The width of the activations")
            if bits.bias not in BIAS_BITS:
                raise CaffeError(f"The width of the bias is {bits.bias}; set it to {BIAS_BITS[0]} or {BIAS_BITS[1]}.")

    def of(self, spec: caffe_pb2.LayerParameter) -> Bits | None:
        return self.layers.get(spec.name, self.layers.get(spec.type, self.usual))

    def floats(self, net: caffe_pb2.NetParameter) -> frozenset[str]:
        return frozenset(spec.name for spec in net.layer if self.of(spec) is None)

    def check_names(self, structure: Structure, source: str) -> None:
        anywhere = {key for node in structure.nodes for key in (node.name, node.layer.spec.type)}
        heads = {key for unit in structure.units for key in (unit.name, unit.head.layer.spec.type)}
        for key, bits in self.layers.items():
            if key not in anywhere:
                raise CaffeError(f"{source} has no layer or type '{key}'.{did_you_mean(key, anywhere)}")
            if bits and key not in heads:
                raise CaffeError(
                    f"'{key}' has no widths of its own. Name a convolution, inner product, sum or average."
                )


@dataclass(frozen=True)
class Choice:
    units: Mapping[Unit, Bits]  # Only for the weights and the bias.
    groups: Mapping[Group, int]

    @staticmethod
    def of(structure: Structure, widths: Widths) -> "Choice":
        """A blob takes the widest that its readers ask for, or its writer's if it leaves the integers."""
        units = {unit: widths.of(unit.head.layer.spec) or widths.usual for unit in structure.units}
        groups = {g: max(units[u].activations for u in g.readers or g.writers) for g in structure.groups.values()}
        return Choice(units, groups)
