"""The keys and values of an image database: Caffe's Datum, and the fork's label followed by an image file."""

import re

import numpy as np
from google.protobuf.message import DecodeError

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
    height, width, channels = image.shape
    planes = image.transpose(2, 0, 1).tobytes()
    return caffe_pb2.Datum(channels=channels, height=height, width=width, data=planes, label=label).SerializeToString()


def parse_datum(value: bytes) -> caffe_pb2.Datum | None:
    """Return the Datum in `value`, or None if it holds something else."""
    try:
        datum = caffe_pb2.Datum.FromString(value)
    except DecodeError:
        return None
    return datum if datum.HasField("data") or datum.float_data else None
