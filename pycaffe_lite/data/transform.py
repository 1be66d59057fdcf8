"""A transform_param, applied to images in memory."""

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.data.alignment import Boxes, Outlines, find_outlines
from pycaffe_lite.data.order import pick, uniform
from pycaffe_lite.data.retouch import retouch, retouches
from pycaffe_lite.data.settings import check_settings
from pycaffe_lite.data.warp import Warp
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import read_blob
from pycaffe_lite.proto import caffe_pb2

# Each image is height x width x channels. Images of one size may come as one array.
Images = Sequence[np.ndarray] | np.ndarray

# Where COMPACT_DATA crops, as shares of the spare height and width: the four corners and the centre.
_FIVE_CROPS = np.array([[0, 0, 1, 1, 0.5], [0, 1, 0, 1, 0.5]])


class ImageSizeError(CaffeError):
    """An image does not fit the transform. `position` is its place in the batch, by which a caller can name it."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(f"Image {position} {problem}")
        self.position, self.problem = position, problem


def read_mean(path: str) -> np.ndarray:
    """Read a mean file as channels x height x width."""
    mean = read_blob(path)
    if mean.size == 0 or mean.size != np.prod(mean.shape[-3:]) or not np.isfinite(mean).all():
        raise CaffeError(f"{path} (shape {mean.shape}) is not a mean image. Make one with compute_image_mean.")
    return mean.reshape((1, 1, 1, *mean.shape)[-3:])


class Transform:
    """Retouches, warps, pads, crops and mirrors images, then takes the mean and scales, in that order.

    `example` is one of the images, from which the output's `shape` follows. `key` selects the random stream.
    `compact` selects COMPACT_DATA's rules: five crop positions, and padding for an image that is too small.
    """

    def __init__(
        self,
        param: caffe_pb2.TransformationParameter,
        phase: int,
        example: np.ndarray,
        key: int = 0,
        compact: bool = False,
    ) -> None:
        check_settings(param)
        self._param, self._key, self._compact = param, key, compact
        self._example_shape = height, width, channels = example.shape
        crop = (param.crop_size or param.crop_h, param.crop_size or param.crop_w)
        self._crops = all(crop)
        self._size = crop if self._crops else (height, width)
        self.shape = (channels, *self._size)

        warps = param.multiscale or param.resize or param.keep_aspect_ratio or param.align
        if (warps and channels > 4) or (retouches(param) and (example.dtype != np.uint8 or channels not in (1, 3))):
            raise CaffeError(
                f"The records are {example.dtype} with {channels} channels. Warping takes at most 4 channels, and "
                "smoothing, contrast and JPEG take 8-bit grey or colour. Turn those off."
            )
        self._warp = Warp(param, self._size, key) if warps else None
        self._mirrors = param.mirror and not param.multiscale
        self._crops_at_random = phase == caffe_pb2.TRAIN and (param.pad > 0 or (self._crops and not warps))
        self.is_random = bool(
            self._mirrors or self._crops_at_random or retouches(param) or (self._warp and self._warp.is_random)
        )
        self._mean, self._mean_follows_crop = self._load_mean()

    def outlines(self, images: Images) -> Outlines | None:
        """Return what `align` needs to know of the images, if it is set."""
        return find_outlines(list(images), self._param.warp_fillval) if self._param.align else None

    def boxes(self, outlines: Outlines | None, samples: np.ndarray) -> Boxes | None:
        return self._warp.boxes(outlines, samples) if self._warp and outlines else None

    def __call__(self, images: Images, samples: np.ndarray | None = None, boxes: Boxes | None = None) -> np.ndarray:
        """Return the net's input, as float32 NCHW. `samples` numbers the images in the random stream."""
        samples = np.arange(len(images)) if samples is None else samples
        pixels = self.pixels(images, samples, boxes)
        mean = self._mean
        if self._mean_follows_crop:
            self._require_size(images, self._example_shape[:2], f"the mean {self._param.mean_file}")
            mean = self._cut([mean.transpose(1, 2, 0)] * len(images), samples)
        batch = np.empty(pixels.shape, np.float32)
        np.subtract(pixels, mean, out=batch, dtype=np.float32)
        if self._param.scale != 1:
            batch *= np.float32(self._param.scale)
        return batch

    def pixels(self, images: Images, samples: np.ndarray, boxes: Boxes | None = None) -> np.ndarray:
        """Return the pictures that the net will see, as NCHW, before the mean and the scale."""
        boxes = boxes or self.boxes(self.outlines(images), samples)
        if retouches(self._param):
            images = retouch(list(images), self._param, self._key, samples)
        if self._warp:
            images = self._warp(list(images), samples, boxes)
        elif not self._crops:
            self._require_size(images, self._size, "the first image")
        return self._cut(images, samples)

    def _cut(self, images: Images, samples: np.ndarray) -> np.ndarray:
        param, (height, width) = self._param, self._size
        if isinstance(images, np.ndarray) and images.shape[1:3] == self._size and not (param.pad or self._mirrors):
            return images.transpose(0, 3, 1, 2)

        spare = np.array([image.shape[:2] for image in images]).T + 2 * param.pad - np.array([[height], [width]])
        if not self._compact and spare.min() < 0:
            at = int(spare.min(axis=0).argmin())
            raise _size_error(images, at, f"smaller than the crop of {height} x {width}")
        numbers = uniform(self._key, samples, 3)
        if not self._crops_at_random:
            corners = spare // 2
        elif self._compact and not param.pad:
            corners = np.where(spare < 0, spare // 2, (spare * _FIVE_CROPS[:, pick(numbers[0], 5)]).astype(np.int64))
        else:
            corners = np.sign(spare) * pick(numbers[:2], np.abs(spare) + 1)
        mirrored = (self._mirrors & (numbers[2] < 0.5)).tolist()

        batch = np.empty((len(images), *self.shape), images[0].dtype)
        if param.pad or spare.min() < 0:
            fill = param.pad_value if param.pad else param.warp_fillval
            batch[...] = np.clip(round(fill), 0, 255) if batch.dtype == np.uint8 else fill
        outputs = batch.transpose(0, 2, 3, 1)
        for image, (top, left), mirror, out in zip(
            images, (corners - param.pad).T.tolist(), mirrored, outputs, strict=True
        ):
            part = image[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
            y, x = max(-top, 0), max(-left, 0)
            (out[:, ::-1] if mirror else out)[y : y + part.shape[0], x : x + part.shape[1]] = part
        return batch

    def _require_size(self, images: Images, size: tuple[int, ...], owner: str) -> None:
        for at, image in enumerate(images[:1] if isinstance(images, np.ndarray) else images):
            if image.shape[:2] != size:
                raise _size_error(images, at, f"but {owner} is {size[0]} x {size[1]}")

    def _load_mean(self) -> tuple[np.ndarray, bool]:
        """Return the mean, and whether it is cropped and mirrored along with each image, as it is in Caffe."""
        param, (channels, height, width) = self._param, self.shape
        if not param.mean_file:
            if len(param.mean_value) not in (0, 1, channels):
                raise CaffeError(
                    f"There are {len(param.mean_value)} mean_value entries for images of {channels} channel(s). "
                    "Give one, or one for each channel."
                )
            return np.array(param.mean_value or [0], np.float32).reshape(-1, 1, 1), False

        mean = read_mean(param.mean_file)
        moves = self._compact or self._warp or param.pad  # then no pixel of the mean belongs to a pixel of the image
        if not moves and mean.shape == (channels, *self._example_shape[:2]):
            return mean, self._mirrors or self._crops
        spare_height, spare_width = mean.shape[1] - height, mean.shape[2] - width
        if mean.shape != self.shape and not (moves and len(mean) == channels and min(spare_height, spare_width) >= 0):
            wanted = self.shape if moves else (channels, *self._example_shape[:2])
            raise CaffeError(
                f"The mean {param.mean_file} is {' x '.join(map(str, mean.shape))}, but the images are "
                f"{' x '.join(map(str, wanted))} (channels x height x width). Make it again with compute_image_mean."
            )
        return mean[:, spare_height // 2 :, spare_width // 2 :][:, :height, :width].copy(), False


def _size_error(images: Images, at: int, problem: str) -> ImageSizeError:
    height, width = images[at].shape[:2]
    return ImageSizeError(
        at, f"is {height} x {width} (height x width), {problem}. Resize the images, or set resize: true and crop_size."
    )
