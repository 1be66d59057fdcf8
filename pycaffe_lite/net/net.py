"""pycaffe's Net."""

from __future__ import annotations

import logging
import os
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.devices.selection import current_device
from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats.blobs import blob_to_array
from pycaffe_lite.formats.dialects import upgrade_net
from pycaffe_lite.formats.paths import StrPath, resolve_paths
from pycaffe_lite.formats.prototxt import read_net
from pycaffe_lite.formats.weights import PrunedBlobs, read_weights, write_weights
from pycaffe_lite.graph.device import Device
from pycaffe_lite.layers.base import BaseLayer, HostLayer
from pycaffe_lite.layers.registry import create_layers
from pycaffe_lite.layers.sources import FeedLayer, Input, MemoryData
from pycaffe_lite.net.arena import Slot
from pycaffe_lite.net.batches import run_in_batches
from pycaffe_lite.net.blob import Blob, Side
from pycaffe_lite.net.draws import new_seed
from pycaffe_lite.net.engine import Engine
from pycaffe_lite.net.numbering import Numbering
from pycaffe_lite.net.parameters import Parameter
from pycaffe_lite.net.turns import Turns
from pycaffe_lite.net.wiring import select_layers, wire
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.simd.copying import copy_into

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
Weights = StrPath | Mapping[str, Sequence[np.ndarray]]
_LISTED_NAMES = 8


class Net(Numbering):
    """`Net(prototxt, caffemodel, phase)`, or `Net(prototxt, phase, weights=caffemodel, level=0, stages=[...])`.

    The net may also be a NetParameter message, and the weights a dictionary of each layer's arrays. `source` names
    such a message in errors. Without `device` and `seed`, the net follows `set_mode_gpu` and `set_random_seed`.
    """

    def __init__(
        self,
        network_file: StrPath | caffe_pb2.NetParameter,
        phase: Any = None,
        level: int | None = None,
        stages: Iterable[str] | None = None,
        weights: Weights | None = None,
        *,
        device: Device | None = None,
        seed: int | None = None,
        source: str = "The net",
    ) -> None:
        if isinstance(phase, str | bytes | os.PathLike | Mapping):  # The older form, with the weights second.
            weights, phase, level = cast(Weights, phase), level, None
        elif isinstance(level, str | os.PathLike | Mapping):
            weights, level = level, None
        if phase not in (caffe_pb2.TRAIN, caffe_pb2.TEST):
            raise CaffeError("A net needs a phase, as in Net(prototxt, caffemodel, caffe.TEST).")
        if isinstance(network_file, str | bytes | os.PathLike):
            source = os.fsdecode(network_file)
            message = load_net(source)
        else:
            message = upgrade_net(deepcopy(network_file))
        message.state.level = message.state.level if level is None else level
        message.state.stage.extend([stages] if isinstance(stages, str) else stages or ())
        self.name: str = message.name
        self.phase: int = phase
        self.source = source
        self._turns = Turns()
        try:
            self._layers = create_layers(select_layers(message, phase), phase)
        except CaffeError as error:
            raise CaffeError(f"{source}: {error}") from error
        if not self._layers:
            raise CaffeError(f"{source} has no layer for the {caffe_pb2.Phase.Name(phase)} phase and these stages.")
        self.feeds = [layer for layer in self._layers if isinstance(layer, FeedLayer)]
        weakref.finalize(self, _close, self.feeds)
        self.engine = Engine(
            wire(self._layers, source),
            device or current_device(),
            new_seed() if seed is None else seed,
            forced=message.force_backward,
            trains=phase == caffe_pb2.TRAIN,
        )
        self._publish()
        inline = {layer.spec.name: list(map(blob_to_array, layer.spec.blobs)) for layer in self._layers}
        self.engine.parameters.load({name: blobs for name, blobs in inline.items() if blobs}, source)
        if weights is not None:
            self.copy_from(weights)

    def _publish(self) -> None:
        engine, specs = self.engine, [layer.spec for layer in self._layers]
        named = {top.name: top.loss_weight for node in engine.nodes for top in node.tops if top.is_named}
        self.blobs: OrderedDict[str, Blob] = OrderedDict((name, engine.blobs[name]) for name in named)
        self.blob_loss_weights = OrderedDict(named)
        self.params = OrderedDict(engine.parameters.by_layer)
        self.inputs: list[str] = [top for layer in self._layers if isinstance(layer, Input) for top in layer.spec.top]
        self.outputs = list(engine.outputs)
        self._layer_names: list[str] = [spec.name for spec in specs]
        self.top_names = OrderedDict((spec.name, list(spec.top)) for spec in specs)
        self.bottom_names = OrderedDict((spec.name, list(spec.bottom)) for spec in specs)
        self.layers = [_as_pycaffe_shows_it(node.layer, node.blobs) for node in engine.nodes if not node.is_added]
        self.layer_dict = OrderedDict(zip(self._layer_names, self.layers, strict=True))
        self._input_names = set(self.inputs)

    @property
    def device(self) -> Device:
        return self.engine.device

    @property
    def passes(self) -> int:
        """The number of the next pass, which decides its batch and its random numbers."""
        return self.engine.draws.passes

    @passes.setter
    def passes(self, number: int) -> None:
        self.engine.draws.passes = number

    @property
    def pass_stride(self) -> int:
        """How much each pass adds to `passes`. Workers that take turns set it to their number."""
        return self.engine.draws.stride

    @pass_stride.setter
    def pass_stride(self, stride: int) -> None:
        self.engine.draws.stride = stride

    @property
    def seed(self) -> int:
        return self.engine.draws.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        if seed % 2**63 != self.seed:
            self.engine.draws.seed = seed % 2**63
            self.close()  # Data layers open their sources again, in the new order.
            for layer in self._layers:
                if isinstance(layer, HostLayer):
                    layer.seed = self.seed

    def __reduce__(self) -> NoReturn:
        raise TypeError("A net cannot be pickled or copied. Build another from its files, or from net.read_weights().")

    def close(self) -> None:
        """Release the data layers' files and threads now. Dropping the net does the same."""
        _close(self.feeds)

    def forward(
        self, blobs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **inputs: ArrayLike
    ) -> Arrays:
        """Fill the inputs, run the layers from `start` to `end`, and return copies of the outputs and `blobs`."""
        engine = self.engine
        route = engine.whole if start is None and end is None else engine.route(*self._positions(start, end))
        names = self.outputs if end is None else self.top_names[end]
        if blobs is not None:
            names = [*names, *self._known(blobs)]
        if inputs and inputs.keys() != self._input_names:
            raise CaffeError(f"forward() was given {list(inputs)}, but the inputs of the net are {self.inputs}.")
        results = {}
        with self._turns.lock:
            for name, values in inputs.items():
                blob = self.blobs[name]
                _fill(name, blob.values, blob.shape, values)
            engine.forward(route)
            for name in names:
                blob = self.blobs[name]
                results[name] = blob.values.copy(blob.shape)
        return results

    def backward(
        self, diffs: Iterable[str] | None = None, start: str | None = None, end: str | None = None, **outputs: ArrayLike
    ) -> Arrays:
        """Fill the outputs' diffs, go from `start` down to `end`, and copy out the diffs there and `diffs`."""
        first, last = self._positions(end, start)
        names = [*(self.inputs if end is None else self.bottom_names[end] or self.top_names[end]), *self._known(diffs)]
        if end is not None and end in self.blobs:
            names.append(end)  # What pycaffe returns.
        if outputs and outputs.keys() != set(self.outputs):
            raise CaffeError(f"backward() was given {list(outputs)}, but the outputs of the net are {self.outputs}.")
        with self._turns.lock:
            for name, values in outputs.items():
                _fill(name, self.blobs[name].gradient, self.blobs[name].shape, values)
            self.engine.backward(first, last)
            return {name: self.blobs[name].gradient.copy(self.blobs[name].shape) for name in names}

    def forward_all(self, blobs: Iterable[str] | None = None, **inputs: ArrayLike) -> Arrays:
        """Run any number of rows through the net, a batch at a time."""
        names = self._known(blobs)
        return run_in_batches(self._batch_size(inputs), inputs, lambda batch: [self.forward(names, **batch)])[0]

    def forward_backward_all(
        self, blobs: Iterable[str] | None = None, diffs: Iterable[str] | None = None, **arrays: ArrayLike
    ) -> tuple[Arrays, Arrays]:
        """As `forward_all`, given rows of the inputs and of the outputs' diffs. Returns the outputs and the diffs."""
        blob_names, diff_names = self._known(blobs), self._known(diffs)

        def run(batch: dict[str, Any]) -> list[Arrays]:
            inputs = {name: batch.pop(name) for name in self.inputs if name in batch}
            with self._turns.lock:
                return [self.forward(blob_names, **inputs), self.backward(diff_names, **batch)]

        outputs, gradients = run_in_batches(self._batch_size(arrays), arrays, run)
        return outputs, gradients

    def _forward(self, start: int, end: int) -> float:
        return self.engine.forward(self.engine.route(*self._node_range(start, end)))

    def _backward(self, start: int, end: int) -> None:
        self.engine.backward(*self._node_range(end, start))

    def reshape(self) -> None:
        """Carry the shapes of the inputs through the net now. `forward` does it anyway."""
        self.engine.reshape()

    def clear_param_diffs(self) -> None:
        self.engine.parameters.diffs.clear()

    def share_with(self, other: Net, stand_ins: Mapping[Parameter, Slot] | None = None) -> None:
        """Use the other net's own weights, or their `stand_ins`, for each layer of the same name."""
        if other.device is not self.device:
            raise CaffeError("Nets on different devices cannot share weights. Use save() and copy_from().")
        if self.engine.parameters.share(other.engine.parameters.slots(stand_ins)):
            self.engine.forget_plans()

    def copy_from(self, *weights: Weights, strict: bool = False) -> None:
        """Load the layers whose names match, from each file in turn. With `strict`, every layer must get weights."""
        loaded: set[str] = set()
        sources = ["the given weights" if isinstance(one, Mapping) else os.fsdecode(one) for one in weights]
        for given, source in zip(weights, sources, strict=True):
            arrays = given if isinstance(given, Mapping) else read_weights(source)
            if (arrays or self.params) and arrays.keys().isdisjoint(self.params):
                raise CaffeError(
                    f"No layer of {self.source} ({_listed(self.params)}) has weights in {source} ({_listed(arrays)}). "
                    "Layers are matched by name: check that the two belong together."
                )
            loaded |= self.engine.parameters.load(arrays, source)
            self._keep_sparse({name for name, blobs in arrays.items() if isinstance(blobs, PrunedBlobs)})
            if spoilt := [name for name in self.params if not all(np.isfinite(a).all() for a in arrays.get(name, ()))]:
                logger.warning("In %s, the weights of %s hold NaN or infinity.", source, _listed(spoilt))
        if fresh := self.engine.parameters.without_weights(loaded):
            lacking = f"{_listed(fresh)} got no weights from {', '.join(sources) or 'any file'}"
            if strict:
                raise CaffeError(f"{self.source}: {lacking}, and would run on random ones. Check the layers' names.")
            logger.warning("%s, and will keep the present ones.", lacking)

    def read_weights(self, stand_ins: Mapping[Parameter, Slot] | None = None) -> dict[str, list[np.ndarray]]:
        """A copy of each layer's parameters, or of their `stand_ins`."""
        slots = self.engine.parameters.slots(stand_ins)
        return {
            name: [slot.read().reshape(blob.shape) for slot, blob in zip(slots[name], blobs, strict=True)]
            for name, blobs in self.params.items()
        }

    def read_diffs(self) -> dict[str, list[np.ndarray]]:
        return self.read_weights({parameter: parameter.diff for parameter in self.engine.parameters.unique})

    def save(self, path: StrPath) -> None:
        """Write a .caffemodel, or HDF5 if the name ends in .h5."""
        self.save_weights(path, self.read_weights())

    def save_weights(self, path: StrPath, weights: Mapping[str, list[np.ndarray]], diffs: Any = None) -> None:
        """Write the net's layers with other values for their parameters."""
        nodes = [node for node in self.engine.nodes if not node.is_added]
        layers = [(node.layer.spec, weights[node.name] if node.blobs else []) for node in nodes]
        write_weights(path, self.name, layers, diffs)

    def save_hdf5(self, path: StrPath) -> None:
        layers = [(caffe_pb2.LayerParameter(name=name), arrays) for name, arrays in self.read_weights().items()]
        write_weights(path, self.name, layers, as_hdf5=True)

    def load_hdf5(self, path: StrPath) -> None:
        self.copy_from(path)

    def set_input_arrays(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Give the MemoryData layer its rows."""
        layer = next((layer for layer in self._layers if isinstance(layer, MemoryData)), None)
        if layer is None:
            raise CaffeError(f"set_input_arrays needs a MemoryData layer, and {self.source} has none.")
        layer.reset(data, labels)

    def _keep_sparse(self, names: set[str]) -> None:
        """Pruned weights keep their zeros even in the net as it was before pruning."""
        for node in self.engine.nodes:
            if node.name in names and node.blobs and not node.blobs[0].parameter.is_sparse:
                params = node.layer.spec.param
                (params[0] if params else params.add()).sparse = node.blobs[0].parameter.is_sparse = True
                self.engine.forget_plans()

    def _known(self, names: Iterable[str] | None) -> list[str]:
        if isinstance(names, np.ndarray) and names.dtype.kind in "fiu":
            raise CaffeError(f"Give each array by its blob's name, as in forward({(self.inputs or ['data'])[0]}=x).")
        listed = [names] if isinstance(names, str) else list(names or ())
        for name in listed:
            if name not in self.blobs:
                raise CaffeError(f"{self.source} has no blob '{name}'.{did_you_mean(name, self.blobs)}")
        return listed

    def _batch_size(self, arrays: Mapping[str, ArrayLike]) -> int:
        if not arrays:
            raise CaffeError(f"Give the rows of each input by its name: {', '.join(self.inputs)}.")
        return self.blobs[self._known(arrays)[0]].shape[0]

    def _positions(self, first: str | None, last: str | None) -> tuple[int, int]:
        names = self._layer_names
        for name in (first, last):
            if name is not None and name not in self.layer_dict:
                raise CaffeError(f"{self.source} has no layer '{name}'.{did_you_mean(name, names)}")
        low, high = 0 if first is None else names.index(first), len(names) - 1 if last is None else names.index(last)
        if low > high:
            raise CaffeError(f"Layer '{first}' comes after '{last}'. Swap start and end.")
        return self._node_range(low, high)

    def _node_range(self, first: int, last: int) -> tuple[int, int]:
        positions = [node.position for node in self.engine.nodes if first <= node.index <= last]
        if not positions:
            raise CaffeError(f"There are no layers from {first} to {last}.")
        return positions[0], positions[-1]


def load_net(path: StrPath) -> caffe_pb2.NetParameter:
    """Read a net, and find the files that it names."""
    message = read_net(path)
    resolve_paths(message, Path(path).parent)
    return message


def _fill(name: str, side: Side, shape: tuple[int, ...], values: ArrayLike) -> None:
    array = np.asarray(values)
    if array.shape != shape and array.squeeze().shape != tuple(length for length in shape if length != 1):
        raise CaffeError(
            f"Blob '{name}' has shape {shape}, but the array has {array.shape}. "
            f"To change it, call net.blobs['{name}'].reshape(*array.shape) first."
        )
    side.pending = None
    copy_into(side.array(shape), array if array.shape == shape else array.reshape(shape))


def _as_pycaffe_shows_it(layer: BaseLayer, blobs: Sequence[Any]) -> Any:
    """A layer with `type` and `blobs`. A Python layer is the user's own object, which has them already."""
    vars(layer).update(type=layer.spec.type, blobs=blobs)
    return getattr(layer, "instance", layer)


def _close(layers: list[FeedLayer]) -> None:
    for layer in layers:
        layer.close()


def _listed(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    more = f" and {len(quoted) - _LISTED_NAMES} more" if len(quoted) > _LISTED_NAMES else ""
    return ", ".join(quoted[:_LISTED_NAMES]) + more or "none"
