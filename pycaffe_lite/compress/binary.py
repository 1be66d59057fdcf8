"""Replace the latent weights of binary layers by what their quantisers export."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.compact import Coded, Stored, as_array
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.quantised import QuantisedLayer, Quantiser
from pycaffe_lite.layers.registry import create_layers
from pycaffe_lite.proto import caffe_pb2


def pack(model: Model) -> Model:
    """The same predictions, from a few bits a weight. Other layers stay as they are."""
    net, weights = model.edited(), {**model.weights, **model.build().read_weights()}
    layers = create_layers(net.layer, caffe_pb2.TEST)
    quantised = [layer for layer in layers if isinstance(layer, QuantisedLayer) and layer.spec.name in weights]
    if not quantised:
        raise CaffeError(f"{model.source} has no binary layer to pack. Train a net with BinaryConv or ABCConv layers.")
    schemes: dict[str, Quantiser | None] = {}
    for layer in layers:
        scheme = layer.quantisers()[0] if isinstance(layer, QuantisedLayer) else None
        for name in (param.name for param in layer.spec.param[:1] if param.name):
            if schemes.setdefault(name, scheme) != scheme:
                raise CaffeError(
                    f"Layer '{layer.spec.name}' shares the weights '{name}' with a layer that treats them differently, "
                    "so they cannot be packed. Rename that param."
                )
    packed = {layer.spec.name: export(layer, weights[layer.spec.name]) for layer in quantised}
    return replace(model, net=net, weights=weights | packed)


def export(layer: QuantisedLayer, blobs: Sequence[Stored]) -> list[Stored]:
    """The layer's blobs as a deployed model stores them. The layer's spec is edited to match."""
    latent = as_array(blobs[0]).T if layer.is_transposed else as_array(blobs[0])
    own, _ = layer.own_blobs(len(blobs), len(latent))
    tensors = [fn.table(as_array(blob)) for blob in blobs[own]]
    first, *exported = layer.quantisers()[0].export(fn.table(latent), tensors, evaluate, layer.spec)
    if layer.is_transposed:
        first = replace(first, codes=first.codes.T, axis=1) if isinstance(first, Coded) else as_array(first).T
    return [first, *blobs[1 : own.start], *exported, *blobs[own.stop :]]


def evaluate(tensor: Tensor) -> np.ndarray:
    """Compute a tensor of constants with the kernels that a net would use."""
    device = CpuDevice()
    plan = Plan(device, [[tensor]])
    plan.run()
    return device.host_array(plan.view(tensor)).copy()
