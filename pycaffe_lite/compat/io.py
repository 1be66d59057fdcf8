"""`caffe.io`: images as floats, and arrays as Caffe's messages."""

from collections.abc import Iterable, Sequence
from typing import BinaryIO

import numpy as np

from pycaffe_lite.compat.resizing import resize_image
from pycaffe_lite.compat.transformer import Transformer
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import array_to_blob, blob_to_array
from pycaffe_lite.formats.images import decode_image, read_image, with_channels
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.records import array_to_datum, datum_to_array
from pycaffe_lite.proto import caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "caffe_pb2",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize",
    "resize_image",
]

_LUMINANCE = np.array([[0.2125], [0.7154], [0.0721]], np.float32)  # scikit-image's shares of red, green and blue.


def blobproto_to_array(blob: caffe_pb2.BlobProto, return_diff: bool = False) -> np.ndarray:
    """The blob's data or diff, as float64 like pycaffe's."""
    return blob_to_array(blob, return_diff).astype(np.float64)


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> caffe_pb2.BlobProto:
    return array_to_blob(arr, diff)


def arraylist_to_blobprotovector_str(arraylist: Iterable[np.ndarray]) -> bytes:
    return caffe_pb2.BlobProtoVector(blobs=[array_to_blob(array) for array in arraylist]).SerializeToString()


def blobprotovector_str_to_arraylist(serialised: bytes) -> list[np.ndarray]:
    return [blobproto_to_array(blob) for blob in caffe_pb2.BlobProtoVector.FromString(serialised).blobs]


def load_image(filename: StrPath | BinaryIO, color: bool = True) -> np.ndarray:
    """An image file as height x width x channels, RGB or grey, in float32 from 0 to 1."""
    image = decode_image(filename.read()) if hasattr(filename, "read") else read_image(filename)
    rgb = with_channels(image, 3 if color else None)[:, :, ::-1].astype(np.float32) / 255
    return rgb if color or rgb.shape[2] == 1 else rgb @ _LUMINANCE


def resize(image: np.ndarray, output_shape: Sequence[int], order: int = 1) -> np.ndarray:
    """scikit-image's function, which scripts reach through this module. It takes bytes to floats from 0 to 1."""
    values = np.atleast_3d(image) / (255 if image.dtype == np.uint8 else 1)
    planes = [resize_image(plane[:, :, None], output_shape, order) for plane in np.moveaxis(values, 2, 0)]
    return np.dstack(planes).reshape(*planes[0].shape[:2], *image.shape[2:]).astype(np.float64)


def oversample(images: Iterable[np.ndarray], crop_dims: Sequence[int]) -> np.ndarray:
    """Ten crops of each image: the four corners and the centre, then their mirror images."""
    height, width = (int(length) for length in crop_dims)
    crops: list[np.ndarray] = []
    for image in images:
        centre = centre_crop(image, (height, width))
        five = [image[rows, columns] for rows in np.s_[:height, -height:] for columns in np.s_[:width, -width:]]
        crops += [*five, centre, *(crop[:, ::-1] for crop in (*five, centre))]
    return np.array(crops, np.float32)


def centre_crop(image: np.ndarray, size: Sequence[int]) -> np.ndarray:
    top, left = ((have - want) // 2 for have, want in zip(image.shape, size, strict=False))
    if min(top, left) < 0:
        raise CaffeError(f"Cannot crop {size[0]} x {size[1]} from an image of shape {image.shape}. Enlarge it first.")
    return image[top : top + size[0], left : left + size[1]]
