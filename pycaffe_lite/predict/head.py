"""Which blob of a net is its prediction, and which layers make it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.layers.labels import ignored_label
from pycaffe_lite.proto import caffe_pb2

Layers = Sequence[caffe_pb2.LayerParameter]

_JUDGES = ("SoftmaxWithLoss", "InfogainLoss", "MultinomialLogisticLoss", "HingeLoss", "Accuracy")


@dataclass(frozen=True)
class Head:
    """`layers` make `blob`. `label` is the blob that the net itself compares it with, if there is one."""

    layers: list[caffe_pb2.LayerParameter]
    blob: str
    label: str | None
    ignored_label: int | None

    @property
    def gives_probabilities(self) -> bool:
        return self.layers[-1].type == "Softmax"


def find_head(layers: Layers, blob: str | None = None, index: int | None = None) -> Head:
    """Choose by a blob's name, by the fork's `score_index`, or else the net's main classifier.

    The name of a classification loss, or of an Accuracy layer, stands for the probabilities that it judges.
    """
    judges = [layer for layer in layers if layer.type in _JUDGES and len(layer.bottom) > 1]
    if index is not None:
        blob = _output_at(layers, index, blob)
    elif blob is None:
        blob = _main_output(layers, judges)
    judge = next((layer for layer in judges if blob in (layer.name, *layer.top[:1])), None)
    if judge is not None:
        kept, blob = _ancestors(layers[: layers.index(judge)], judge.bottom[0]), judge.bottom[0]
        if kept[-1].type != "Softmax":
            kept.append(caffe_pb2.LayerParameter(name="(probabilities)", type="Softmax", bottom=[blob]))
            kept[-1].top.append(blob := kept[-1].name)
            kept[-1].softmax_param.CopyFrom(judge.softmax_param)
    else:
        kept = _ancestors(layers, blob)
        judged = [blob, *(kept[-1].bottom if kept[-1].type == "Softmax" else ())]
        judge = next((layer for layer in judges if layer.bottom[0] in judged), None)
    if judge is None:
        return Head(kept, blob, None, None)
    options = judge.accuracy_param if judge.type == "Accuracy" else judge.loss_param
    return Head(kept, blob, judge.bottom[1], ignored_label(options))


def _outputs(layers: Layers) -> list[str]:
    unread: set[str] = set()
    for layer in layers:
        unread = unread.difference(layer.bottom).union(layer.top)
    return sorted(unread)


def _output_at(layers: Layers, index: int, blob: str | None) -> str:
    outputs = _outputs(layers)
    if blob is not None:
        raise CaffeError("Both blob and score_index choose the output. Give one.")
    if not 0 <= index < len(outputs):
        listed = ", ".join(f"{number} {name}" for number, name in enumerate(outputs))
        raise CaffeError(f"score_index is {index}, but the outputs are: {listed}.")
    return outputs[index]


def _main_output(layers: Layers, judges: Layers) -> str:
    outputs = _outputs(layers)
    computed = [layer for layer in layers if layer.bottom and not set(layer.top).isdisjoint(outputs)]
    if softmaxes := [layer for layer in computed if layer.type == "Softmax"]:
        return softmaxes[-1].top[0]
    if judges:  # An auxiliary head weighs less than the main one, or comes before it.
        return max(reversed(judges), key=lambda layer: (layer.type != "Accuracy", *(layer.loss_weight or [1]))).name
    choices = [layer.bottom[0] if layer.type.endswith("Loss") else layer.top[0] for layer in computed]
    if len(set(choices)) != 1:
        raise CaffeError(f"The net has no one output to predict. Choose with --blob: {', '.join(choices or outputs)}.")
    return choices[0]


def _ancestors(layers: Layers, blob: str) -> list[caffe_pb2.LayerParameter]:
    wanted, kept = {blob}, []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.top):
            wanted = wanted.difference(layer.top).union(layer.bottom)
            kept.append(layer)
    if not kept:
        hint = did_you_mean(blob, [top for layer in layers for top in layer.top])
        raise CaffeError(f"There is no blob '{blob}'.{hint or ' The outputs are: ' + ', '.join(_outputs(layers))}")
    return kept[::-1]
