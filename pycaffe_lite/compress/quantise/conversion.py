"""A float model as an integer one, and as the one that imitates that in training."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.calibration import Calibration
from pycaffe_lite.compress.quantise.folding import Folded, fold, has_channel_scales, integer_blobs
from pycaffe_lite.compress.quantise.samples import Batch
from pycaffe_lite.compress.quantise.structure import Structure, Unit, leaks, limits
from pycaffe_lite.compress.quantise.widths import Choice, Widths
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.compact import Stored
from pycaffe_lite.graph.integers import Grid
from pycaffe_lite.net.wiring import Value
from pycaffe_lite.proto import caffe_pb2

_FAKE_TYPES = {"IntegerConv": "FakeQuantizedConv", "IntegerInnerProduct": "FakeQuantizedInnerProduct"}


class Conversion:
    """A calibrated model, which can be written at any widths."""

    def __init__(self, model: Model, widths: Widths, batches: Sequence[Batch]) -> None:
        if not model.weights:
            raise CaffeError(f"{model.source} has no weights to quantise. Give its trained .caffemodel.")
        self.structure = Structure(model, widths.floats(model.net))
        widths.check_names(self.structure, model.source)
        self.calibration = Calibration(model, self.structure, batches)
        self.model = replace(model, weights={**model.weights, **self.calibration.weights})
        self.choice = Choice.of(self.structure, widths)

    @cached_property
    def _folded(self) -> dict[Unit, Folded]:
        return self._fold(self.model)

    def _fold(self, model: Model) -> dict[Unit, Folded]:
        return {unit: fold(model, unit) for unit in self.structure.units if unit.has_weights}

    def grid(self, value: Value, choice: Choice) -> Grid:
        group = self.structure.groups[value]
        return self.calibration.grid(group, choice.groups[group])

    def integer_model(self, choice: Choice, trained: Model | None = None) -> Model:
        """`trained` is what became of `training_model`. Its biases have learnt to make up for the rounding."""
        folded = self._folded if trained is None else self._fold(trained)
        swallowed = {node.name for unit in self.structure.units for node in unit.nodes}
        weights: dict[str, Sequence[Stored]] = dict((trained or self.model).weights)
        weights = {name: blobs for name, blobs in weights.items() if name not in swallowed}
        layers: dict[Any, list[caffe_pb2.LayerParameter]] = {}
        for unit in self.structure.units:
            layers.update({_key(node.layer.spec): [] for node in unit.nodes})
            layers[_key(unit.head.layer.spec)] = [self._integer_layer(unit, choice)]
            if unit.has_weights:
                source, result = (self.grid(value, choice) for value in (unit.head.bottoms[0], unit.output))
                mean = None if trained else self.calibration.means[unit.head.bottoms[0]]
                weights[unit.name] = integer_blobs(
                    folded[unit], choice.units[unit], source, result, has_channel_scales(unit), mean
                )
        return replace(self.model, net=self._replacing(layers), weights=weights)

    def training_model(self, choice: Choice) -> Model:
        """The same layers with the same weights, but rounding wherever the integer model does."""
        net = self.model.edited()
        heads = {_key(unit.head.layer.spec): unit for unit in self.structure.units if unit.has_weights}
        ends = {_key(unit.nodes[-1].layer.spec): unit for unit in self.structure.units}
        layers = []
        for spec in net.layer:
            layers.append(new := copy.deepcopy(spec))
            if unit := heads.get(_key(spec)):
                new.type = _FAKE_TYPES[unit.type]
                self._describe_weights(new, unit, choice)
                if (source := unit.head.bottoms[0]) not in self.structure.rounded:
                    new.integer_param.input.append(_message(self.grid(source, choice)))
            if unit := ends.get(_key(spec)):
                rules = {"include": spec.include, "exclude": spec.exclude}
                rounding = caffe_pb2.LayerParameter(name=f"{unit.name}_rounding", type="FakeQuantize", **rules)
                rounding.bottom[:] = rounding.top[:] = spec.top
                rounding.integer_param.output.CopyFrom(_message(self.grid(unit.output, choice)))
                layers.append(rounding)
        return replace(self.model, net=_with_layers(net, layers))

    def _integer_layer(self, unit: Unit, choice: Choice) -> caffe_pb2.LayerParameter:
        spec = copy.deepcopy(unit.head.layer.spec)
        spec.type, spec.top[:], spec.loss_weight[:] = (
            unit.type,
            [unit.output.name],
            unit.nodes[-1].layer.spec.loss_weight,
        )
        options = spec.integer_param
        options.input.extend(_message(self.grid(value, choice)) for value in unit.head.bottoms)
        options.output.CopyFrom(_message(self.grid(unit.output, choice)))
        if unit.activation:
            for name, end in zip(("min", "max"), limits(unit.activation.layer.spec) or (), strict=True):
                if math.isfinite(end):
                    setattr(options, name, end)
            if leaks(unit.activation.layer.spec):
                options.slopes = True
        if unit.has_weights:
            self._describe_weights(spec, unit, choice)
            options.bias_bits = choice.units[unit].bias
            own = spec.convolution_param if unit.type == "IntegerConv" else spec.inner_product_param
            for message, fields in (spec, ["param", "blobs"]), (own, ["weight_filler", "bias_filler", "bias_term"]):
                for field in fields:
                    message.ClearField(field)
            if any(param.sparse for param in unit.head.layer.spec.param[:1]):
                spec.param.add(sparse=True)
            if spec.inner_product_param.transpose:
                own.ClearField("transpose")
        return spec

    def _describe_weights(self, spec: caffe_pb2.LayerParameter, unit: Unit, choice: Choice) -> None:
        spec.integer_param.weight_bits = choice.units[unit].weights
        if not has_channel_scales(unit):
            spec.integer_param.per_channel = False
        if "Depthwise" in unit.head.layer.spec.type:  # Its defaults are not a Convolution's.
            outputs, inputs, *_ = self.model.weights[unit.name][0].shape
            channels = len(self.calibration.means[unit.head.bottoms[0]])
            spec.convolution_param.num_output, spec.convolution_param.group = outputs, channels // inputs

    def _replacing(self, layers: Mapping[Any, list[caffe_pb2.LayerParameter]]) -> caffe_pb2.NetParameter:
        """A layer that is listed once for each phase is replaced in each."""
        specs = []
        for old in self.model.net.layer:
            for new in map(copy.deepcopy, layers.get(_key(old), [old])):
                for field in ("include", "exclude"):
                    new.ClearField(field)
                    getattr(new, field).extend(getattr(old, field))
                specs.append(new)
        return _with_layers(self.model.edited(), specs)


def _key(spec: caffe_pb2.LayerParameter) -> tuple[str, ...]:
    return spec.name, spec.type, *spec.bottom, *spec.top


def _message(grid: Grid) -> caffe_pb2.IntegerGrid:
    return caffe_pb2.IntegerGrid(bits=grid.bits, scale=grid.scale, zero_point=grid.zero)


def _with_layers(net: caffe_pb2.NetParameter, layers: Iterable[caffe_pb2.LayerParameter]) -> caffe_pb2.NetParameter:
    net.ClearField("layer")
    net.layer.extend(layers)
    return net
