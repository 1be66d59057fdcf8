"""Layer definitions, for those who make one net out of another."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from pycaffe_lite.proto import caffe_pb2


def input_layer(name: str, shapes: Mapping[str, Sequence[int]]) -> caffe_pb2.LayerParameter:
    """An Input with a top of each of these names."""
    dims = [{"dim": shape} for shape in shapes.values()]
    return caffe_pb2.LayerParameter(name=name, type="Input", top=shapes, input_param={"shape": dims})


def forward_only(spec: caffe_pb2.LayerParameter) -> caffe_pb2.LayerParameter:
    """A copy that is in every phase and stage, and says nothing of losses or gradients."""
    copy = deepcopy(spec)
    for field in ("include", "exclude", "loss_weight", "propagate_down"):
        copy.ClearField(field)
    return copy
