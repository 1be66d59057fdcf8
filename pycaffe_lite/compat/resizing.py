"""Resizing float images as pycaffe does through scikit-image and SciPy, without either."""

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.images import opencv
from pycaffe_lite.layers.shapes import checked_shape

_GAUSSIAN_REACH = 4  # In standard deviations.


def resize_image(im: np.ndarray, new_dims: Sequence[int], interp_order: int = 1) -> np.ndarray:
    """Resize height x width x channels to `new_dims`: by the nearest pixel (order 0), linearly (1) or cubically (3).

    With 1 or 3 channels, shrinking blurs first and pixel centres keep their places. Otherwise the corners do.
    """
    image, size = np.array(im, np.float32), checked_shape([int(length) for length in new_dims[:2]])
    if image.ndim != 3 or not image.size or len(size) != 2 or not all(size):
        raise CaffeError(f"Cannot resize {image.shape} to {size}. Give height x width x channels, and two lengths.")
    if interp_order not in (0, 1, 3):
        raise CaffeError(f"interp_order is {interp_order}. Use 0, 1 or 3.")
    is_picture, low, high = image.shape[2] in (1, 3), image.min(), image.max()
    if is_picture:
        down, across = (_gaussian((old / new - 1) / 2) for old, new in zip(image.shape, size, strict=False))
        image = opencv().sepFilter2D(image, -1, across, down).reshape(image.shape)
    for axis, new in enumerate(size):
        old = image.shape[axis]
        places = (np.arange(new) + 0.5) * old / new - 0.5 if is_picture else np.linspace(0, old - 1, new)
        image = _sample(image, axis, places, interp_order)
    return image.clip(low, high)


def _gaussian(sigma: float) -> np.ndarray:
    reach = int(_GAUSSIAN_REACH * max(sigma, 0) + 0.5)
    return opencv().getGaussianKernel(2 * reach + 1, sigma)


def _sample(image: np.ndarray, axis: int, places: np.ndarray, order: int) -> np.ndarray:
    """Interpolate along one axis, mirrored about its first and last pixels."""
    taps = np.floor(places if order else places + 0.5)[:, None] + np.arange(order + 1) - order // 2
    gap = np.abs(taps - places[:, None])
    catmull_rom = np.where(gap < 1, (1.5 * gap - 2.5) * gap**2 + 1, ((2.5 - 0.5 * gap) * gap - 4) * gap + 2)
    weights = {0: np.ones_like(gap), 1: 1 - gap, 3: catmull_rom}[order].astype(np.float32)
    period = max(2 * image.shape[axis] - 2, 1)
    indices = np.minimum(taps % period, -taps % period).astype(np.intp)
    shape = (-1, *(1,) * (2 - axis))
    terms = (
        image.take(index, axis) * weight.reshape(shape) for index, weight in zip(indices.T, weights.T, strict=True)
    )
    return sum(terms, np.zeros(1, np.float32))
