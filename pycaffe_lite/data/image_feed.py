"""The feed of every image layer: a source, and a transform."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.data.alignment import Outlines
from pycaffe_lite.data.order import random_key
from pycaffe_lite.data.sources import ImageSource
from pycaffe_lite.data.stream import Feed
from pycaffe_lite.data.transform import Images, ImageSizeError, Transform
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.proto import caffe_pb2


class _Records(NamedTuple):
    positions: Sequence[int]
    images: Images
    labels: list[int]
    sizes: np.ndarray
    outlines: Outlines | None


class ImageFeed(Feed):
    """Its tops are the images, their labels, and their original (height, width); a layer takes the first 1 to 3.

    With `align`, the third goes on with the height and the width of the turned object.
    """

    _latest: _Records | None = None

    def __init__(
        self, layer: caffe_pb2.LayerParameter, source: ImageSource, settings: Any, phase: int, seed: int
    ) -> None:
        super().__init__(layer.name, source.path, source.records, settings, phase, seed)
        if not 1 <= len(layer.top) <= 3:
            raise CaffeError(f"It has {len(layer.top)} tops. Give 1 to 3: the images, the labels and the sizes.")
        self._source = source
        self.labelled, self.class_names = source.labelling.labelled, source.labelling.class_names
        self._example = source.resized(source.read([0])[0])[0]
        key = random_key("augment", seed, layer.name, phase)
        self.transform = Transform(layer.transform_param, phase, self._example, key, layer.type == "CompactData")
        self.is_random = self.transform.is_random
        self._set_shapes([self.transform.shape, (), (4 if layer.transform_param.align else 2,)][: len(layer.top)])

    def pictures(self, position: int, samples: np.ndarray) -> tuple[np.ndarray, int, np.ndarray]:
        """Return a record's image and label, and how each sample would show it, before the mean and the scale."""
        positions = [position] * len(samples)
        images, labels = self._source.read(positions)
        with self._naming_record(positions):
            return images[0], labels[0], self.transform.pixels(self._alike(images), samples).transpose(0, 2, 3, 1)

    def close(self) -> None:
        self._source.close()

    def _read(self, positions: Sequence[int], samples: np.ndarray) -> list[np.ndarray]:
        with self._naming_record(positions):
            records = self._records(positions)
            boxes = self.transform.boxes(records.outlines, samples)
            data = self.transform(records.images, samples, boxes)
        sizes = records.sizes
        if boxes is not None and len(self.shapes) == 3:
            sizes = np.hstack([sizes, boxes.sides[::-1].T])
        return [data, np.array(records.labels, np.float32), sizes.astype(np.float32)][: len(self.shapes)]

    def _records(self, positions: Sequence[int]) -> _Records:
        """The latest are kept, since test-time augmentation asks for the same ones many times running."""
        records = self._latest
        if records is None or records.positions != positions:
            originals, labels = self._source.read(positions)
            sizes = np.array([image.shape[:2] for image in (originals if len(self.shapes) == 3 else ())])
            images = self._alike(originals)
            records = self._latest = _Records(positions, images, labels, sizes, self.transform.outlines(images))
        return records

    def _alike(self, images: Images) -> Images:
        """Resize the images, and check that they can share a batch with the first record."""
        dtype, channels = self._example.dtype, self._example.shape[2]
        for at, image in enumerate(images[:1] if isinstance(images, np.ndarray) else images):
            if image.shape[2] != channels or image.dtype != dtype:
                raise ImageSizeError(
                    at,
                    f"is {image.dtype} with {image.shape[2]} channel(s), but the first is {dtype} with {channels}. "
                    "Make them alike.",
                )
        return self._source.resized(images)

    @contextmanager
    def _naming_record(self, positions: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except ImageSizeError as error:
            raise CaffeError(f"{self._name(positions[error.position])} in {self.source} {error.problem}") from error

    def _name(self, position: int) -> str:
        return self._source.name(position)

    def _classes(self, positions: Sequence[int]) -> np.ndarray:
        return np.array(self._source.labels(positions))
