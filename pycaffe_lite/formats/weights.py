"""Weights files (.caffemodel). Only names and blobs are read: the structure comes from the prototxt."""

import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic, binary, hdf5
from pycaffe_lite.formats.blobs import blob_to_array, fill_blob
from pycaffe_lite.formats.compact import Stored, as_array
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.sparse import sparse_if_smaller
from pycaffe_lite.limits import MAX_MESSAGE_BYTES, MAX_PROTOTXT_BYTES
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

Layers = Iterable[tuple[caffe_pb2.LayerParameter, Sequence[Stored]]]
Diffs = Mapping[str, Sequence[np.ndarray]]

_NVIDIA_BATCH_NORM_BLOBS = 5


class PrunedBlobs(list[np.ndarray]):
    """The blobs of a layer whose first one was stored sparse, and is to stay so in any net that loads it."""


def read_weights(path: StrPath) -> dict[str, list[np.ndarray]]:
    """Return the float32 blobs of each layer that has some, by name. Old files' blobs are 4-D: see `fits`."""
    if hdf5.is_hdf5(path):
        return _read_hdf5(path)
    net = binary.read_message(path, binary.WEIGHTS)
    for layer in net.layer:
        if layer.type == "BatchNorm" and len(layer.blobs) == _NVIDIA_BATCH_NORM_BLOBS:
            raise CaffeError(
                f"Layer '{layer.name}' in {path} is NVIDIA Caffe's five-blob BatchNorm, which is not supported. "
                "Split it into BatchNorm and Scale."
            )
    layers = [*(old.layer if old.HasField("layer") else old for old in net.layers), *net.layer]
    weights = {}
    for layer in layers:
        if layer.blobs:
            # Protobuf hands back bytes for a name that is not UTF-8.
            name = layer.name.decode(errors="replace") if isinstance(layer.name, bytes) else layer.name
            weights[name] = [blob_to_array(blob, where=f"A blob of layer '{name}' in {path}") for blob in layer.blobs]
            if layer.blobs[0].HasField("sparse"):
                weights[name] = PrunedBlobs(weights[name])
    return weights


def fits(stored_shape: Sequence[int], wanted_shape: Sequence[int]) -> bool:
    """Whether a stored blob, reshaped, is a parameter of the wanted shape.

    Old blobs are always 4-D. Caffe pads them with ones in front, and the fork stores a BN vector as 1xCx1x1.
    """
    stored, wanted = tuple(stored_shape), tuple(wanted_shape)
    padded = (1,) * (4 - len(wanted)) + wanted
    return stored in (wanted, padded) or (len(wanted) == 1 and stored == (1, *wanted, 1, 1))


def check_serialisable(total_floats: int) -> None:
    """Refuse a binary snapshot of this many values, which protobuf would write and never read again."""
    if 4 * total_floats > MAX_MESSAGE_BYTES - MAX_PROTOTXT_BYTES:  # the layers' definitions need room too
        raise CaffeError(
            f"A snapshot of {total_floats:,} values ({4 * total_floats / 2**30:.1f} GiB) is past protobuf's limit of "
            "2 GiB. Set snapshot_format: HDF5, save to a name that ends in .h5, or make the model smaller."
        )


def write_weights(
    path: StrPath, net_name: str, layers: Layers, diffs: Diffs | None = None, as_hdf5: bool = False
) -> None:
    """Write each layer's definition and blobs, and the gradients in `diffs` by layer name. A .h5 name gives HDF5."""
    layers, diffs = list(layers), diffs or {}
    if as_hdf5 or hdf5.wants_hdf5(path):
        _write_hdf5(path, layers, diffs)
        return
    stored = [*(arrays for _, arrays in layers), *diffs.values()]
    check_serialisable(sum(array.size for arrays in stored for array in arrays))
    net = caffe_pb2.NetParameter(name=net_name)
    for definition, arrays in layers:
        layer = net.layer.add()
        layer.CopyFrom(definition)
        layer.ClearField("blobs")
        for index, array in enumerate(arrays):
            is_sparse = index < len(layer.param) and layer.param[index].sparse
            array = sparse_if_smaller(array) if is_sparse else array
            fill_blob(layer.blobs.add(), array, diffs[layer.name][index] if layer.name in diffs else None)
    atomic.write_bytes(path, net.SerializePartialToString())


def _read_hdf5(path: StrPath) -> dict[str, list[np.ndarray]]:
    layers: dict[str, dict[str, np.ndarray]] = {}
    for key, array in hdf5.read_arrays(path, binary.WEIGHTS, "data").items():
        if key.startswith("data/"):
            name, _, index = key.removeprefix("data/").rpartition("/")
            layers.setdefault(name, {})[index] = array
    return {name: hdf5.numbered(arrays, f"Layer '{name}' in {path}") for name, arrays in layers.items()}


def _write_hdf5(path: StrPath, layers: Layers, diffs: Diffs) -> None:
    data = {layer.name: arrays for layer, arrays in layers if len(arrays)}
    for name in data:
        first, *rest = name.split("/")
        if {first, *rest} & {"", "."} or any(part.isdigit() for part in rest):
            raise CaffeError(f"HDF5 cannot store a layer named '{name}' in {path}. Rename it, or use binary weights.")
    if any("/" in name for name in data):
        logger.warning("%s has layers with '/' in their names, which Caffe itself does not load from HDF5.", path)
    datasets = {
        f"{group}/{name}/{index}": as_array(array)
        for group, table in (("data", data), ("diff", diffs))
        for name, arrays in table.items()
        for index, array in enumerate(arrays)
    }
    hdf5.write_arrays(path, datasets, groups=["data"])
