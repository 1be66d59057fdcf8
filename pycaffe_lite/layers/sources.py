"""Layers with no bottom."""

import zlib
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.data.feed import Feed, Prefetcher, prefetch_feed
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Blobs, Context, GraphLayer, HostLayer, Weight
from pycaffe_lite.layers.fillers import filler, zeros
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import checked_shape, positive, require
from pycaffe_lite.proto import caffe_pb2


@register()
class Input(HostLayer):
    """Blobs that the user fills, and may reshape. There is one `shape` for each top, or one for all."""

    bottoms, tops = (0, 0), (1, None)
    options = ("input_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if self.spec.input_param.shape:
            for blob, shape in zip(top, _one_for_each(self.spec.input_param.shape, top, "shape"), strict=True):
                blob.reshape(*checked_shape(shape.dim))


class FeedLayer(HostLayer):
    """Reads batches from files. What a pass holds depends only on how many came before it."""

    bottoms = (0, 0)
    tops: ClassVar[tuple[int, int | None]] = (1, 3)
    stride = 1  # Passes from one read to the next, so that the right batches are prepared ahead.
    _prefetcher: Prefetcher[Feed] | None = None

    @property
    def feed(self) -> Feed:
        """The layer's own source, opened when first needed."""
        if self._prefetcher is None:
            self._prefetcher = prefetch_feed(self.spec, self.phase, self.seed)
        return self._prefetcher.feed

    def close(self) -> None:
        """Stop the background threads and release the source."""
        if self._prefetcher is not None:
            self._prefetcher.close()
            self._prefetcher.feed.close()
            self._prefetcher = None

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        for blob, shape in zip(top, self.feed.shapes, strict=False):
            blob.reshape(*shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        size = self.feed.batch_size
        assert self._prefetcher is not None
        for blob, values in zip(top, self._prefetcher.get(self.passes * size, self.stride * size), strict=False):
            blob.reshape(*values.shape)
            blob.data[...] = values


@register()
class Data(FeedLayer):
    """Images and labels from a LevelDB or LMDB of Datum records, as `convert_imageset` writes them."""

    options = ("data_param", "transform_param")


@register()
class CompactData(FeedLayer):
    """Images of any size and labels from a database that `convert_imageset_compact` wrote, augmented on the way."""

    options = ("data_param", "transform_param")


@register()
class ImageData(FeedLayer):
    """Images and labels from the files that a list names."""

    options = ("image_data_param", "transform_param")


@register()
class HDF5Data(FeedLayer):
    """Rows of the HDF5 files that a list names: for each top, the dataset of that name."""

    tops = (1, None)
    options = ("hdf5_data_param",)


@register()
class MemoryData(HostLayer):
    """Batches, in turn, of the arrays that were given to `net.set_input_arrays(data, labels)`."""

    bottoms, tops = (0, 0), (2, 2)
    options = ("memory_data_param",)
    _arrays: tuple[np.ndarray, ...] = ()
    _next = 0

    @property
    def _shape(self) -> Shape:
        sizes = [positive(self.spec.memory_data_param, name) for name in ("batch_size", "channels", "height", "width")]
        return checked_shape(sizes)

    def reset(self, data: ArrayLike, labels: ArrayLike) -> None:
        """Start again on these arrays. They are not copied, so later changes to them are seen."""
        data, labels, (batch_size, *sample) = np.asarray(data), np.asarray(labels), self._shape
        who = f"The MemoryData layer '{self.spec.name}'"
        require({data.dtype.kind, labels.dtype.kind} <= set("biuf"), f"{who} takes arrays of numbers.")
        require(list(data.shape[1:]) == sample, f"{who} takes samples of shape {tuple(sample)}, not {data.shape[1:]}.")
        count = len(data)
        require(labels.shape[:1] == (count,) == (labels.size,), f"{who} got labels {labels.shape} for {count} samples.")
        require(count and count % batch_size == 0, f"{who} takes whole batches of {batch_size}, not {count} samples.")
        self._arrays, self._next = (data, labels.reshape(count)), 0

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        top[0].reshape(*self._shape)
        top[1].reshape(self._shape[0])

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        require(self._arrays, "it has no data yet. Call net.set_input_arrays(data, labels) first.")
        end = self._next + self._shape[0]
        for blob, array in zip(top, self._arrays, strict=True):
            blob.data[...] = array[self._next : end]
        self._next = end % len(self._arrays[0])


@register()
class DummyData(HostLayer):
    """Tops made by fillers: one `shape` and one `data_filler` for each, or one for all.

    A constant top is filled once, so it can be edited. The others are drawn again at each pass.
    """

    bottoms, tops = (0, 0), (1, None)
    options = ("dummy_data_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.spec.dummy_data_param
        sides = {name: getattr(options, name) for name in ("num", "channels", "height", "width")}
        if any(sides.values()):
            require(not options.shape, "set either shape, or num, channels, height and width, not both.")
            shapes = list(zip(*(_one_for_each(values, top, name) for name, values in sides.items()), strict=True))
        else:
            shapes = [shape.dim for shape in _one_for_each(options.shape, top, "shape")]
        for blob, shape in zip(top, shapes, strict=True):
            blob.reshape(*checked_shape(shape))
        self._fill(top, constants=True)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._fill(top, constants=False)

    def _fill(self, top: Blobs, constants: bool) -> None:
        fillers = self.spec.dummy_data_param.data_filler or [caffe_pb2.FillerParameter()]
        rng = np.random.default_rng([self.seed % 2**64, zlib.crc32(self.spec.name.encode()), self.phase, self.passes])
        for blob, options in zip(top, _one_for_each(fillers, top, "data_filler"), strict=True):
            fill = filler(options, tuple(blob.shape))
            if (options.type == "constant") == constants:
                blob.data[...] = fill(tuple(blob.shape), rng)


@register()
class Parameter(GraphLayer):
    """A learnt blob of the given `shape`, zeros at first, as a top."""

    bottoms = (0, 0)
    options = ("parameter_param",)

    def declare(self, *bottoms: Shape) -> list[Weight]:
        return [zeros(tuple(self.spec.parameter_param.shape.dim), learnable=True)]

    def forward(self, net: Context) -> Tensor:
        return net.weights[0]


def _one_for_each(values: Sequence[Any], top: Blobs, name: str) -> list[Any]:
    require(len(values) in (1, len(top)), f"it has {len(values)} {name} for {len(top)} top(s). Give one, or one each.")
    return list(values) * (len(top) // len(values))
