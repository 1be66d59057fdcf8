"""Layers that use values as indices, or give indices as values."""

from collections.abc import Sequence
from math import prod

import numpy as np

from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Blobs, HostLayer, Weight
from pycaffe_lite.layers.fillers import weight_and_bias
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import axis_of, positive, require, with_length


@register()
class ArgMax(HostLayer):
    """The indices of the `top_k` largest values. Of equal values, the last comes first.

    With `axis`, the top is like the bottom but for that axis, and `out_max_val` gives the values instead. Without it,
    each sample is flattened and the top is (N, 1, top_k), or (N, 2, top_k) with indices and values.
    """

    options = ("argmax_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.spec.argmax_param, tuple(bottom[0].shape)
        top_k, axis = positive(options, "top_k"), axis_of(shape, options.axis)
        if options.HasField("axis"):
            length, result = shape[axis], with_length(shape, axis, top_k)
        else:
            length, result = prod(shape[1:]), (shape[0], 1 + options.out_max_val, top_k) + (1,) * (len(shape) - 3)
        require(top_k <= length, f"top_k is {top_k}, but there are only {length} values to choose from.")
        top[0].reshape(*result)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options, x = self.spec.argmax_param, bottom[0].data
        x, axis = (x, options.axis) if options.HasField("axis") else (x.reshape(len(x), prod(x.shape[1:])), 1)
        if options.top_k == 1:
            indices = x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)
        else:
            indices = np.flip(x.argsort(axis, kind="stable"), axis).take(np.arange(options.top_k), axis)
        if options.out_max_val:
            values = np.take_along_axis(x, indices, axis)
            indices = values if options.HasField("axis") else np.hstack([indices, values])
        top[0].data[...] = indices.reshape(top[0].data.shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)


@register()
class Embed(HostLayer):
    """Looks each value, a whole number below `input_dim`, up in a learnt table, which adds an axis of `num_output`.

    Blobs: the table (input_dim, num_output), bias.
    """

    options = ("embed_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options = self.spec.embed_param
        outputs = positive(options, "num_output")
        return weight_and_bias((positive(options, "input_dim"), outputs), outputs, options)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*bottom[0].shape, self.spec.embed_param.num_output)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        table, *bias = (blob.data for blob in self.blobs)
        top[0].data[...] = sum(bias, table[as_indices(bottom[0].data, len(table))])

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        table, *bias = (blob.diff for blob in self.blobs)
        np.add.at(table, as_indices(bottom[0].data, len(table)), top[0].diff)
        for diff in bias:
            diff += top[0].diff.reshape(-1, len(diff)).sum(0)
        clear_diffs(bottom, propagate_down)


@register()
class BatchReindex(HostLayer):
    """The samples of the first bottom that the second, a vector of indices, lists. An index may repeat."""

    bottoms = (2, 2)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        x, indices = (tuple(blob.shape) for blob in bottom)
        require(x and len(indices) == 1, f"the bottoms must be a batch and a vector of indices, not {x}, {indices}.")
        top[0].reshape(*indices, *x[1:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        top[0].data[...] = bottom[0].data[as_indices(bottom[1].data, bottom[0].shape[0])]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)
        if propagate_down[0]:
            np.add.at(bottom[0].diff, as_indices(bottom[1].data, bottom[0].shape[0]), top[0].diff)


@register()
class Filter(HostLayer):
    """Keeps the samples for which the last bottom is not 0. Each of the other bottoms has a top."""

    bottoms, tops = (2, None), (1, None)
    _kept: np.ndarray | None = None

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        *shapes, selector = (tuple(blob.shape) for blob in bottom)
        require(len(top) == len(shapes), f"{len(bottom)} bottoms need {len(shapes)} top(s), not {len(top)}.")
        require(
            all(shape[:1] == selector[:1] == (prod(selector),) for shape in shapes),
            f"the last bottom, {selector}, must have one value for each sample of the others, {shapes}.",
        )
        for blob, shape in zip(top, shapes, strict=True):
            blob.reshape(shape[0] if self._kept is None else len(self._kept), *shape[1:])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._kept = np.flatnonzero(bottom[-1].data)
        self.reshape(bottom, top)
        for source, target in zip(bottom, top, strict=False):
            target.data[...] = source.data[self._kept]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)
        for source, target, wanted in zip(top, bottom, propagate_down, strict=False):
            if wanted and self._kept is not None:
                target.diff[self._kept] = source.diff


def as_indices(values: np.ndarray, count: int) -> np.ndarray:
    """`values` as integers, each checked to be a whole number below `count`."""
    wrong = values[(values < 0) | (values >= count) | (values != np.floor(values))]
    require(
        not wrong.size, f"it was given the index {next(iter(wrong), 0):g}, not a whole number from 0 to {count - 1}."
    )
    return values.astype(np.intp)


def clear_diffs(bottom: Blobs, propagate_down: Sequence[bool]) -> None:
    for blob, wanted in zip(bottom, propagate_down, strict=True):
        if wanted:
            blob.diff[...] = 0
