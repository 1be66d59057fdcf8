"""pycaffe's preprocessing of images for a net's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.compat.resizing import resize_image
from pycaffe_lite.errors import CaffeError


class _Mismatch(CaffeError, ValueError):
    """Scripts catch the ValueError that pycaffe raises."""


class Transformer:
    """`inputs` gives each input's shape. The steps are: resize, transpose, swap channels, raw scale, mean, scale."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: ArrayLike) -> np.ndarray:
        """Return a height x width x channels image as one sample of the input. `data` is left as it is."""
        size, x = self._shape(in_)[2:], np.array(data, np.float32)
        if x.shape[:2] != size:
            x = resize_image(x, size)
        if in_ in self.transpose:
            x = x.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            x = x[list(self.channel_swap[in_])]
        x *= self.raw_scale.get(in_, 1)
        x -= self.mean.get(in_, 0)
        x *= self.input_scale.get(in_, 1)
        return x

    def deprocess(self, in_: str, data: ArrayLike) -> np.ndarray:
        """Undo `preprocess`, but for the resizing."""
        x = np.asarray(data).squeeze()
        if self._shape(in_)[1] == 1 and x.ndim == 2 and in_ in self.transpose:
            x = x[None]
        x = (x / self.input_scale.get(in_, 1) + self.mean.get(in_, 0)) / self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            x = x[np.argsort(self.channel_swap[in_])]
        return (x.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else x).astype(np.float32)

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the image's axes: (2, 0, 1) puts the channels first."""
        self.transpose[in_] = _of_length(order, len(self._shape(in_)) - 1, f"The samples of '{in_}' have {{}} axes")

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        """Reorder the channels: (2, 1, 0) turns RGB into BGR."""
        self.channel_swap[in_] = _of_length(order, self._shape(in_)[1], f"The input '{in_}' has {{}} channel(s)")

    def set_raw_scale(self, in_: str, scale: float) -> None:
        """Multiply before the mean is subtracted: 255 suits a model trained on bytes."""
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: ArrayLike) -> None:
        """Subtract one value for each channel, or an array of one sample's shape."""
        sample, given = self._shape(in_)[1:], np.asarray(mean)
        if given.shape != sample[:1] and (1, *given.shape)[-3:] != sample:
            raise _Mismatch(
                f"The mean has shape {given.shape}, but the samples of '{in_}' have {sample}. "
                "Give one of that shape, or one value for each channel, such as mean.mean((1, 2))."
            )
        self.mean[in_] = given[:, None, None] if given.ndim == 1 else given.reshape(sample)

    def set_input_scale(self, in_: str, scale: float) -> None:
        """Multiply after the mean is subtracted."""
        self._shape(in_)
        self.input_scale[in_] = scale

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise CaffeError(f"The Transformer has no input '{name}'. Its inputs are: {', '.join(self.inputs)}.")
        return tuple(self.inputs[name])


def _of_length(order: Sequence[int], length: int, fact: str) -> Sequence[int]:
    if len(order) != length:
        raise _Mismatch(f"{fact.replace('{}', str(length))}, but the order is {tuple(order)}. List each once.")
    return order
