"""The keys and values of an image database: Caffe's Datum, and the fork's label followed by an image file."""

import math
import re

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.proto import caffe_pb2

_LABEL_BYTES = 4
_MAX_KEY_BYTES = 511  # LMDB's limit
_KEY_NUMBER = re.compile(r"^\d{8,}_")


def record_key(number: int, name: str) -> bytes:
    """Return the key that keeps a record in its place in the list."""
    return f"{number:08d}_{name}".encode("utf-8", "surrogateescape")[:_MAX_KEY_BYTES]


def record_name(key: bytes) -> str:
    """Return the image's name if the key holds one, and else the key."""
    return _KEY_NUMBER.sub("", key.decode("utf-8", "backslashreplace"))


def compact_value(label: int, image_file: bytes) -> bytes:
    return label.to_bytes(_LABEL_BYTES, "little", signed=True) + image_file


def split_compact(value: bytes) -> tuple[int, bytes]:
    """Return the label and the image file."""
    return int.from_bytes(value[:_LABEL_BYTES], "little", signed=True), value[_LABEL_BYTES:]


def datum_value(label: int, image: np.ndarray | bytes) -> bytes:
    """Return a Datum of an 8-bit height x width x channels array, or of an image file."""
    if isinstance(image, bytes):
        return caffe_pb2.Datum(data=image, label=label, encoded=True).SerializeToString()
    return array_to_datum(image.transpose(2, 0, 1), label).SerializeToString()


def array_to_datum(arr: np.ndarray, label: int | None = None) -> caffe_pb2.Datum:
    """Return a Datum of a channels x height x width array: of bytes if it is uint8, and else of floats."""
    if arr.ndim != 3:
        raise CaffeError(f"A Datum holds channels x height x width, but the array has the shape {arr.shape}.")
    channels, height, width = arr.shape
    values = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": arr.astype(float).ravel().tolist()}
    return caffe_pb2.Datum(channels=channels, height=height, width=width, label=label, **values)


def datum_to_array(datum: caffe_pb2.Datum) -> np.ndarray:
    """Return the channels x height x width array in a Datum, as uint8, or as float64 like pycaffe's."""
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, np.float64)
    shape = datum.channels, datum.height, datum.width
    if datum.encoded or min(shape) < 0 or values.size != math.prod(shape):
        advice = " It holds an image file: decode datum.data." if datum.encoded else ""
        raise CaffeError(f"The Datum has the shape {shape} but {values.size} values.{advice}")
    return values.reshape(shape)


def parse_datum(value: bytes) -> caffe_pb2.Datum | None:
    """Return the Datum in `value`, or None if it holds something else."""
    try:
        datum = caffe_pb2.Datum.FromString(value)
    except DecodeError:
        return None
    return datum if datum.HasField("data") or datum.float_data else None
