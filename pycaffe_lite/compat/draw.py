"""`caffe.draw`: a net as a picture, with a box for each layer and an arrow for each blob."""

import html
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.dialects import upgrade_net
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import BaseLayer
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.summary import summarise
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.proto import caffe_pb2

_TEXT_FORMATS, _PICTURE_FORMATS = ("dot", "gv"), ("svg", "png", "pdf", "jpg", "jpeg")
_COLOURS = {"Convolution": "#cfe2f7", "Deconvolution": "#cfe2f7", "InnerProduct": "#e1d8f2", "Pooling": "#fde8c4"}
_SOURCE, _SCORE, _OTHER = "#d5edd0", "#f8d3d0", "#eeeeee"
_PNG_SIDE_INCHES = 300  # Keeps a deep net within the 32,767 pixels that a bitmap may have.


@dataclass(eq=False)
class _Box:
    """A layer, and those that work in place on its top."""

    layers: list[Any]
    inputs: list[tuple["_Box", str]] = field(default_factory=list)
    read: set[str] = field(default_factory=set)


def to_dot(caffe_net: caffe_pb2.NetParameter, rankdir: str = "LR", phase: int | None = None) -> str:
    """The net in Graphviz's language. Blobs show their shapes if the net can be built without running its code."""
    net = upgrade_net(deepcopy(caffe_net))
    net.state.phase = caffe_pb2.TEST if phase is None else phase
    boxes, shapes = _boxes(net.layer if phase is None else select_layers(net, phase)), _shapes(net)
    numbers = {box: number for number, box in enumerate(boxes)}

    def label(maker: _Box, blob: str) -> str:
        shape = "\N{MULTIPLICATION SIGN}".join(map(str, shapes.get((maker.layers[0].name, blob), ())))
        return " " + "<br/> ".join(_escape(text) for text in (blob * (blob != maker.layers[0].name), shape) if text)

    lines = [
        f"rankdir={rankdir}; ranksep=0.3; nodesep=0.3",
        'node [shape=box, style="rounded,filled", color="#777777", fontname=Helvetica, fontsize=11]',
        'edge [color="#777777", fontcolor="#444444", fontname=Helvetica, fontsize=9, arrowsize=0.7]',
    ]
    for box, number in numbers.items():
        first, *in_place = box.layers
        rows = [_describe(first), *(f"+ {_describe(layer)}" for layer in in_place)]
        text = "<br/>".join([f"<b>{_escape(first.name) or ' '}</b>", *map(_escape, rows)])
        lines.append(f'n{number} [label=<{text}>, fillcolor="{_colour(first)}"]')
        lines += [f"n{numbers[maker]} -> n{number} [label=<{label(maker, blob)}>]" for maker, blob in box.inputs]
        for index, blob in enumerate(top for top in first.top if top not in box.read):
            lines.append(f"o{number}_{index} [label=< {_escape(blob)} >, shape=plain, style=solid]")
            lines.append(f"n{number} -> o{number}_{index} [label=<{label(box, blob)}>]")
    return "digraph net {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def draw_net(
    caffe_net: caffe_pb2.NetParameter, rankdir: str = "LR", ext: str = "png", phase: int | None = None
) -> bytes:
    """The bytes of a picture of the type `ext`. With no `phase`, every layer is drawn."""
    if ext not in _TEXT_FORMATS + _PICTURE_FORMATS:
        raise CaffeError(f"Cannot draw a '.{ext}' file. Use one of: {', '.join(_PICTURE_FORMATS + _TEXT_FORMATS)}.")
    text = to_dot(caffe_net, rankdir, phase)
    if ext in _TEXT_FORMATS:
        return text.encode()
    graph = require("pygraphviz", "draw").AGraph(string=text)
    if ext not in ("svg", "pdf"):
        graph.graph_attr["size"] = _PNG_SIDE_INCHES
    return graph.draw(format=ext, prog="dot")


def draw_net_to_file(
    caffe_net: caffe_pb2.NetParameter, filename: StrPath, rankdir: str = "LR", phase: int | None = None
) -> None:
    """Write a picture of the type that the name ends in."""
    atomic.write_bytes(filename, draw_net(caffe_net, rankdir, Path(filename).suffix[1:].lower(), phase))


def _escape(text: str) -> str:
    return html.escape(text).replace("\\", "\\\\")  # Graphviz expands \N and its like even in HTML labels.


def _boxes(layers: Sequence[Any]) -> list[_Box]:
    boxes: list[_Box] = []
    makers: dict[str, list[_Box]] = {}  # Several, where each phase has its own.
    for layer in layers:
        sources = [(maker, blob) for blob in layer.bottom for maker in makers.get(blob, [])]
        last = sources[0][0] if len(sources) == 1 else None
        if last and not last.read and layer.top == layer.bottom == last.layers[0].top:
            last.layers.append(layer)
            continue
        boxes.append(_Box([layer], sources))
        for maker, blob in sources:
            maker.read.add(blob)
        for blob in layer.top:
            makers[blob] = [*([] if blob in layer.bottom else makers.get(blob, [])), boxes[-1]]
    return boxes


def _shapes(net: caffe_pb2.NetParameter) -> dict[tuple[str, str], Shape]:
    if any(layer.type == "Python" for layer in net.layer):
        return {}
    try:
        rows = summarise(Net(net, net.state.phase))
    except CaffeError:  # A picture helps most when the net is broken, or its data is elsewhere.
        return {}
    names = [layer.name for layer in net.layer]
    return {(row.name, top): shape for row in rows for top, shape in row.tops.items() if names.count(row.name) == 1}


def _colour(layer: Any) -> str:
    is_score = LAYER_TYPES.get(layer.type, BaseLayer).is_loss or layer.type == "Accuracy"
    return _SCORE if is_score else _COLOURS.get(layer.type, _OTHER) if layer.bottom else _SOURCE


def _describe(layer: Any) -> str:
    phases = [caffe_pb2.Phase.Name(rule.phase) for rule in layer.include if rule.HasField("phase")]
    return ", ".join([" ".join([layer.type, *_headline(layer)]), *_window(layer), *phases])


def _headline(layer: Any) -> Iterator[str]:
    if outputs := layer.convolution_param.num_output or layer.inner_product_param.num_output:
        yield str(outputs)
    if layer.type == "Pooling":
        yield layer.pooling_param.PoolMethod.Name(layer.pooling_param.pool)
    if layer.type == "Eltwise":
        yield layer.eltwise_param.EltwiseOp.Name(layer.eltwise_param.operation)
    if layer.type == "Python":
        yield layer.python_param.layer


def _window(layer: Any) -> Iterator[str]:
    for option, value in (*layer.convolution_param.ListFields(), *layer.pooling_param.ListFields()):
        numbers = list(value) if option.is_repeated else [value]
        is_default = numbers == [0 if option.name.startswith("pad") else 1] and "kernel" not in option.name
        if option.name.startswith(("kernel", "stride", "pad", "dilation", "group")) and not is_default:
            yield f"{option.name.removesuffix('_size')} {'x'.join(map(str, numbers))}"
        elif option.name == "global_pooling" and value:
            yield "global"
