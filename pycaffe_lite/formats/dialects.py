"""Upgrading V0, V1 and the forks' spellings to the one modern dialect, in place. Doing it twice changes nothing."""

import logging
from typing import Any

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

# A V1 name is the modern one in capitals with underscores, but for these.
_IRREGULAR_TYPES = {
    "ABC_CONV": "ABCConv",
    "ABC_INNER_PRODUCT": "ABCInnerProduct",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BN": "BN",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "IM2COL": "Im2col",
    "LRN": "LRN",
    "MVN": "MVN",
    "NONE": "",
    "PRELU": "PReLU",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
_V1_TYPES = {
    value.name: _IRREGULAR_TYPES.get(value.name, value.name.title().replace("_", ""))
    for value in caffe_pb2.V1LayerParameter.LayerType.DESCRIPTOR.values
}
_V0_TYPES = {name.lower(): name for name in _V1_TYPES} | {
    "conv": "CONVOLUTION",
    "images": "IMAGE_DATA",
    "innerproduct": "INNER_PRODUCT",
    "pool": "POOLING",
}

# V0 kept every option in one message. These say where each type's options went, and under which names.
_V0_HOMES = {
    "CONCAT": "concat_param",
    "CONVOLUTION": "convolution_param",
    "DATA": "data_param",
    "DROPOUT": "dropout_param",
    "HDF5_DATA": "hdf5_data_param",
    "IM2COL": "convolution_param",
    "IMAGE_DATA": "image_data_param",
    "INFOGAIN_LOSS": "infogain_loss_param",
    "INNER_PRODUCT": "inner_product_param",
    "LRN": "lrn_param",
    "POOLING": "pooling_param",
    "WINDOW_DATA": "window_data_param",
}
_V0_NAMES = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "det_bg_threshold": "bg_threshold",
    "det_context_pad": "context_pad",
    "det_crop_mode": "crop_mode",
    "det_fg_fraction": "fg_fraction",
    "det_fg_threshold": "fg_threshold",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}

_V1_PARAM_LISTS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_SOLVER_TYPES = {name.upper(): name for name in ("SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam")}
_BATCH_NORM_STATISTICS = 3
_LEGACY_AXES = 4


def upgrade_net(net: caffe_pb2.NetParameter) -> caffe_pb2.NetParameter:
    """Rewrite `net` with `layer { type: "..." }` entries and none of the older fields, and return it."""
    if net.layers and net.layer:
        raise CaffeError("The net mixes the old 'layers {' with the modern 'layer {'. Write every layer in one form.")
    _fold_v0_padding(net)
    for old in net.layers:
        if old.HasField("layer"):
            _v0_to_v1(old)
        _v1_to_modern(old, net.layer.add())
    net.ClearField("layers")
    _inputs_to_layer(net)
    for layer in net.layer:
        _upgrade_options(layer)
    return net


def upgrade_solver(solver: caffe_pb2.SolverParameter) -> caffe_pb2.SolverParameter:
    """Rewrite `solver`, and the nets inside it, without the older fields, and return it."""
    _rename(solver, "solver_type", "type", "The solver", _SOLVER_TYPES[solver.SolverType.Name(solver.solver_type)])
    _rename(solver, "update_interval", "iter_size", "The solver", solver.update_interval)
    for name in ("net_param", "train_net_param"):
        if solver.HasField(name):
            upgrade_net(getattr(solver, name))
    for net in solver.test_net_param:
        upgrade_net(net)
    return solver


def _fold_v0_padding(net: caffe_pb2.NetParameter) -> None:
    """V0's padding layer is the `pad` of the convolution or pooling that reads it."""
    padding_of: dict[str, Any] = {}
    for old in net.layers:
        for bottom in [bottom for bottom in old.bottom if bottom in padding_of]:
            if old.layer.type not in ("conv", "pool") or len(old.bottom) != 1:
                raise CaffeError(f"Layer '{old.layer.name}' reads a padding layer, which only conv and pool can do.")
            old.layer.pad = padding_of[bottom].layer.pad
            old.bottom[:] = padding_of[bottom].bottom
        for top in old.top:
            padding_of.pop(top, None)
            if old.layer.type == "padding":
                padding_of[top] = old
    for index in reversed([index for index, old in enumerate(net.layers) if old.layer.type == "padding"]):
        del net.layers[index]


def _v0_to_v1(old: caffe_pb2.V1LayerParameter) -> None:
    v0 = old.layer
    if v0.type not in _V0_TYPES:
        raise CaffeError(f"Layer '{v0.name}' has the unknown V0 type '{v0.type}'.{did_you_mean(v0.type, _V0_TYPES)}")
    kind = _V0_TYPES[v0.type]
    old.type = old.LayerType.Value(kind)
    homes = [getattr(old, _V0_HOMES[kind])] if kind in _V0_HOMES else []
    for field, value in v0.ListFields():
        name = _V0_NAMES.get(field.name, field.name)
        home = next((home for home in [old, *homes] if name in home.DESCRIPTOR.fields_by_name), None)
        if home is None:
            logger.warning("Layer '%s': %s means nothing for type '%s' and is ignored.", v0.name, field.name, v0.type)
        elif name != "type":
            _copy_field(home, name, value if field.is_repeated or not _is_repeated(home, name) else [value])
    old.ClearField("layer")


def _v1_to_modern(old: caffe_pb2.V1LayerParameter, layer: caffe_pb2.LayerParameter) -> None:
    for field, value in old.ListFields():
        if field.name == "type":
            layer.type = _V1_TYPES[old.LayerType.Name(value)]
        elif field.name in _V1_PARAM_LISTS:
            for index, item in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _V1_PARAM_LISTS[field.name], item)
        else:
            _copy_field(layer, field.name, value)
    for name, value in _take_old_transform(layer).items():
        setattr(layer.transform_param, name, value)


def _take_old_transform(layer: caffe_pb2.LayerParameter) -> dict[str, Any]:
    """Remove and return the preprocessing options that once stood beside the source."""
    taken = {}
    for source in (layer.data_param, layer.image_data_param, layer.window_data_param):
        for name in ("scale", "mean_file", "crop_size", "mirror"):
            if source.HasField(name):
                taken[name] = getattr(source, name)
                source.ClearField(name)
    return taken


def _inputs_to_layer(net: caffe_pb2.NetParameter) -> None:
    dims = list(net.input_dim)
    shapes = [list(shape.dim) for shape in net.input_shape]
    shapes += [dims[start : start + _LEGACY_AXES] for start in range(0, len(dims), _LEGACY_AXES)]
    names = list(net.input)
    if not shapes:  # Caffe drops a shapeless input, so a layer may be what really makes it
        made = {top for layer in net.layer for top in layer.top if top not in layer.bottom}
        names = [name for name in names if name not in made]
    if len(shapes) != len(names) or len(dims) % _LEGACY_AXES:
        raise CaffeError(
            f"The net has {len(names)} input, {len(net.input_shape)} input_shape and {len(dims)} input_dim entries. "
            "Give each input one input_shape or four input_dim."
        )
    if names:
        layer = caffe_pb2.LayerParameter(name="input", type="Input", top=names)
        layer.input_param.shape.extend(caffe_pb2.BlobShape(dim=shape) for shape in shapes)
        net.layer.insert(0, layer)
    for name in ("input", "input_shape", "input_dim"):
        net.ClearField(name)


def _upgrade_options(layer: caffe_pb2.LayerParameter) -> None:
    where = f"Layer '{layer.name}'"
    if layer.type in _V1_TYPES:
        layer.type = _V1_TYPES[layer.type]
    concat, cut, pooling, prelu = layer.concat_param, layer.slice_param, layer.pooling_param, layer.prelu_param
    _rename(concat, "concat_dim", "axis", where, concat.concat_dim)
    _rename(cut, "slice_dim", "axis", where, cut.slice_dim)
    _rename(pooling, "ceil_mode", "round_mode", where, pooling.CEIL if pooling.ceil_mode else pooling.FLOOR)
    _rename(prelu, "init_value", "filler", where, caffe_pb2.FillerParameter(type="constant", value=prelu.init_value))
    for name, value in _take_old_transform(layer).items():
        if not layer.transform_param.HasField(name):
            logger.warning("%s: %s is applied, though Caffe ignores it outside transform_param.", where, name)
            setattr(layer.transform_param, name, value)
    if layer.type == "BatchNorm" and len(layer.param) == _BATCH_NORM_STATISTICS:
        for spec in layer.param:  # as Caffe does: statistics are never learned, whatever older files say
            spec.lr_mult = spec.decay_mult = 0


def _rename(message: Any, old: str, new: str, where: str, value: Any) -> None:
    """If the field `old` is set, replace it by `new: value`."""
    if not message.HasField(old):
        return
    if message.HasField(new) and getattr(message, new) != value:
        raise CaffeError(f"{where} sets both {old} and {new}, and they disagree. Keep only {new}.")
    try:
        _copy_field(message, new, value)
    except ValueError as error:
        raise CaffeError(f"{where} has {old}: {value}, which is out of range.") from error
    message.ClearField(old)


def _is_repeated(message: Any, name: str) -> bool:
    return message.DESCRIPTOR.fields_by_name[name].is_repeated


def _copy_field(message: Any, name: str, value: Any) -> None:
    message.MergeFrom(type(message)(**{name: value}))
