"""Opens the data layers of a net for predicting: in order, and on other images if some are given."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from google.protobuf import text_format

from pycaffe_lite.data.feed import FEED_TYPES, IMAGE_FEED_TYPES, Feed, open_feed, open_images
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import read_labelling
from pycaffe_lite.predict.images import Found
from pycaffe_lite.proto import caffe_pb2

log = logging.getLogger(__name__)

Layer: TypeAlias = caffe_pb2.LayerParameter
SOURCE_TYPES = (*FEED_TYPES, "Input", "MemoryData")


@dataclass
class Inputs:
    """`layers` are the sources that the prediction needs, and `training` the net's data layers in TRAIN."""

    layers: Sequence[Layer]
    training: Sequence[Layer]
    phase: int
    transform: str = ""

    def class_names(self) -> list[str] | None:
        """The names that were packed with the net's data, if that is at hand."""
        for layer in (*self.training, *self.layers):
            if layer.data_param.source and (names := read_labelling(layer.data_param.source).class_names):
                return names
            if Path(layer.image_data_param.source).is_file():
                with open_feed(layer, self.phase, 0) as feed:
                    return feed.class_names
        return None

    def open(
        self, stack: ExitStack, images: Found | None, seed: int, batch_size: int | None, augmented: bool
    ) -> tuple[list[Feed], list[str]]:
        """Return the feeds, which `stack` closes, and the names of their tops."""
        layers = self._own_layers() if images is None else [self._image_layer()]
        batch_size = batch_size or _settings(layers[0]).batch_size
        feeds, tops = [], []

        def opened(layer: Layer, phase: int) -> Feed:
            if images is None:
                return stack.enter_context(open_feed(layer, phase, seed))
            return stack.enter_context(open_images(layer, phase, seed, images, fit_batch=True))

        for layer in (self._in_order(layer, batch_size) for layer in layers):
            feed = opened(layer, self.phase)
            if augmented and not feed.is_random and (teacher := self._in_training(layer)):
                layer.transform_param.CopyFrom(teacher.transform_param)
                self._amend(layer)
                if (other := opened(layer, caffe_pb2.TRAIN)).is_random and other.shapes == feed.shapes:
                    log.info("Layer '%s' does not augment, so the passes take the transform of TRAIN.", layer.name)
                    feed = other
            feeds.append(feed)
            tops += layer.top
        return feeds, tops

    def _own_layers(self) -> Sequence[Layer]:
        if not self.layers or any(layer.type not in FEED_TYPES for layer in self.layers):
            raise CaffeError("The net reads no data of its own. Name some images, or use the training prototxt.")
        return self.layers

    def _image_layer(self) -> Layer:
        if len(self.layers) != 1 or self.layers[0].type not in (*IMAGE_FEED_TYPES, "Input"):
            needed = ", ".join(f"'{layer.name}' ({layer.type})" for layer in self.layers) or "no input"
            raise CaffeError(
                f"The prediction needs {needed}, which images alone cannot replace. "
                "Point those layers at the new data, and name no images."
            )
        return self.layers[0] if self.layers[0].type != "Input" else self._layer_for_input(self.layers[0])

    def _layer_for_input(self, layer: Layer) -> Layer:
        shapes = [list(shape.dim) for shape in layer.input_param.shape]
        if len(layer.top) != 1 or len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
            raise CaffeError(f"The net's inputs, {', '.join(layer.top)}, are not one batch of images. Use Net.forward.")
        if not self.transform:
            raise CaffeError(
                "The net has no data layer to tell how images are prepared. Use the training prototxt, or say how, "
                'as in --transform="mean_value: [104, 117, 123] scale: 1".'
            )
        size, channels, height, width = shapes[0]
        settings = {"batch_size": size, "is_color": channels == 3, "new_height": height, "new_width": width}
        return Layer(name=layer.name, type="ImageData", top=layer.top, image_data_param=settings)

    def _in_order(self, original: Layer, batch_size: int) -> Layer:
        layer = deepcopy(original)
        settings = _settings(layer)
        settings.batch_size, settings.shuffle, settings.rand_skip = batch_size, False, 0
        if layer.type in IMAGE_FEED_TYPES:
            self._amend(layer)
            if len(layer.top) == 1:
                layer.top.append(f"({layer.name} labels)")
        return layer

    def _amend(self, layer: Layer) -> None:
        try:
            changes = text_format.Parse(self.transform, caffe_pb2.TransformationParameter())
        except text_format.ParseError as error:
            raise CaffeError(f"The transform is not a transform_param's content: {error}") from error
        for field, _ in changes.ListFields():
            layer.transform_param.ClearField(field.name)  # Or a repeated one would grow.
        layer.transform_param.MergeFrom(changes)

    def _in_training(self, layer: Layer) -> Layer | None:
        alike = (other for other in self.training if other.type in IMAGE_FEED_TYPES and other.top[:1] == layer.top[:1])
        return next(alike, None) if layer.type in IMAGE_FEED_TYPES else None


def _settings(layer: Layer) -> caffe_pb2.DataParameter:
    return {"ImageData": layer.image_data_param, "HDF5Data": layer.hdf5_data_param}.get(layer.type, layer.data_param)
