"""Bring a primitive's operands into the form that tiles read and write: rows of pixels, with dense channels."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.devices.cpu.maps import lower_map, operand_record
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.steps import Map
from pycaffe_lite.graph.view import Buffer, View, channels_last
from pycaffe_lite.kernels.formula import Access, Ending, Pattern
from pycaffe_lite.simd.memory import allocate
from pycaffe_lite.simd.target import Target

_FEW_CHANNELS = 8


class Pixels(NamedTuple):
    view: View
    pitch: int

    @property
    def batch(self) -> int:
        return self.view.shape[0]

    @property
    def channels(self) -> int:
        return self.view.shape[1]


class Sink(NamedTuple):
    """Where a tile's results go: an epilogue's pattern and record."""

    pattern: Ending
    record: list[Any]

    @staticmethod
    def fusing(epilogue: Map, result: View, most_parts: int = 1) -> "Sink | None":
        """None unless every operand is a matrix of pixels by channels, and the result is read in few, equal parts."""
        channels = epilogue.shape[1]
        count, left = divmod(result.shape[1], channels or 1)
        if left or count > most_parts or not channels:
            return None
        parts = [result.narrow(1, part * channels, channels) for part in range(count)]
        views: list[View | None] = []
        accesses, rows, columns = [], [], []
        for view in (*epilogue.inputs, *epilogue.outputs):
            row, column = view.pixel_pitch(), view.strides[1] if channels > 1 else 1
            if row is None or (view.buffer is result.buffer and view not in parts):
                return None
            if view in parts:
                accesses.append(Access("register", False, part=parts.index(view)))
            else:
                accesses.append(Access.of(row, column)._replace(row_stride=row))
            views.append(None if view in parts else view)
            rows.append(row)
            columns.append(column)
        return Sink(Pattern(epilogue.formula, tuple(accesses), count), operand_record(epilogue, views, rows, columns))

    @staticmethod
    def storing(output: View) -> "Sink":
        result = View.dense(output.shape, channels_last(len(output.shape)))
        sink = Sink.fusing(Map.copy(result, output), result)
        assert sink is not None
        return sink


def zeros(size: int) -> np.ndarray:
    """What an absent tap reads."""
    return allocate(size)


def as_pixels(view: View, target: Target) -> Generator[Call, None, Pixels]:
    pitch = view.pixel_pitch()
    if pitch is not None and (view.strides[1] == 1 or view.shape[1] == 1):
        return Pixels(view, pitch)
    copy = View.dense(view.shape, channels_last(len(view.shape)))
    yield from lower_map(Map.copy(view, copy), target)
    return Pixels(copy, view.shape[1])


def as_runs(
    view: View, sweep: Sweep, groups: int, target: Target, padding: np.ndarray | None = None
) -> Generator[Call, None, tuple[Pixels, Sweep, int]]:
    """Where it can be done, read each row of the filter as one tap of more channels; return that depth too.

    An image of few channels is padded for the purpose: its taps would be too short to pay for finding them.
    """
    channels = view.shape[1]
    if groups > 1 or not sweep.lines or sweep.lines[-1].dilation > 1 or len(sweep.lines[-1].taps) < 2:
        return (yield from as_pixels(view, target)), sweep, channels // groups
    *others, last = sweep.lines
    before = max(0, -last.origin)
    width = before + max(last.input_size, last.origin + (len(last.outputs) - 1) * last.stride + len(last.taps))
    order = channels_last(len(view.shape))
    if width > last.input_size or not view.is_dense(order):
        if channels >= _FEW_CHANNELS or width > 3 * last.input_size:
            return (yield from as_pixels(view, target)), sweep, channels
        padded, axis = View.dense((*view.shape[:-1], width), order), len(view.shape) - 1
        for start, end in ((0, before), (before + last.input_size, width)):
            edge = padded.narrow(axis, start, end - start)
            word = View(Buffer(1, zeros(1) if padding is None else padding, ops.Table), (), ())
            yield from lower_map(Map.copy(word.broadcast(edge.shape), edge), target)
        yield from lower_map(Map.copy(view, padded.narrow(axis, before, last.input_size)), target)
        view = padded
    merged = last._replace(taps=range(1), origin=last.origin + before, input_size=width)
    return Pixels(view, channels), Sweep((*others, merged)), channels * len(last.taps)


def filters_for(w: View, groups: int, sweep: Sweep, transposed: bool) -> View:
    """Caffe's filters as (group, taps..., input channel, output channel), with the sweep's taps in its order."""
    outputs, inputs = (w.shape[0] // groups, w.strides[0]), (w.shape[1], w.strides[1])
    taps = [(line.taps, stride) for line, stride in zip(sweep.lines, w.strides[2:], strict=True)]
    axes = [
        (groups, outputs[0] * outputs[1]),
        *((len(chosen), chosen.step * stride) for chosen, stride in taps),
        *((outputs, inputs) if transposed else (inputs, outputs)),
    ]
    offset = w.offset + sum(chosen.start * stride for chosen, stride in taps)
    return View(w.buffer, tuple(n for n, _ in axes), tuple(stride if n > 1 else 0 for n, stride in axes), offset)


def in_panels(filters: View, packed: View) -> Iterator[tuple[View, View]]:
    """Matching parts of filters (group, ..., output) and of their packed form (group, panel, ..., panel width)."""
    last, width = len(filters.shape) - 1, packed.shape[-1]
    whole, left = divmod(filters.shape[last], width)
    for first, count, columns in ((0, whole, width), (whole, 1, left)):
        if count and columns:
            part = filters.narrow(last, first * width, columns)
            panel_stride = width * filters.strides[last] if count > 1 else 0
            part = replace(
                part,
                shape=(part.shape[0], count, *part.shape[1:]),
                strides=(part.strides[0], panel_stride, *part.strides[1:]),
            )
            yield part, packed.narrow(1, first, count).narrow(last + 1, 0, columns)


def pack(filters: View, width: int, target: Target, parts: int = 1) -> Generator[Call, None, View]:
    """Copy filters into the order in which tiles read them. Columns past the last channel hold anything.

    A panel takes `width` outputs from each of `parts` slices.
    """
    groups, *middle, outputs = (*filters.shape[:-1], parts, filters.shape[-1] // parts)
    sliced = filters.reshape((groups, *middle, outputs))
    assert sliced is not None
    packed = View.dense((groups, -(-outputs // width), *middle, width))
    for source, destination in in_panels(sliced, packed):
        yield from lower_map(Map.copy(source, destination), target)
    return packed


def strip_table(groups: int, inputs: int, outputs: int, width: int, panels_each: int = 1) -> np.ndarray:
    """The strips that a nest steps through. `inputs` and `outputs` are for one group, and `width` for one panel."""
    panels = -(-outputs // width)
    strips = [
        (group * inputs, group * outputs + p * width, min(panels_each * width, outputs - p * width), group * panels + p)
        for group in range(groups)
        for p in range(0, panels, panels_each)
    ]
    return np.array(strips, np.int32)
