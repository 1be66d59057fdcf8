"""Writing a net as Python calls: pycaffe's NetSpec, `layers`, `params` and `to_proto`."""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.proto import caffe_pb2

_LAYER_FIELDS = caffe_pb2.LayerParameter.DESCRIPTOR.fields_by_name


class Function:
    """One layer: its type, the tops that it reads, and its options."""

    def __init__(self, type_name: str, inputs: Iterable[Top], params: dict[str, Any]) -> None:
        self.type_name, self.inputs, self.params = type_name, tuple(inputs), params
        self.ntop: int = params.pop("ntop", 1)
        self.in_place: bool = params.pop("in_place", False)
        self.tops = tuple(Top(self, number) for number in range(self.ntop))
        for given in self.inputs:
            if not isinstance(given, Top):
                raise TypeError(f"{type_name} takes other layers' tops, not {given!r}. Name a blob with bottom=...")

    def options(self) -> caffe_pb2.LayerParameter:
        """The layer with its type and its keywords, each in the block that has a field of that name."""
        layer = caffe_pb2.LayerParameter(type=self.type_name)
        self.fill(layer)
        return layer

    def fill(self, layer: caffe_pb2.LayerParameter) -> None:
        blocks = [param_name_dict().get(self.type_name, "") + "_param"]
        blocks += LAYER_TYPES[self.type_name].options if self.type_name in LAYER_TYPES else ()
        homes = [*(getattr(layer, block) for block in blocks if block in _LAYER_FIELDS), layer]
        for name, value in self.params.items():
            fitting = [home for home in homes if name in home.DESCRIPTOR.fields_by_name]
            if not fitting:
                known = [field for home in homes for field in home.DESCRIPTOR.fields_by_name]
                raise CaffeError(f"A {self.type_name} layer has no option '{name}'.{did_you_mean(name, known)}")
            assign_proto(layer if name.endswith("param") and name in _LAYER_FIELDS else fitting[0], name, value)


class Top:
    """Top number `n` of the layer `fn`."""

    def __init__(self, fn: Function, n: int) -> None:
        self.fn, self.n = fn, n

    def to_proto(self) -> caffe_pb2.NetParameter:
        return to_proto(self)


class NetSpec:
    """Names tops by assignment: `n.conv1 = L.Convolution(n.data, ...)`. A layer takes the name of its first top."""

    tops: OrderedDict[str, Top | Function]

    def __init__(self) -> None:
        vars(self)["tops"] = OrderedDict()

    def __getattr__(self, name: str) -> Any:
        if name not in (tops := vars(self).get("tops", {})):
            raise _NoSuchTop(f"The NetSpec has no top '{name}'.{did_you_mean(name, tops)}")
        return tops[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self.tops[name] = value

    def __delattr__(self, name: str) -> None:
        del self.tops[name]

    def __contains__(self, name: str) -> bool:
        return name in self.tops

    __getitem__, __setitem__, __delitem__ = __getattr__, __setattr__, __delattr__

    def keys(self) -> list[str]:
        return list(self.tops)

    def update(self, tops: Mapping[str, Top | Function]) -> None:
        self.tops.update(tops)

    def to_proto(self) -> caffe_pb2.NetParameter:
        for name, top in self.tops.items():
            if not isinstance(top, Top | Function):
                raise TypeError(f"'{name}' of the NetSpec is {top!r}, not one top. Unpack a layer with several.")
        return _write(self.tops.values(), {top: name for name, top in self.tops.items()})


class _NoSuchTop(AttributeError, KeyError):
    """pycaffe raises KeyError, and `hasattr` and `copy` need AttributeError."""


class Parameters:
    """`params.Pooling.MAX`: the enums of each message, by its name less "Parameter"."""

    def __getattr__(self, name: str) -> Any:
        return getattr(caffe_pb2, f"{name}Parameter")


params = Parameters()
layers = sys.modules["pycaffe_lite.layers"]


def layer_function(type_name: str) -> Callable[..., Any]:
    """What `layers.<type_name>` is. A call returns the layer's top, its tops, or with `ntop=0` the layer itself."""

    def call(*inputs: Top, **options: Any) -> Any:
        layer = Function(type_name, inputs, options)
        return layer.tops[0] if layer.ntop == 1 else layer.tops or layer

    return call


def to_proto(*tops: Top | Function) -> caffe_pb2.NetParameter:
    """The net that leads to these tops, with automatic names."""
    return _write(tops, {})


def param_name_dict() -> dict[str, str]:
    """For each layer type with a block of its own, that block's name less "_param"."""
    blocks = (field for field in _LAYER_FIELDS.values() if field.name.endswith("_param"))
    return {field.message_type.name.removesuffix("Parameter"): field.name.removesuffix("_param") for field in blocks}


def assign_proto(proto: Any, name: str, val: Any) -> None:
    """Set a field from a value, a dictionary for a message, or a list of those. A repeated field is added to."""
    owner, fields = proto.DESCRIPTOR.name, proto.DESCRIPTOR.fields_by_name
    if name not in fields:
        raise CaffeError(f"{owner} has no field '{name}'.{did_you_mean(name, fields)}")
    field = fields[name]
    for value in val if field.is_repeated and isinstance(val, list | tuple | np.ndarray) else [val]:
        if field.message_type and isinstance(value, Mapping):
            inner = getattr(proto, name).add() if field.is_repeated else getattr(proto, name)
            for key, item in value.items():
                assign_proto(inner, key, item)
            continue
        if isinstance(value, float | np.floating) and value.is_integer() and field.cpp_type != field.CPPTYPE_FLOAT:
            value = int(value)  # Scripts written for Python 2 divide with /.
        try:
            proto.MergeFrom(type(proto)(**{name: [value] if field.is_repeated else value}))
        except (TypeError, ValueError) as error:
            raise CaffeError(f"{name} of {owner} cannot be {value!r}: {error}") from error


def _write(ends: Iterable[Top | Function], names: dict[Any, str]) -> caffe_pb2.NetParameter:
    net, counts = caffe_pb2.NetParameter(), Counter[str]()
    written: dict[Function, Any] = {}

    def name_of(item: Top | Function, type_name: str) -> str:
        if item not in names:
            counts[type_name] += 1
            names[item] = f"{type_name}{counts[type_name]}"
        return names[item]

    pending = [end.fn if isinstance(end, Top) else end for end in ends][::-1]
    while pending:
        function = pending.pop()
        if missing := [top.fn for top in function.inputs if top.fn not in written]:
            pending += [function, *missing[::-1]]
        elif function not in written:
            kind, bottoms = function.type_name, [written[top.fn].top[top.n] for top in function.inputs]
            tops = bottoms if function.in_place else [name_of(top, kind) for top in function.tops]
            name = name_of(function.tops[0] if function.tops else function, kind)
            written[function] = net.layer.add(name=name, type=kind, bottom=bottoms, top=tops)
            function.fill(written[function])
    return net
