"""Blobs stored without their zeros."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.binary import COPY_AGAIN
from pycaffe_lite.formats.compact import Coded, Compact, Stored, as_array
from pycaffe_lite.proto import caffe_pb2


@dataclass(frozen=True, eq=False)
class Sparse(Compact):
    """The positions of the values that are not zero, and those values: as floats, or as the codes that they were."""

    dense: np.ndarray | Coded

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dense.shape

    def values(self) -> np.ndarray:
        return as_array(self.dense)

    def write(self, blob: caffe_pb2.BlobProto) -> None:
        values = self.values().ravel()
        positions = np.flatnonzero(values)
        blob.sparse.SetInParent()
        blob.sparse.gaps.extend((np.diff(positions, prepend=-1) - 1).tolist())
        if isinstance(self.dense, Coded):
            replace(self.dense, codes=self.dense.codes.ravel()[positions]).write(blob)
        else:
            blob.sparse.values.extend(values[positions].tolist())


def sparse_if_smaller(blob: Stored) -> Stored:
    """A position costs about a byte."""
    if not isinstance(blob, np.ndarray | Coded):
        return blob
    bits = blob.bits if isinstance(blob, Coded) else 32
    return Sparse(blob) if np.count_nonzero(as_array(blob)) * (bits + 8) < blob.size * bits else blob


def read_sparse(blob: caffe_pb2.BlobProto, shape: tuple[int, ...], where: str) -> np.ndarray:
    positions = np.cumsum(np.asarray(blob.sparse.gaps, np.int64) + 1) - 1
    values, scale = np.asarray(blob.sparse.values, np.float32), np.ones(1, np.float32)
    if blob.HasField("coded"):
        unscaled = caffe_pb2.CodedValues(bits=blob.coded.bits, codes=blob.coded.codes, zero=blob.coded.zero, scale=[1])
        values, scale = Coded.read(unscaled, positions.shape, where).values(), np.asarray(blob.coded.scale, np.float32)
    axis = blob.coded.axis
    is_whole = len(values) == len(positions) and len(scale) in (1, *shape[axis : axis + 1])
    if not is_whole or positions.max(initial=-1) >= math.prod(shape):
        raise CaffeError(f"{where} has positions that do not fit its shape {shape}, so it is damaged. {COPY_AGAIN}")
    dense = np.zeros(shape, np.float32)
    dense.reshape(-1)[positions] = values * scale[positions // math.prod(shape[axis + 1 :]) % max(len(scale), 1)]
    return dense
