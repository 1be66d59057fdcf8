"""Turning any net into a deploy file: Input layers in, predictions out, and nothing that only training needs."""

import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

from google.protobuf import text_format

from pycaffe_lite.data.transform import read_mean
from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import BaseLayer
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.layers.sources import DummyData, FeedLayer, Input, MemoryData
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.specs import forward_only, input_layer
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

Shapes = Mapping[str, Sequence[int]]  # By the input's name. The name "" stands for the first input.
_PROBABILITIES = {"SoftmaxWithLoss": "Softmax", "SigmoidCrossEntropyLoss": "Sigmoid"}


@dataclass(eq=False)
class _Step:
    """A layer, and the steps that made its bottoms."""

    spec: caffe_pb2.LayerParameter
    makers: list["_Step"]
    is_learnt: bool  # Whether weights lie on the way to it, as they do for a prediction and not for a label.


def make_deploy(
    net: caffe_pb2.NetParameter, shapes: Shapes | None = None, outputs: Sequence[str] = (), source: str = "The net"
) -> caffe_pb2.NetParameter:
    """The TEST layers that lead to `outputs`: by default, to the net's own outputs and to what its losses score.

    A data layer becomes an Input with a batch of 1, unless `shapes` says otherwise. A softmax or sigmoid loss becomes
    its probabilities. Layers keep their names, so the same weights fit. `source` names the net in errors.
    """
    steps, latest = _connect(select_layers(deepcopy(net), caffe_pb2.TEST), source)
    for name in outputs:
        if name not in latest:
            raise CaffeError(f"{source} has no blob '{name}'.{did_you_mean(name, latest)}")
    kept = {latest[name] for name in outputs} or _predictions(steps, latest)
    for step in reversed(steps):
        if step in kept:
            kept.update(step.makers)
    if not kept:
        raise CaffeError(f"{source} predicts nothing: no layer is left without its data and its losses.")
    layers = [step.spec for step in steps if step in kept]
    used = {*outputs, *(name for spec in layers for name in spec.bottom)}
    inputs = [top for spec in layers if _is_source(spec) for top in spec.top if top in used]
    given = {name or next(iter(inputs), ""): shape for name, shape in (shapes or {}).items()}
    for name in given.keys() - inputs:
        raise CaffeError(f"{source} has no input '{name}'. Its inputs are: {', '.join(inputs)}.")

    deploy = caffe_pb2.NetParameter(name=net.name)
    for spec in map(forward_only, layers):
        deploy.layer.append(_as_input(spec, used, given, source) if _is_source(spec) else spec)
    return deploy


def with_inputs(net: caffe_pb2.NetParameter, shapes: Shapes, source: str) -> caffe_pb2.NetParameter:
    """`net` itself if it reads nothing but Input layers of the right shapes, and else its deploy form."""
    reads_data = any(_is_source(spec) and spec.type != "Input" for spec in net.layer)
    return make_deploy(net, shapes, source=source) if shapes or reads_data else net


def _kind(spec: caffe_pb2.LayerParameter) -> type[BaseLayer]:
    return LAYER_TYPES.get(spec.type, BaseLayer)


def _is_source(spec: caffe_pb2.LayerParameter) -> bool:
    is_reader = issubclass(_kind(spec), Input | FeedLayer | MemoryData | DummyData)
    return not spec.bottom and (is_reader or spec.type == "Python" or spec.type not in LAYER_TYPES)


def _is_scorer(spec: caffe_pb2.LayerParameter) -> bool:
    return _kind(spec).is_loss or spec.type == "Accuracy" or (spec.type == "Python" and any(spec.loss_weight))


def _connect(specs: Sequence[caffe_pb2.LayerParameter], source: str) -> tuple[list[_Step], dict[str, _Step]]:
    steps: list[_Step] = []
    latest: dict[str, _Step] = {}
    for spec in specs:
        for name in spec.bottom:
            if name not in latest:
                raise CaffeError(
                    f"{source}: no earlier TEST layer makes '{name}', a bottom of layer '{spec.name}'."
                    + (did_you_mean(name, latest) or " Give the net's test or deploy file.")
                )
        makers = [latest[name] for name in spec.bottom]
        has_weights = _kind(spec).declare is not BaseLayer.declare
        steps.append(_Step(spec, makers, has_weights or any(maker.is_learnt for maker in makers)))
        latest.update(dict.fromkeys(spec.top, steps[-1]))
    return steps, latest


def _predictions(steps: list[_Step], latest: dict[str, _Step]) -> set[_Step]:
    """The steps that make the outputs. Losses that stand for probabilities are rewritten on the way."""
    read = {pair for step in steps for pair in zip(step.makers, step.spec.bottom, strict=True)}
    applied = {(step.spec.type, *step.makers, *step.spec.bottom[:1]) for step in steps}
    wanted, scored = set[_Step](), set[_Step]()
    for step in steps:
        spec = step.spec
        if _is_scorer(spec) or not scored.isdisjoint(step.makers):
            scored.add(step)
            wanted.update(maker for maker in step.makers if maker.is_learnt and maker not in scored)
        elif spec.type == "Silence":
            learnt = [(maker, name) for maker, name in zip(step.makers, spec.bottom, strict=True) if maker.is_learnt]
            step.makers, spec.bottom[:] = [maker for maker, _ in learnt], [name for _, name in learnt]
            wanted.update([step] if learnt else [])
        elif not _is_source(spec) and any((step, top) not in read for top in spec.top):
            wanted.add(step)
    for step in steps:
        kind = _PROBABILITIES.get(step.spec.type)
        if kind and step.makers and (key := (kind, step.makers[0], step.spec.bottom[0])) not in applied:
            applied.add(key)
            name = "prob" if "prob" not in latest else f"{step.spec.name}_prob"
            spec = caffe_pb2.LayerParameter(name=name, type=kind, bottom=step.spec.bottom[:1], top=[name])
            if step.spec.softmax_param.HasField("axis"):
                spec.softmax_param.axis = step.spec.softmax_param.axis
            step.spec, step.makers, latest[name] = spec, step.makers[:1], step
            wanted.add(step)
    return wanted


def _as_input(spec: caffe_pb2.LayerParameter, used: set[str], given: Shapes, source: str) -> caffe_pb2.LayerParameter:
    tops = [top for top in spec.top if top in used]
    shapes = {**({} if given.keys() >= set(tops) else _own_shapes(spec, tops, source)), **given}
    transform = spec.transform_param
    arithmetic = {
        field.name: value for field, value in transform.ListFields() if field.name.startswith(("mean", "scale"))
    }
    if arithmetic:
        settings = text_format.MessageToString(caffe_pb2.TransformationParameter(**arithmetic), as_one_line=True)
        logger.info("The input '%s' takes (pixel - mean) * scale, with %s. Colour is BGR.", spec.top[0], settings)
    return input_layer(spec.name, {top: shapes[top] for top in tops})


def _own_shapes(spec: caffe_pb2.LayerParameter, tops: list[str], source: str) -> dict[str, Shape]:
    try:
        alone = Net(caffe_pb2.NetParameter(layer=[spec]), caffe_pb2.TEST, source=source)
    except CaffeError as error:
        if tops == spec.top[:1] and (shape := _stated_shape(spec)):
            return {tops[0]: shape}
        example = " ".join(f"--input_shape={top}=1x3x32x32" for top in tops)
        raise CaffeError(f"{error}\nOr give the shapes of its tops, as in {example}") from error
    alone.close()
    return {name: blob.shape if spec.type == "Input" else (1, *blob.shape[1:]) for name, blob in alone.blobs.items()}


def _stated_shape(spec: caffe_pb2.LayerParameter) -> Shape | None:
    """The shape of an image layer's batch of one, where the layer tells it without its data."""
    transform, listed = spec.transform_param, spec.image_data_param
    channels = {"CompactData": 1, "ImageData": 3 if listed.is_color else 1}.get(spec.type, 0)
    channels = 3 if transform.force_color or len(transform.mean_value) == 3 else 1 if transform.force_gray else channels
    height, width = listed.new_height, listed.new_width
    if transform.mean_file and not (channels and transform.crop_size):
        try:
            channels, height, width = read_mean(transform.mean_file).shape
        except CaffeError:
            return None
    shape = (1, channels, transform.crop_size or height, transform.crop_size or width)
    return shape if all(shape) else None
