"""How channels pass through each type of layer. A type with no rule keeps every channel that it touches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

import numpy as np

from pycaffe_lite.compress.prune.channels import Channels, Numbers
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.activations import POINTWISE
from pycaffe_lite.layers.convolution import Convolution, Deconvolution
from pycaffe_lite.proto import caffe_pb2

Count = Callable[[Numbers], int]  # How many of these channels stay.
Edit = Callable[[Count], None]


@dataclass
class Visit:
    """One layer, with the channels of its bottoms."""

    channels: Channels
    spec: caffe_pb2.LayerParameter
    layer: object
    bottoms: list[Numbers]
    shapes: list[Shape]
    top_shapes: list[Shape]
    blob_shapes: list[Shape]
    edits: list[Edit] = field(default_factory=list)

    def is_channels(self, axis: int) -> bool:
        return axis in (1, 1 - len(self.shapes[0]))

    def cut(self, blob: int, axis: int, numbers: Numbers) -> None:
        """One axis of one of the layer's blobs runs along these channels."""
        spec = self.spec
        self.channels.cuts[spec.name, blob][axis] = numbers
        self.channels.share((spec.name, blob, axis), numbers)  # The other phase may have a layer of this name.
        if blob < len(spec.param) and spec.param[blob].name:
            self.channels.share((spec.param[blob].name, axis, len(numbers)), numbers)

    def make_filters(self, axis: int, count: int, inputs: Numbers) -> Numbers:
        outputs = self.channels.new(count)
        self.channels.filters[self.spec.name] = axis, outputs
        self.cut(0, axis, outputs)
        self.cut(0, 1 - axis, inputs)
        if len(self.blob_shapes) > 1:
            self.cut(1, 0, outputs)
        return outputs

    def set_count(self, options: object, name: str, numbers: Numbers) -> None:
        self.edits.append(lambda count: setattr(options, name, count(numbers)))


Rule = Callable[[Visit], list[Numbers] | None]  # The channels of the tops, or None if this layer allows no change.


def convolution(visit: Visit) -> list[Numbers] | None:
    options, layer = visit.spec.convolution_param, visit.layer
    assert isinstance(layer, Convolution)
    channels = len(visit.bottoms[0])
    if not visit.is_channels(options.axis) or layer.groups(channels) not in (1, channels):
        return None
    inputs, count = visit.channels.link(*visit.bottoms), layer.outputs(channels)
    if layer.groups(channels) == 1:
        outputs = visit.make_filters(int(isinstance(layer, Deconvolution)), count, inputs)
    else:  # Depthwise: its filters go with the channels that they read.
        outputs = np.repeat(inputs, count // channels)
        visit.cut(0, 0, inputs if isinstance(layer, Deconvolution) else outputs)
        if options.bias_term:
            visit.cut(1, 0, outputs)
        visit.set_count(options, "group", inputs)
    visit.set_count(options, "num_output", outputs)
    return [outputs] * len(visit.top_shapes)


def inner_product(visit: Visit) -> list[Numbers] | None:
    options = visit.spec.inner_product_param
    if not visit.is_channels(options.axis):
        return None
    outputs = visit.make_filters(int(options.transpose), options.num_output, _flattened(visit))
    visit.set_count(options, "num_output", outputs)
    return [outputs]


def channelwise(visit: Visit) -> list[Numbers]:
    """Each channel comes from the same channel of each bottom, and each vector of weights has a value for it."""
    numbers = visit.channels.link(*visit.bottoms)
    for blob, shape in enumerate(visit.blob_shapes):
        if shape[:1] == numbers.shape and len(numbers) > 1:
            visit.cut(blob, 0, numbers)
    return [numbers] * len(visit.top_shapes)


def scale_or_bias(visit: Visit) -> list[Numbers] | None:
    options = visit.spec.scale_param if visit.spec.type == "Scale" else visit.spec.bias_param
    if len(visit.bottoms) == 1:
        return channelwise(visit) if visit.is_channels(options.axis) or options.num_axes == 0 else None
    is_gate = options.axis == 0 and len(visit.shapes[1]) > 1 and not visit.blob_shapes  # As in squeeze-and-excitation.
    return channelwise(visit) if is_gate else None


def concat(visit: Visit) -> list[Numbers]:
    return [np.concatenate(visit.bottoms)] if visit.is_channels(visit.spec.concat_param.axis) else channelwise(visit)


def slice_(visit: Visit) -> list[Numbers]:
    options = visit.spec.slice_param
    if not visit.is_channels(options.axis):
        return channelwise(visit)
    parts = np.split(visit.bottoms[0], np.cumsum([shape[1] for shape in visit.top_shapes])[:-1])

    def move_points(count: Count) -> None:
        options.slice_point[:] = np.cumsum([count(part) for part in parts[:-1]], dtype=int).tolist()

    visit.edits.append(move_points)
    return parts


def crop(visit: Visit) -> list[Numbers] | None:
    if visit.spec.crop_param.axis % len(visit.shapes[0]) > 1:
        return visit.bottoms[:1]
    return channelwise(visit) if len(visit.bottoms[0]) == len(visit.bottoms[1]) else None


def flatten(visit: Visit) -> list[Numbers] | None:
    return [_flattened(visit)] if visit.is_channels(visit.spec.flatten_param.axis) and _is_flat(visit) else None


def reshape(visit: Visit) -> list[Numbers] | None:
    """Only where it flattens each record, as converted models have it do before an inner product."""
    options = visit.spec.reshape_param
    if not _is_flat(visit) or options.axis != 0 or options.num_axes != -1:
        return None
    numbers = _flattened(visit)

    def shorten(count: Count) -> None:
        options.shape.dim[1] = count(numbers) if options.shape.dim[1] > 0 else options.shape.dim[1]

    visit.edits.append(shorten)
    return [numbers]


def _is_flat(visit: Visit) -> bool:
    return visit.top_shapes[0][:2] == (visit.shapes[0][0], prod(visit.shapes[0][1:]))


def _flattened(visit: Visit) -> Numbers:
    return np.repeat(visit.bottoms[0], prod(visit.shapes[0][2:]))


RULES: dict[str, Rule] = {
    **dict.fromkeys([*POINTWISE, "PReLU", "Dropout", "BatchNorm", "BN", "Pooling", "Split", "Eltwise"], channelwise),
    **dict.fromkeys(["Convolution", "Deconvolution", "ConvolutionDepthwise", "DepthwiseConvolution"], convolution),
    **dict.fromkeys(["Scale", "Bias"], scale_or_bias),
    "Axpy": channelwise,
    "Concat": concat,
    "Crop": crop,
    "Flatten": flatten,
    "InnerProduct": inner_product,
    "Interp": lambda visit: visit.bottoms[:1],
    "LRN": lambda visit: channelwise(visit) if visit.spec.lrn_param.norm_region else None,
    "MVN": lambda visit: None if visit.spec.mvn_param.across_channels else channelwise(visit),
    "Reshape": reshape,
    "Silence": lambda visit: [],
    "Slice": slice_,
    "Upsample": channelwise,
}
