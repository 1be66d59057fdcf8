"""Rewriting what the fork added in the terms of BVLC Caffe 1.0, so that Caffe computes the same from the result."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.dialects import upgrade_net
from pycaffe_lite.formats.hdf5 import is_hdf5, wants_hdf5
from pycaffe_lite.formats.paths import StrPath, read_bytes, walk
from pycaffe_lite.formats.weights import read_weights, write_weights
from pycaffe_lite.limits import MAX_MESSAGE_BYTES
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

Arrays = Mapping[str, Sequence[np.ndarray]]
Layer: TypeAlias = caffe_pb2.LayerParameter

_FIRST_ADDED_FIELD = 2001
_ADDED_TYPES = frozenset(
    {"Axpy", "Clip", "CompactData", "ConvolutionDepthwise", "DepthwiseConvolution", "DetectionOutput", "Interp"}
    | {"Normalize", "Permute", "PriorBox", "ReLU6", "ShuffleChannel", "Swish", "Upsample"}
    | {"ABCConv", "ABCInnerProduct", "BinaryConv", "BinaryInnerProduct"}
    | {"Muon", "cosine"}  # A solver's type and policy.
)
_RANKS = {"InnerProduct": 2, "Flatten": 2, "Convolution": 4, "Deconvolution": 4, "Pooling": 4}


def for_caffe(net: caffe_pb2.NetParameter, weights: Arrays | None = None) -> tuple[caffe_pb2.NetParameter, Arrays]:
    """Return a net in the modern dialect with no BN and no reliance on 4-D blobs, and the weights that fit it."""
    result = deepcopy(net)
    result.ClearField("layer")
    converted: dict[str, Sequence[np.ndarray]] = {}
    taken = {name for layer in net.layer if layer.type != "BN" for name in (layer.name, *layer.top)}
    ranks: dict[str, int | None] = {}
    for original in net.layer:
        layer = deepcopy(original)
        for param in layer.param:
            param.ClearField("sparse")  # Caffe reads only dense weights.
        blobs = _in_modern_shapes(layer, (weights or {}).get(layer.name, []))
        result.layer.extend(_flattenings(layer, ranks, taken))
        for part, arrays in _split_bn(layer, blobs, taken) if layer.type == "BN" else [(layer, blobs)]:
            result.layer.append(part)
            converted |= {part.name: arrays} if arrays else {}
        rank = _RANKS.get(layer.type, ranks.get(next(iter(layer.bottom), "")))
        is_unusual = layer.inner_product_param.axis != 1 or layer.flatten_param.ListFields() or layer.type == "Reshape"
        ranks |= dict.fromkeys(layer.top, None if is_unusual else rank)
    _drop_filler_additions(result)
    return result, converted


def additions(message: caffe_pb2.NetParameter | caffe_pb2.SolverParameter) -> list[str]:
    """The layer types and fields in a net or a solver that Caffe 1.0 does not know."""
    found: set[str] = set()
    for part in walk(message):
        found.update(field.name for field, _ in part.ListFields() if field.number >= _FIRST_ADDED_FIELD)
        if part.DESCRIPTOR is Layer.DESCRIPTOR:
            found.update({part.type} & _ADDED_TYPES, ["round_mode"] * part.pooling_param.HasField("round_mode"))
        elif part.DESCRIPTOR is caffe_pb2.SolverParameter.DESCRIPTOR:
            found.update({part.type, part.lr_policy} & _ADDED_TYPES)
    return sorted(found)


def upgrade_weights_file(source: StrPath, target: StrPath) -> None:
    """Upgrade a weights file by the layer definitions that it holds itself."""
    weights = read_weights(source)
    if is_hdf5(source) or wants_hdf5(target):
        write_weights(target, "", [(Layer(name=name), arrays) for name, arrays in weights.items()])
        return
    advice = "Give its prototxt too: pycaffe-lite upgrade --model=... --weights=..."
    try:
        net = caffe_pb2.NetParameter.FromString(read_bytes(source, "weights", MAX_MESSAGE_BYTES))
    except DecodeError as error:
        raise CaffeError(f"{source} describes its layers in another fork's terms. {advice}") from error
    for layer in upgrade_net(net).layer:
        # The fork numbers PRELU and BN as Caffe numbers EXP and DECONVOLUTION.
        if layer.type == "BN" or len(layer.blobs) > {"Exp": 0, "Deconvolution": 2}.get(layer.type, len(layer.blobs)):
            raise CaffeError(f"Layer '{layer.name}' in {source} is one of the fork's own. {advice}")
    atomic.write_bytes(target, net.SerializePartialToString())


def _in_modern_shapes(layer: Layer, blobs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Old files pad every blob to 4-D. These are the types that had blobs then."""
    if not blobs or layer.type not in ("Convolution", "Deconvolution", "InnerProduct", "PReLU", "BN"):
        return list(blobs)
    first, *vectors = blobs
    if layer.type == "InnerProduct":
        first = first.reshape(first.shape[-2:])
    elif layer.type in ("PReLU", "BN"):
        first = first.reshape(() if layer.prelu_param.channel_shared and first.size == 1 else -1)
    return [first, *(vector.reshape(-1) for vector in vectors)]


def _flattenings(layer: Layer, ranks: dict[str, int | None], taken: set[str]) -> list[Layer]:
    """Flatten the 1x1 images that meet an inner product's matrix in `layer`, and make it read the results."""
    if layer.type not in ("Concat", "Eltwise") or 2 not in (ranks.get(name) for name in layer.bottom):
        return []
    added = []
    for index, name in enumerate(layer.bottom):
        if ranks.get(name) != 2:
            flat = layer.bottom[index] = _unused(f"{name}_flat", taken)
            rules = {"include": layer.include, "exclude": layer.exclude}
            added.append(Layer(name=flat, type="Flatten", bottom=[name], top=[flat], **rules))
            taken.add(flat)
            ranks[flat] = 2
    return added


def _split_bn(layer: Layer, blobs: list[np.ndarray], taken: set[str]) -> list[tuple[Layer, list[np.ndarray]]]:
    options, expected = layer.bn_param, 4 if layer.bn_param.affine else 2
    if blobs and len(blobs) != expected:
        raise CaffeError(f"The BN layer '{layer.name}' has {expected} blobs, but the weights hold {len(blobs)} for it.")
    norm = deepcopy(layer)
    norm.type = "BatchNorm"
    norm.ClearField("bn_param")
    del norm.param[: expected - 2]
    norm.batch_norm_param.eps, norm.batch_norm_param.moving_average_fraction = options.var_eps, options.decay
    if not options.moving_average:
        norm.batch_norm_param.use_global_stats = False
    # BatchNorm keeps sums and their total weight, which settles at 1 / (1 - decay). Starting there, it trains on alike.
    total = np.array([1 / (1 - options.decay) if options.decay < 1 else 1], np.float32)
    parts = [(norm, [*(blob * total for blob in blobs[-2:]), total] if blobs else [])]
    if options.affine:
        scale = Layer(name=_unused(f"{layer.name}_scale", taken), type="Scale", bottom=layer.top, top=layer.top)
        scale.MergeFrom(Layer(param=layer.param[:2], include=layer.include, exclude=layer.exclude))
        scale.scale_param.bias_term = True
        for old, new in ("scale_filler", "filler"), ("shift_filler", "bias_filler"):
            if options.HasField(old):
                getattr(scale.scale_param, new).CopyFrom(getattr(options, old))
        parts.append((scale, blobs[:2]))
    return parts


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _drop_filler_additions(net: caffe_pb2.NetParameter) -> None:
    fillers = [part for part in walk(net) if isinstance(part, caffe_pb2.FillerParameter)]
    if any(filler.negative_slope and filler.type == "msra" for filler in fillers):
        logger.warning("Caffe's msra filler has no negative_slope, so training from scratch starts a little wider.")
    for filler in fillers:
        for name in ("negative_slope", "layer_type", "source"):
            filler.ClearField(name)
