"""Batches of a net's input, and a net that shows chosen blobs for them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.specs import forward_only, input_layer
from pycaffe_lite.net.wiring import Node, Value, select_layers
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

Batch = Mapping[str, np.ndarray]
Data = StrPath | np.ndarray | Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Samples:
    batches: Sequence[Batch]
    is_test_data: bool = False


def take_samples(model: Model, records: int, data: Data | None = None, seed: int = 0) -> Samples:
    """About `records` of `data`, or else of the net's TRAIN data in a random order, or else of its TEST data."""
    training, testing = (_sources(model, phase) for phase in (caffe_pb2.TRAIN, caffe_pb2.TEST))
    if data is not None:
        return Samples(_cut(data, testing, records, model.source))
    if any(spec.type in ("Input", "MemoryData") for spec in testing):
        raise CaffeError(
            f"{model.source} has no data of its own to calibrate on. "
            "Give the net's training prototxt, or its inputs with --data FILE.npy."
        )
    has_own = {top for spec in training for top in spec.top} >= {top for spec in testing for top in spec.top}
    if has_own and _files(training) != _files(testing):
        try:
            return Samples(_read(training, caffe_pb2.TRAIN, records, seed, model.source))
        except CaffeError as error:
            logger.warning("%s", error)
    logger.warning("With no TRAIN data of its own, the net is calibrated on its TEST data.")
    return Samples(_read(testing, caffe_pb2.TEST, records, seed, model.source), is_test_data=True)


def _sources(model: Model, phase: int) -> list[caffe_pb2.LayerParameter]:
    return [forward_only(spec) for spec in select_layers(model.net, phase) if not spec.bottom]


def _files(sources: Sequence[caffe_pb2.LayerParameter]) -> set[object]:
    """Where the records come from. A layer that names no file stands for itself."""
    named = ((s, s.data_param.source or s.image_data_param.source or s.hdf5_data_param.source) for s in sources)
    return {Path(file).resolve() if file else spec.SerializeToString() for spec, file in named}


def _read(sources: list[caffe_pb2.LayerParameter], phase: int, records: int, seed: int, source: str) -> list[Batch]:
    message = caffe_pb2.NetParameter(layer=sources)
    for spec in message.layer if len(sources) == 1 else ():  # Several must stay in step.
        for options in filter(spec.HasField, ("data_param", "image_data_param", "hdf5_data_param")):
            getattr(spec, options).shuffle = spec.type != "MemoryData"
    net = Net(message, phase, seed=seed, source=source)
    try:
        first = net.forward()
        return [first, *(net.forward() for _ in range((records - 1) // len(first[sources[0].top[0]])))]
    finally:
        net.close()


def _cut(data: Data, sources: Sequence[caffe_pb2.LayerParameter], records: int, source: str) -> list[Batch]:
    given, tops = _arrays(data), [top for spec in sources for top in spec.top]
    arrays = {tops[0]: given} if isinstance(given, np.ndarray) else dict(given)
    if not arrays or not arrays.keys() <= set(tops):
        raise CaffeError(f"The data has {list(arrays)}, but the inputs of {source} are {tops}.")
    counts = {array.shape[:1] for array in arrays.values()}
    if len(counts) > 1 or counts & {(), (0,)} or any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise CaffeError("The data must be arrays of numbers, with the same number of records on their first axes.")
    stated = [shape.dim[0] for spec in sources for shape in spec.input_param.shape if shape.dim]
    count = min(records, counts.pop()[0])
    size = min(max(stated[0], 1) if stated else 32, count)
    return [{name: a[at : at + size] for name, a in arrays.items()} for at in range(0, count - size + 1, size)]


def _arrays(data: Data) -> np.ndarray | Mapping[str, np.ndarray]:
    if isinstance(data, np.ndarray | Mapping):
        return data
    try:
        loaded = np.load(data, mmap_mode="r")
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise CaffeError(
            f"Cannot read {data} as a .npy or .npz file of numbers. Check the path and the file."
        ) from error


class Probe:
    """A net that gives these values, though layers after them work in place. It has only what leads to them."""

    def __init__(self, model: Model, nodes: Sequence[Node], values: Sequence[Value], example: Batch) -> None:
        needed = {value.producer for value in values}
        for node in reversed(nodes):
            needed.update(value.producer for value in node.bottoms if node.position in needed)
        chosen = [node for node in nodes if node.position in needed]
        used = {*values, *(value for node in chosen for value in node.bottoms)}
        self._inputs = {
            _unique(top): top.name for node in chosen for top in node.tops if not node.bottoms and top in used
        }
        if missing := [name for name in self._inputs.values() if name not in example]:
            raise CaffeError(f"The data has no '{missing[0]}', which {model.source} needs. Give a .npz file with it.")
        self.input_names = list(self._inputs.values())
        shapes = {own: example[name].shape for own, name in self._inputs.items()}
        message = caffe_pb2.NetParameter(layer=[input_layer("(inputs)", shapes)])
        for node in (node for node in chosen if node.bottoms):
            spec = caffe_pb2.LayerParameter(type="Split") if node.is_added else for_inference(node)
            spec.bottom[:], spec.top[:] = map(_unique, node.bottoms), map(_unique, node.tops)
            message.layer.append(spec)
        self._outputs = [f"({number})" for number in range(len(values))]
        for name, value in zip(self._outputs, values, strict=True):
            message.layer.add(name=name, type="Split", bottom=[_unique(value)], top=[name])
        self.net = replace(model, net=message).build()

    def run(self, batches: Sequence[Batch]) -> Iterator[list[np.ndarray]]:
        for batch in batches:
            outputs = self.net.forward(None, None, None, **{own: batch[name] for own, name in self._inputs.items()})
            yield [outputs[name] for name in self._outputs]


def _unique(value: Value) -> str:
    return f"{value.name}@{value.producer}"


def for_inference(node: Node) -> caffe_pb2.LayerParameter:
    """A copy of the layer for any net, in which no record depends on the others of its batch."""
    spec = forward_only(node.layer.spec)
    spec.ClearField("phase")
    if spec.type == "BN":
        spec.bn_param.moving_average = True
    if spec.type == "BatchNorm":
        spec.batch_norm_param.use_global_stats = True
    return spec
