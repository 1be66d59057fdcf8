"""pycaffe's Classifier: a net that takes images."""

from collections.abc import Iterable, Sequence

import numpy as np

from pycaffe_lite.compat import io
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.net.net import Net
from pycaffe_lite.proto import caffe_pb2


class PreprocessingNet(Net):
    """A TEST net with a `transformer` for its first input. The options are those of the Transformer's setters."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, caffe_pb2.TEST, weights=pretrained_file)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            raise CaffeError(f"{self.source} has no Input of images. Make one with: pycaffe-lite upgrade --deploy")
        name = self.inputs[0]
        self.transformer = io.Transformer({name: self.blobs[name].shape})
        settings = {"mean": mean, "input_scale": input_scale, "raw_scale": raw_scale, "channel_swap": channel_swap}
        for setting, value in {"transpose": (2, 0, 1), **settings}.items():
            if value is not None:
                getattr(self.transformer, f"set_{setting}")(name, value)

    def _scores(self, images: Iterable[np.ndarray]) -> np.ndarray:
        name = self.inputs[0]
        rows = {name: np.array([self.transformer.preprocess(name, image) for image in images])}
        return self.forward_all(None, **rows)[self.outputs[0]]


class Classifier(PreprocessingNet):
    """Resizes each image to `image_dims`, by default the input's size, and crops the input's size from it."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        image_dims: Sequence[int] | None = None,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None else image_dims

    def predict(self, inputs: Iterable[np.ndarray], oversample: bool = True) -> np.ndarray:
        """The first output for each height x width x channels image: of its centre, or the mean over ten crops."""
        images, size = [io.resize_image(image, list(self.image_dims)) for image in inputs], list(self.crop_dims)
        if not oversample:
            return self._scores(io.centre_crop(image, size) for image in images)
        return self._scores(io.oversample(images, size)).reshape(len(images), 10, -1).mean(axis=1)
