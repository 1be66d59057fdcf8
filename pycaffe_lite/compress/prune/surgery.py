"""Follow the channels through a whole model, and cut some of them out."""

from dataclasses import replace
from math import prod

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune.channels import Channels, Numbers
from pycaffe_lite.compress.prune.rules import RULES, Visit
from pycaffe_lite.layers.quantised import QuantisedLayer
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.layers.sources import FeedLayer
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.summary import summarise
from pycaffe_lite.net.wiring import Value, select_layers
from pycaffe_lite.proto import caffe_pb2

_OUTPUT = "are outputs of the net"


class Surgery:
    """`stays` is always an array that tells, for each channel's number, whether it stays."""

    def __init__(self, model: Model) -> None:
        self._model, self._message = model, model.edited()
        self.channels = Channels()
        self._visits: list[Visit] = []
        self._opaque: dict[str, str] = {}
        self._outputs: dict[str, Numbers] = {}
        self._by_name: list[tuple[str, Numbers]] = []
        test = model.build()
        self.weights = {**model.weights, **test.read_weights()}
        self._work = {row.name: row.multiply_adds for row in summarise(test) if row.multiply_adds}
        tested, trained = (select_layers(self._message, phase) for phase in (caffe_pb2.TEST, caffe_pb2.TRAIN))
        self._follow(test, tested)
        if any(
            spec not in tested and not issubclass(LAYER_TYPES.get(spec.type, object), FeedLayer) for spec in trained
        ):
            train = Net(model.net, caffe_pb2.TRAIN, weights=model.arrays(), seed=0, source=model.source)
            self.weights = {**self.weights, **train.read_weights()}
            self._follow(train, trained)
        self._pin_unfollowed([spec for spec in self._message.layer if spec not in tested and spec not in trained])
        self.units = self.channels.units()
        self.groups, left = self.channels.groups()
        self.left = {**left, **self._opaque}

    def share_of_work(self, stays: np.ndarray) -> float:
        """The share of the multiply-adds that would remain."""
        cuts = self.channels.cuts
        remaining = sum(
            work * prod(stays[numbers].mean() for numbers in cuts.get((name, 0), {}).values())
            for name, work in self._work.items()
        )
        return remaining / max(sum(self._work.values()), 1)

    def kept(self, stays: np.ndarray) -> dict[str, np.ndarray]:
        """For each convolution or inner product that loses outputs, whether each one stays."""
        return {name: stays[numbers] for name, numbers in self._outputs.items() if not stays[numbers].all()}

    def cut(self, stays: np.ndarray) -> Model:
        for visit in self._visits:
            for edit in visit.edits:
                edit(lambda numbers: int(stays[numbers].sum()))
        net = caffe_pb2.NetParameter()
        net.CopyFrom(self._message)
        for spec in net.layer:
            spec.ClearField("blobs")
        weights = {name: list(blobs) for name, blobs in self.weights.items()}
        for (name, blob), axes in self.channels.cuts.items():
            for axis, numbers in axes.items():
                weights[name][blob] = np.compress(stays[numbers], np.asarray(weights[name][blob]), axis)
        return replace(self._model, net=net, weights=weights)

    def _follow(self, net: Net, specs: list[caffe_pb2.LayerParameter]) -> None:
        channels, shapes = self.channels, net.engine.reshape()
        found: dict[Value, Numbers] = {}
        for node, spec in zip((node for node in net.engine.nodes if not node.is_added), specs, strict=True):
            visit = Visit(
                channels,
                spec,
                node.layer,
                [found[value] for value in node.bottoms],
                [shapes[value] for value in node.bottoms],
                [shapes[value] for value in node.tops],
                [blob.shape for blob in node.blobs],
            )
            can_follow = spec.type in RULES and not isinstance(node.layer, QuantisedLayer)
            tops = RULES[spec.type](visit) if can_follow and min(map(len, visit.shapes)) > 1 else None
            self._visits.append(visit)
            for value, numbers in zip(node.tops, self._pin_all(visit) if tops is None else tops, strict=True):
                found[value] = numbers
                channels.blobs.append(numbers)
                if any(len(shape) > 1 for shape in visit.blob_shapes):
                    self._outputs[spec.name] = numbers
                self._by_name.append((value.name, numbers))
                if value.loss_weight or not value.readers or any(net.engine.nodes[at].is_added for at in value.readers):
                    channels.pin(numbers, _OUTPUT)

    def _pin_all(self, visit: Visit) -> list[Numbers]:
        spec, channels = visit.spec, self.channels
        kind = "grouped " * (spec.convolution_param.group > 1) + spec.type
        where = f"'{spec.name}' ({kind})"
        is_output = spec.type in ("Accuracy", "Softmax") or LAYER_TYPES[spec.type].is_loss
        for numbers in visit.bottoms:
            channels.pin(numbers, _OUTPUT if is_output else f"are all needed by {where}")
        for blob, shape in enumerate(visit.blob_shapes):  # Another layer may share them.
            for axis, length in enumerate(shape[:2]):
                visit.cut(blob, axis, numbers := channels.new(length))
                channels.pin(numbers, f"come from weights that are shared with {where}")
        if any(len(shape) > 1 for shape in visit.blob_shapes):
            self._opaque[spec.name] = f"cannot be taken out of this {kind}"
        tops = [channels.new((*shape, 1, 1)[1]) for shape in visit.top_shapes]
        for numbers in tops:
            channels.pin(numbers, f"are tied to those of {where}")
        return tops

    def _pin_unfollowed(self, specs: list[caffe_pb2.LayerParameter]) -> None:
        """Layers of other stages and levels are not in either net, and must still fit."""
        for spec in specs:
            for name, numbers in self._by_name:
                if name in spec.bottom or name in spec.top:
                    self.channels.pin(numbers, f"are used by '{spec.name}', of another stage or level")
