"""Blobs stored in less than 32 bits a value. Reading a weights file turns them back into floats."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.binary import COPY_AGAIN
from pycaffe_lite.proto import caffe_pb2

MAX_CODE_BITS = 16


class Compact(ABC):
    """One way to store a blob. A new one is a subclass, a field of BlobProto, and a branch in `blob_to_array`."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def values(self) -> np.ndarray:
        """The float32 array that it stands for."""

    @abstractmethod
    def write(self, blob: caffe_pb2.BlobProto) -> None:
        """Store all but the shape."""


Stored = np.ndarray | Compact


def as_array(blob: Stored) -> np.ndarray:
    return blob.values() if isinstance(blob, Compact) else np.asarray(blob, np.float32)


@dataclass(frozen=True, eq=False)
class Coded(Compact):
    """(codes - zero) * scale, for whole codes from 0 to 2**bits - 1, and one scale or one for each index of `axis`."""

    codes: np.ndarray
    bits: int
    zero: float = 0.0
    scale: np.ndarray | float = 1.0
    axis: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def values(self) -> np.ndarray:
        along = [-1 if axis == self.axis else 1 for axis in range(self.codes.ndim)]
        return (self.codes.astype(np.float32) - np.float32(self.zero)) * np.float32(self.scale).reshape(along)

    def write(self, blob: caffe_pb2.BlobProto) -> None:
        codes = pack_bits(self.codes, self.bits)
        scale = np.ravel(self.scale).tolist()
        blob.coded.CopyFrom(
            caffe_pb2.CodedValues(bits=self.bits, codes=codes, zero=self.zero, scale=scale, axis=self.axis)
        )

    @staticmethod
    def read(message: caffe_pb2.CodedValues, shape: tuple[int, ...], where: str) -> "Coded":
        bits, packed, count = message.bits, message.codes, math.prod(shape)
        is_whole = 1 <= bits <= MAX_CODE_BITS and len(packed) == -(-count * bits // 8)
        if not is_whole or len(message.scale) not in (1, *shape[message.axis : message.axis + 1]):
            raise CaffeError(f"{where} has codes that do not fit its shape {shape}, so it is damaged. {COPY_AGAIN}")
        scale = np.asarray(message.scale, np.float32)
        axis = message.axis if len(scale) != 1 else 0
        return Coded(unpack_bits(packed, bits, count).reshape(shape), bits, message.zero, scale, axis)


def pack_bits(codes: np.ndarray, bits: int) -> bytes:
    """The lowest `bits` bits of each code, with no gaps."""
    if not 1 <= bits <= MAX_CODE_BITS or not ((codes >= 0) & (codes < 2**bits)).all():
        raise ValueError(f"the codes do not fit in {bits} bits")
    if bits % 8 == 0:
        return codes.astype(f"<u{bits // 8}").tobytes()
    pairs = np.ascontiguousarray(codes, "<u2").reshape(-1, 1).view(np.uint8)
    return np.packbits(np.unpackbits(pairs, 1, bits, "little"), bitorder="little").tobytes()


def unpack_bits(packed: bytes, bits: int, count: int) -> np.ndarray:
    if bits % 8 == 0:
        return np.frombuffer(packed, f"<u{bits // 8}", count)
    digits = np.unpackbits(np.frombuffer(packed, np.uint8), None, count * bits, "little").reshape(count, bits)
    return digits @ (1 << np.arange(bits)).astype(np.uint16)
