"""A net's parameters: sharing, multipliers, layout and loading."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.weights import fits
from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Weight
from pycaffe_lite.layers.shapes import checked_shape
from pycaffe_lite.net.arena import Arena, Slot
from pycaffe_lite.net.blob import BaseBlob
from pycaffe_lite.proto import caffe_pb2


class Parameter:
    """One array of weights, which several layers may share."""

    def __init__(self, value: Slot, learnable: bool = True, bound: float | None = None, optional: bool = False) -> None:
        self.value, self.diff = value, Slot(value.shape)
        self.learnable, self.bound, self.optional = learnable, bound, optional
        self.layer = ""  # The first that uses it.
        self.is_sparse = False  # If so, its zeros stay zero in training.
        self.multipliers: dict[str, float] = {}

    @property
    def lr_mult(self) -> float:
        return self.multipliers.get("lr_mult", 1.0) if self.learnable else 0.0

    @property
    def decay_mult(self) -> float:
        return self.multipliers.get("decay_mult", 1.0)

    @property
    def treatment(self) -> tuple[float, float, bool, float, bool]:
        """Parameters that agree in this are updated alike."""
        return self.lr_mult, self.decay_mult, self.learnable, self.bound or 0.0, self.is_sparse

    def takes_gradient(self, forced: bool) -> bool:
        return self.learnable and (forced or self.lr_mult != 0)


class ParamBlob(BaseBlob):
    """A layer's view of a parameter."""

    def __init__(self, parameter: Parameter) -> None:
        self.parameter = parameter
        self.shape = parameter.value.shape

    @property
    def data(self) -> np.ndarray:
        return self.parameter.value.lend().reshape(self.shape)

    @data.setter
    def data(self, values: np.ndarray) -> None:  # So that `blob.data -= x` works.
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self.parameter.diff.lend().reshape(self.shape)

    @diff.setter
    def diff(self, values: np.ndarray) -> None:
        self.diff[...] = values

    def read(self) -> np.ndarray:
        """A copy of the values. Unlike `data`, it tells the net that nothing will change."""
        return self.parameter.value.read().reshape(self.shape)

    def reshape(self, *shape: int) -> None:
        if shape != self.shape:
            if self.parameter.value.is_placed:
                raise CaffeError(f"A parameter of shape {self.shape} cannot become {shape}. Change the layer instead.")
            self.shape = checked_shape(shape)
            self.parameter = Parameter(Slot(self.shape))


class BlobList(list[ParamBlob]):
    """A layer's parameters."""

    def add_blob(self, *shape: int) -> None:
        """Give a Python layer one more parameter, from its `setup`."""
        self.append(ParamBlob(Parameter(Slot(checked_shape(shape)))))


def stable_hash(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def create_blobs(layer: str, weights: Sequence[Weight], seed: int) -> BlobList:
    def create(index: int, weight: Weight) -> ParamBlob:
        shape, entropy = checked_shape(weight.shape), [seed, stable_hash(layer), index]
        slot = Slot(shape, lambda: weight.fill(shape, np.random.default_rng(entropy)))
        return ParamBlob(Parameter(slot, weight.learnable, weight.bound, weight.optional))

    return BlobList(create(index, weight) for index, weight in enumerate(weights))


class Parameters:
    """`unique` lists them in Caffe's order; `in_memory` as they lie in the two flat arenas, like with like."""

    values: Arena
    diffs: Arena

    def __init__(self, device: Device) -> None:
        self.device = device
        self.by_layer: dict[str, BlobList] = {}
        self.unique: list[Parameter] = []
        self.in_memory: list[Parameter] = []
        self._named: dict[str, Parameter] = {}

    def add(self, spec: caffe_pb2.LayerParameter, blobs: BlobList) -> None:
        if not blobs:
            return
        if spec.name in self.by_layer:
            raise CaffeError("another layer with weights has this name, so a weights file cannot tell them apart.")
        if len(spec.param) > len(blobs):
            raise CaffeError(f"it has {len(spec.param)} param entries but {len(blobs)} blob(s). Remove the extra ones.")
        self.by_layer[spec.name] = blobs
        for index, blob in enumerate(blobs):
            options = spec.param[index] if index < len(spec.param) else caffe_pb2.ParamSpec()
            if options.name in self._named:
                blob.parameter = _shared(self._named[options.name], blob.shape, options)
            else:
                blob.parameter.layer = spec.name
                self.unique.append(blob.parameter)
                if options.name:
                    self._named[options.name] = blob.parameter
            blob.parameter.is_sparse |= options.sparse
            for field in filter(options.HasField, ("lr_mult", "decay_mult")):
                if blob.parameter.multipliers.setdefault(field, getattr(options, field)) != getattr(options, field):
                    raise CaffeError(f"the shared param '{options.name}' has two values of {field}. Keep one.")

    def place(self) -> None:
        self.in_memory = sorted(self.unique, key=attrgetter("treatment"))
        self.values = Arena(self.device, [parameter.value for parameter in self.in_memory])
        self.diffs = Arena(self.device, [parameter.diff for parameter in self.in_memory])

    def new_slots(self) -> dict[Parameter, Slot]:
        """One more zeroed arena with the same layout, as a solver's history needs."""
        slots = {parameter: Slot(parameter.value.shape) for parameter in self.in_memory}
        Arena(self.device, list(slots.values()))
        return slots

    def load(self, weights: Mapping[str, Sequence[np.ndarray]], source: str) -> set[str]:
        """Copy the layers whose names match, or nothing if one does not fit. Return their names."""
        for blob, values in self._pairs(weights, source):
            blob.parameter.value.write(values)
        return weights.keys() & self.by_layer.keys()

    def slots(self, stand_ins: Mapping[Parameter, Slot] | None = None) -> dict[str, list[Slot]]:
        """Where each layer's values are."""
        return {
            name: [stand_ins[blob.parameter] if stand_ins else blob.parameter.value for blob in blobs]
            for name, blobs in self.by_layer.items()
        }

    def share(self, slots: Mapping[str, Sequence[Slot]]) -> bool:
        """Use these slots for the layers whose names match, and say whether any is new."""
        new = [(blob, slot) for blob, slot in self._pairs(slots, "the other net") if blob.parameter.value is not slot]
        for blob, slot in new:
            blob.parameter.value = slot
        return bool(new)

    def without_weights(self, loaded: Iterable[str]) -> list[str]:
        """The layers that hold a parameter which none of the `loaded` layers has."""
        given = {blob.parameter for name in loaded for blob in self.by_layer[name]}
        return [name for name, blobs in self.by_layer.items() if any(blob.parameter not in given for blob in blobs)]

    def _pairs(self, others: Mapping[str, Sequence[Any]], source: str) -> list[tuple[ParamBlob, Any]]:
        pairs: list[tuple[ParamBlob, Any]] = []
        for name, blobs in self.by_layer.items():
            if name not in others:
                continue
            stored, wanted = [other.shape for other in others[name]], [blob.shape for blob in blobs]
            required = sum(not blob.parameter.optional for blob in blobs)
            if len(stored) not in (len(wanted), required) or not all(map(_fits, stored, blobs)):
                raise CaffeError(
                    f"Layer '{name}' has blobs {_listed(wanted)}, but {source} has {_listed(stored)} under that name. "
                    "To learn this layer from scratch, rename it."
                )
            pairs += zip(blobs, others[name], strict=False)
        return pairs


def _fits(stored: Shape, blob: ParamBlob) -> bool:
    return fits(stored, blob.shape) or stored == blob.parameter.value.shape


def _shared(owner: Parameter, shape: Shape, options: caffe_pb2.ParamSpec) -> Parameter:
    permissive = options.share_mode == caffe_pb2.ParamSpec.PERMISSIVE
    if shape != owner.value.shape and not (permissive and prod(shape) == prod(owner.value.shape)):
        raise CaffeError(
            f"the shared param '{options.name}' is {shape} here but {owner.value.shape} in layer '{owner.layer}'. "
            "Make them equal, or rename one."
        )
    return owner


def _listed(shapes: Iterable[Shape]) -> str:
    return ", ".join("x".join(map(str, shape)) or "1" for shape in shapes)
