"""Opens the feed of a data layer."""

import logging
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from pycaffe_lite.data.contact_sheet import contact_sheet
from pycaffe_lite.data.hdf5_feed import Hdf5Feed
from pycaffe_lite.data.image_feed import ImageFeed
from pycaffe_lite.data.prefetch import Prefetcher
from pycaffe_lite.data.sources import CompactSource, DatumSource, ImageSource, ListSource, open_source
from pycaffe_lite.data.stream import Feed, naming_layer
from pycaffe_lite.data.transform import read_mean
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import open_database
from pycaffe_lite.formats.images import write_image
from pycaffe_lite.formats.lists import ImageList, read_image_list
from pycaffe_lite.proto import caffe_pb2

__all__ = [
    "FEED_TYPES",
    "IMAGE_FEED_TYPES",
    "Feed",
    "ImageFeed",
    "Prefetcher",
    "open_feed",
    "open_images",
    "prefetch_feed",
]

log = logging.getLogger(__name__)

IMAGE_FEED_TYPES = ("CompactData", "Data", "ImageData")
FEED_TYPES = (*IMAGE_FEED_TYPES, "HDF5Data")


def open_feed(layer: caffe_pb2.LayerParameter, phase: int, seed: int) -> Feed:
    """Open the source of a layer whose type is one of FEED_TYPES."""
    with naming_layer(layer.name), ExitStack() as on_failure:
        if layer.type == "HDF5Data":
            return Hdf5Feed(layer, phase, seed)
        source = _open_source(layer)
        on_failure.callback(source.close)
        feed = ImageFeed(layer, source, _settings(layer), phase, seed)
        if layer.transform_param.debug_display:
            path = re.sub(r"[^\w.-]", "_", f"{layer.name}_{caffe_pb2.Phase.Name(phase).lower()}_preview.png")
            write_image(path, contact_sheet(feed))
            log.info("debug_display: wrote a contact sheet to %s", path)
        on_failure.pop_all()
        return feed


def prefetch_feed(layer: caffe_pb2.LayerParameter, phase: int, seed: int) -> Prefetcher[Feed]:
    """Open a layer's source, to be read ahead."""
    reopen = partial(_reopen_feed, Path.cwd(), layer.SerializeToString(), phase, seed)
    return Prefetcher(open_feed(layer, phase, seed), reopen=reopen)


def _reopen_feed(folder: Path, serialised: bytes, phase: int, seed: int) -> Feed:
    os.chdir(folder)
    layer = caffe_pb2.LayerParameter.FromString(serialised)
    layer.transform_param.ClearField("debug_display")
    return open_feed(layer, phase, seed)


def open_images(
    layer: caffe_pb2.LayerParameter,
    phase: int,
    seed: int,
    images: Path | ImageList | Sequence[str | os.PathLike[str] | np.ndarray] | np.ndarray,
    batch_size: int | None = None,
    channels: int | None = None,
    fit_batch: bool = False,
) -> ImageFeed:
    """Feed other images, in order, through an image layer's own preprocessing. A Path is a database of either form.

    An array is height x width, with or without channels (BGR), from 0 to 255. A Data layer's images were resized
    when they were packed, so these are stretched to the size of its database's records, or else of its mean.
    `channels` is used where the layer does not tell. With `fit_batch`, a batch is no longer than the images.
    """
    with naming_layer(layer.name), ExitStack() as on_failure:
        layer_channels, size = _packed_form(layer) if layer.type == "Data" else _decoded_form(layer)
        channels = layer_channels or channels or (1 if layer.type == "CompactData" else None)
        source: ImageSource
        if isinstance(images, Path):
            source = open_source(images, channels)
            source.size = size
        elif not len(images.names if isinstance(images, ImageList) else images):
            raise CaffeError("No images were given.")
        elif isinstance(images, ImageList):
            source = ListSource(images.root or "the list", images, channels, size)
        else:
            source = ListSource.of(list(images), channels, size)
        on_failure.callback(source.close)
        batch_size = batch_size or _settings(layer).batch_size
        settings = caffe_pb2.DataParameter(batch_size=min(batch_size, source.records) if fit_batch else batch_size)
        feed = ImageFeed(layer, source, settings, phase, seed)
        on_failure.pop_all()
        return feed


def open_list(path: str, root: str = "", class_names: Sequence[str] | None = None) -> ImageList:
    """Read a list. With no root, its names are under the working directory, or else beside the list."""
    images = read_image_list(path, root, class_names)
    if not images.root and not Path(images.path(0)).exists() and Path(path).parent.joinpath(images.names[0]).exists():
        return ImageList(str(Path(path).parent), images.names, images.labels, images.class_names)
    return images


def _settings(layer: caffe_pb2.LayerParameter) -> caffe_pb2.DataParameter | caffe_pb2.ImageDataParameter:
    if layer.type not in IMAGE_FEED_TYPES:
        raise CaffeError(f"A {layer.type} layer reads no images. Use one of: {', '.join(IMAGE_FEED_TYPES)}.")
    return layer.image_data_param if layer.type == "ImageData" else layer.data_param


def _open_source(layer: caffe_pb2.LayerParameter) -> ImageSource:
    path = _settings(layer).source
    if not path:
        raise CaffeError(f"It has no source. Add one to {'image_' if layer.type == 'ImageData' else ''}data_param.")
    channels, size = _decoded_form(layer)
    if layer.type != "ImageData":
        return (DatumSource if layer.type == "Data" else CompactSource)(open_database(path), channels)
    return ListSource(path, open_list(path, layer.image_data_param.root_folder), channels, size)


def _decoded_form(layer: caffe_pb2.LayerParameter) -> tuple[int | None, tuple[int, int] | None]:
    """Return the channels and the (height, width) that the layer asks of its images, where it asks."""
    transform, listed = layer.transform_param, layer.image_data_param
    forced = 3 if transform.force_color or layer.data_param.force_encoded_color else 1 if transform.force_gray else None
    if layer.type != "ImageData":
        return forced, None
    if bool(listed.new_height) != bool(listed.new_width):
        raise CaffeError("It has only one of new_height and new_width. Give both, or neither.")
    return forced or (3 if listed.is_color else 1), (listed.new_height, listed.new_width) if listed.new_height else None


def _packed_form(layer: caffe_pb2.LayerParameter) -> tuple[int | None, tuple[int, int] | None]:
    """Return the channels and the size of a Data layer's records, as far as they can be found."""
    transform = layer.transform_param
    if layer.data_param.source and Path(layer.data_param.source).exists():
        source = _open_source(layer)
        try:
            shapes = {image.shape for image in source.sample()}
        finally:
            source.close()
        height, width, channels = shapes.pop()
        return channels, None if shapes else (height, width)
    if transform.mean_file:
        channels, height, width = read_mean(transform.mean_file).shape
        warps = transform.multiscale or transform.resize or transform.keep_aspect_ratio or transform.align
        return channels, None if warps else (height, width)
    return _decoded_form(layer)[0] or (3 if len(transform.mean_value) == 3 else None), None
