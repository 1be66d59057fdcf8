"""The augmentation of pixel values: blur, contrast and JPEG artefacts, each applied half the time."""

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.data.order import pick, random_key, uniform
from pycaffe_lite.formats.images import decode_image, encode_image, opencv
from pycaffe_lite.proto import caffe_pb2

_Param = caffe_pb2.TransformationParameter


def retouches(param: caffe_pb2.TransformationParameter) -> bool:
    """Say whether `retouch` would change anything."""
    return param.multiscale and (param.smooth_filtering or param.contrast_adjustment or param.jpeg_compression)


def retouch(
    images: Sequence[np.ndarray], param: caffe_pb2.TransformationParameter, key: int, samples: np.ndarray
) -> list[np.ndarray]:
    """Return the 8-bit images, some of them replaced by changed copies."""
    cv2, images = opencv(), list(images)
    numbers = uniform(random_key(key, "retouch"), samples, 8)
    blurred, contrasted, compressed = (np.flatnonzero(row < 0.5).tolist() for row in numbers[:3])

    if param.smooth_filtering:
        filters = np.array(list(param.smooth_filter) or _Param.Filter.values())
        kinds = filters[pick(numbers[3], len(filters))].tolist()
        sides = (3 + 2 * pick(numbers[4], (param.max_smooth_size - 1) // 2)).tolist()
        for at in blurred:
            images[at] = _blur(images[at], kinds[at], sides[at]).reshape(images[at].shape)
    if param.contrast_adjustment:
        gains = param.min_contrast + numbers[5] * (param.max_contrast - param.min_contrast)
        shifts = pick(numbers[6], 2 * param.max_brightness_shift + 1) - param.max_brightness_shift
        tables = np.rint(gains[:, None] * np.arange(256) + shifts[:, None]).clip(0, 255).astype(np.uint8)
        for at in contrasted:
            images[at] = cv2.LUT(images[at], tables[at]).reshape(images[at].shape)
    if param.jpeg_compression:
        qualities = param.min_jpeg_quality + pick(numbers[7], param.max_jpeg_quality - param.min_jpeg_quality + 1)
        for at in compressed:
            images[at] = decode_image(encode_image(images[at], ".jpg", int(qualities[at])), images[at].shape[2])
    return images


def _blur(image: np.ndarray, kind: int, side: int) -> np.ndarray:
    if kind == _Param.MEDIAN:
        return opencv().medianBlur(image, side)
    if kind == _Param.GAUSSIAN:
        return opencv().GaussianBlur(image, (side, side), 0)
    return opencv().blur(image, (side, side))
