"""BlobProto messages as arrays, and the one-blob files that hold mean images."""

import math

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic, binary
from pycaffe_lite.formats.compact import Coded, Compact
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.sparse import read_sparse
from pycaffe_lite.limits import MAX_BLOB_AXES, MAX_BLOB_ELEMENTS
from pycaffe_lite.proto import caffe_pb2

_LEGACY_AXES = ("num", "channels", "height", "width")
_RAW_TYPES: dict[int, np.dtype] = {
    caffe_pb2.BlobProto.DOUBLE: np.dtype("<f8"),
    caffe_pb2.BlobProto.FLOAT: np.dtype("<f4"),
    caffe_pb2.BlobProto.FLOAT16: np.dtype("<f2"),
}
_LENGTH_DELIMITED = 2


def blob_to_array(blob: caffe_pb2.BlobProto, diff: bool = False, where: str = "A blob") -> np.ndarray:
    """Return the blob's data, or its diff, as a new float32 array. An old blob is 4-D. `where` starts any error."""
    legacy = any(blob.HasField(axis) for axis in _LEGACY_AXES)
    shape = tuple(getattr(blob, axis) for axis in _LEGACY_AXES) if legacy else tuple(blob.shape.dim)
    if len(shape) > MAX_BLOB_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) > MAX_BLOB_ELEMENTS:
        raise CaffeError(f"{where} has an impossible shape, so it is damaged. {binary.COPY_AGAIN}")
    if blob.HasField("sparse") and not diff:
        return read_sparse(blob, shape, where)
    if blob.HasField("raw_data") and not diff:
        values = _raw_values(blob, where)
    elif blob.HasField("coded") and not diff:
        values = Coded.read(blob.coded, shape, where).values()
    else:
        values = np.asarray((blob.double_diff or blob.diff) if diff else (blob.double_data or blob.data))
    if values.size != math.prod(shape):
        raise CaffeError(
            f"{where} has shape {shape} but holds {values.size:,} values: "
            f"it is damaged, or from a fork with a storage of its own. {binary.COPY_AGAIN}"
        )
    return values.astype(np.float32).reshape(shape)


def array_to_blob(array: ArrayLike, diff: ArrayLike | None = None) -> caffe_pb2.BlobProto:
    """Return a BlobProto of float32 values."""
    blob = caffe_pb2.BlobProto()
    fill_blob(blob, array, diff)
    return blob


def fill_blob(blob: caffe_pb2.BlobProto, array: ArrayLike | Compact, diff: ArrayLike | None = None) -> None:
    """Store `array` in an empty BlobProto, which saves a copy when that is part of a larger message."""
    blob.shape.SetInParent()
    if isinstance(array, Compact):
        blob.shape.dim.extend(array.shape)
        array.write(blob)
    else:
        blob.shape.dim.extend(np.shape(array))
        _merge_floats(blob, blob.DATA_FIELD_NUMBER, array)
    if diff is not None:
        _merge_floats(blob, blob.DIFF_FIELD_NUMBER, diff)


def read_blob(path: StrPath) -> np.ndarray:
    """Read a .binaryproto file, in the shape that it was stored in."""
    return blob_to_array(binary.read_message(path, binary.MEAN), where=f"The blob in {path}")


def write_blob(path: StrPath, array: ArrayLike) -> None:
    """Write a .binaryproto file. An image, 3-D or 4-D, is stored in the old 4-D form, as Caffe stores its means."""
    blob = array_to_blob(array)
    if np.ndim(array) in (3, 4):  # scripts read a mean's size from .channels, .height and .width
        blob.ClearField("shape")
        blob.num, blob.channels, blob.height, blob.width = (1, *np.shape(array))[-4:]
    atomic.write_bytes(path, blob.SerializeToString())


def _raw_values(blob: caffe_pb2.BlobProto, where: str) -> np.ndarray:
    dtype = _RAW_TYPES.get(blob.raw_data_type) if blob.HasField("raw_data_type") else None
    if dtype is None:
        raise CaffeError(f"{where} holds raw bytes of NVIDIA Caffe that are not floats. Save the model as FLOAT.")
    raw = blob.raw_data
    return np.frombuffer(raw, dtype, count=len(raw) // dtype.itemsize)


def _merge_floats(blob: caffe_pb2.BlobProto, number: int, array: ArrayLike) -> None:
    """Parse the field's wire form, since `extend` makes a Python float of each value."""
    values = np.ascontiguousarray(array, dtype="<f4")
    header, length = bytearray([number << 3 | _LENGTH_DELIMITED]), values.nbytes
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    blob.MergeFromString(b"".join([header, bytes([length]), values.reshape(-1).data]))
