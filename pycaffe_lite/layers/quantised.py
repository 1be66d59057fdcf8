"""A binary or quantised layer is the plain one, with a quantiser on its weights and another on its input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pycaffe_lite.formats.compact import Stored
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.tensor import Operand, Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.convolution import Convolution, InnerProduct, output_size
from pycaffe_lite.proto import caffe_pb2

Evaluate = Callable[[Tensor], np.ndarray]

# Each pair of bases takes one convolution of bits. It needs this many input channels for each to beat one of floats.
_CHANNELS_PER_PAIR, _MOST_PAIRS = 64, 4


class Basis(NamedTuple):
    signs: Tensor  # +1 or -1
    scale: Operand = 1.0  # One number, or one for each filter.


class Quantised(NamedTuple):
    """`value` carries the gradient. If `bases` are given, it is the sum of their signs times their scales."""

    value: Tensor
    bases: Sequence[Basis] = ()


@dataclass(frozen=True)
class Quantiser:
    """One scheme for one operand: its forward pass, its gradient and its export. This one changes nothing.

    The operand is the input (N, C, ...), or the filters or the matrix with the outputs first (K, C, ...).
    """

    def latent(self, weight: Weight) -> Weight:
        """The declaration of the weights that it quantises, given the plain layer's."""
        return weight

    def declare(self, outputs: int) -> list[Weight]:
        """Blobs of its own."""
        return []

    def forward(self, net: Context, x: Tensor, own: Sequence[Tensor]) -> Quantised:
        return Quantised(x)

    def export(
        self, w: Tensor, own: Sequence[Tensor], evaluate: Evaluate, spec: caffe_pb2.LayerParameter
    ) -> list[Stored]:
        """What a deployed model stores for the weights, and then for its own blobs. It may edit the model's `spec`."""
        return [evaluate(blob) for blob in (w, *own)]


class QuantisedLayer(GraphLayer, ABC):
    """Its blobs are the plain layer's, then those of the weight quantiser, then those of the input quantiser."""

    @abstractmethod
    def quantisers(self) -> tuple[Quantiser, Quantiser]:
        """For the weights, and for the input."""

    @property
    def is_transposed(self) -> bool:
        """Whether the first blob has the outputs on its second axis."""
        return False

    def declare(self, *bottoms: Shape) -> list[Weight]:
        (for_weights, for_input), (filters, *bias) = self.quantisers(), super().declare(*bottoms)
        outputs = filters.shape[self.is_transposed]
        return [for_weights.latent(filters), *bias, *for_weights.declare(outputs), *for_input.declare(outputs)]

    def own_blobs(self, count: int, outputs: int) -> tuple[slice, slice]:
        """Where each quantiser's blobs are among the layer's `count`."""
        first, second = (len(quantiser.declare(outputs)) for quantiser in self.quantisers())
        return slice(count - first - second, count - second), slice(count - second, count)

    def quantise(self, net: Context, x: Tensor, w: Tensor) -> tuple[Quantised, Quantised]:
        (for_weights, for_input), (first, second) = self.quantisers(), self.own_blobs(len(net.weights), w.shape[0])
        return for_input.forward(net, x, net.weights[second]), for_weights.forward(net, w, net.weights[first])


class QuantisedConvolution(QuantisedLayer, Convolution, ABC):
    def product(self, net: Context, x: Tensor, filters: Tensor, window: ops.Window, groups: int) -> Tensor:
        return multiply(*self.quantise(net, x, filters), window, groups)


class QuantisedInnerProduct(QuantisedLayer, InnerProduct, ABC):
    @property
    def is_transposed(self) -> bool:
        return bool(self.spec.inner_product_param.transpose)

    def product(self, net: Context, x: Tensor, matrix: Tensor) -> Tensor:
        return multiply(*self.quantise(net, x, matrix), ops.Window(), 1)


def multiply(x: Quantised, w: Quantised, window: ops.Window, groups: int) -> Tensor:
    """Convolution is linear, so one of floats stands for those of all pairs of bases, and gives their gradient."""
    y = fn.convolve(x.value, w.value, window, groups, output_size(window, x.value.shape[2:]))
    pairs = [(a, b) for a in x.bases for b in w.bases]
    if not 0 < len(pairs) <= min(max(w.value.shape[1] // _CHANNELS_PER_PAIR, 1), _MOST_PAIRS):
        return y
    first, *others = (
        Tensor(ops.ConvolveSigns(window, groups), [a.signs, b.signs], y.shape) * (_by_channel(b.scale) * a.scale)
        for a, b in pairs
    )
    return fn.with_gradient(sum(others, first), [y], lambda dy: [dy])


def _by_channel(scale: Operand) -> Operand:
    return scale.reshape((1, -1, *scale.shape[2:])) if isinstance(scale, Tensor) else scale
