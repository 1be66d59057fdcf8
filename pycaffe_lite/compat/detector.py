"""pycaffe's Detector: R-CNN's scoring of given windows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pycaffe_lite.compat import io
from pycaffe_lite.compat.classifier import PreprocessingNet
from pycaffe_lite.formats.paths import StrPath


class Detector(PreprocessingNet):
    """Warps windows of images to the input's size, with a border of `context_pad` input pixels around each."""

    def __init__(
        self,
        model_file: StrPath,
        pretrained_file: StrPath,
        mean: np.ndarray | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        name = self.inputs[0]
        self.context_pad = context_pad
        # Beyond the image's edge stands whatever the transformer turns into zero.
        self.crop_mean = self.transformer.deprocess(name, np.zeros(self.blobs[name].shape[1:]))
        self.crop_dims = np.array(self.crop_mean.shape)

    def detect_windows(self, images_windows: Iterable[tuple[StrPath, Iterable[Sequence[int]]]]) -> list[dict[str, Any]]:
        """Score the windows of each image file. Each result has `filename`, `window` and `prediction`."""
        found, crops = [], []
        for filename, windows in images_windows:
            image = io.load_image(filename, color=self.crop_dims[2] != 1)
            for window in windows:
                found.append({"filename": filename, "window": window})
                crops.append(self.crop(image, window))
        return [entry | {"prediction": row} for entry, row in zip(found, self._scores(crops), strict=True)]

    def crop(self, im: np.ndarray, window: Sequence[int]) -> np.ndarray:
        """The part of the image in (top, left, bottom, right), with its context."""
        start, end = np.array(window[:2], int), np.array(window[2:], int)
        if not self.context_pad:
            return im[start[0] : end[0], start[1] : end[1]]
        size, length = self.crop_dims[:2], end - start + 1
        border = length * self.context_pad / (size - 2 * self.context_pad)
        start, end = np.rint(start - border), np.rint(end + 1 + border)
        zoom = size / (end - start + 1)
        first, last = np.clip([start, end], 0, im.shape[:2]).astype(int)
        at = np.rint((first - start) * zoom).astype(int)
        extent = np.minimum(np.rint((last - first + 1) * zoom).astype(int), size - at)
        canvas = self.crop_mean.copy()
        part = io.resize_image(im[first[0] : last[0], first[1] : last[1]], extent)
        canvas[at[0] : at[0] + extent[0], at[1] : at[1] + extent[1]] = part
        return canvas
