"""Blobs as pycaffe shows them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from math import prod
from operator import index
from typing import Protocol

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.shapes import checked_shape
from pycaffe_lite.net.loan import Loan
from pycaffe_lite.simd.memory import allocate


class BaseBlob(ABC):
    """`data` and `diff` are live, contiguous float32 arrays in Caffe's order."""

    shape: Shape

    @property
    @abstractmethod
    def data(self) -> np.ndarray: ...

    @property
    @abstractmethod
    def diff(self) -> np.ndarray: ...

    @abstractmethod
    def reshape(self, *shape: int) -> None: ...

    @property
    def count(self) -> int:
        return prod(self.shape)

    num = property(lambda self: self._legacy_axis(0))
    channels = property(lambda self: self._legacy_axis(1))
    height = property(lambda self: self._legacy_axis(2))
    width = property(lambda self: self._legacy_axis(3))

    def _legacy_axis(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise CaffeError(f"A blob of shape {self.shape} has no num, channels, height and width. Use its shape.")
        return self.shape[axis] if axis < len(self.shape) else 1

    def __repr__(self) -> str:
        return f"<Blob {self.shape}>"


class Result(Protocol):
    """A pass whose results have not all reached the host."""

    def fetch(self, name: str, out: np.ndarray) -> None: ...


class Side:
    """The data or the diff of a blob: memory that is taken when first needed, and filled when first read."""

    __slots__ = ("_array", "_initial", "_loan", "_name", "pending", "was_lent")

    def __init__(self, name: str, initial: float = 0.0) -> None:
        self._name, self._initial = name, initial
        self._loan: Loan | None = None
        self._array = np.empty(0, np.float32)
        self.pending: Result | None = None
        self.was_lent = False

    @property
    def is_untouched(self) -> bool:
        return self._loan is None and self.pending is None

    def array(self, shape: Shape) -> np.ndarray:
        """The current contents, for the net's own use."""
        if self._array.shape != shape or self._loan is None:
            count = prod(shape)
            if self._loan is None or self._loan.array.size < count:  # As in Caffe, memory only grows.
                self._loan = Loan(allocate(count))
                if self._initial:
                    self._loan.array[:] = self._initial
            self._array = self._loan.array[:count].reshape(shape)
        if self.pending is not None:
            self.pending.fetch(self._name, self._array)
            self.pending = None
        return self._array

    def lend(self, shape: Shape) -> np.ndarray:
        count = self.array(shape).size
        assert self._loan is not None
        self.was_lent = True
        return self._loan.lend()[:count].reshape(shape)

    def copy(self, shape: Shape) -> np.ndarray:
        if self.pending is None:
            return self.array(shape).copy()
        require_room(4 * prod(shape))
        out = np.zeros(shape, np.float32)
        self.pending.fetch(self._name, out)
        return out

    def update_if_held(self, shape: Shape) -> None:
        """Keep an array that the user still holds up to date."""
        self.was_lent = self._loan is not None and self._loan.is_out()
        if self.was_lent:
            self.array(shape)


class Blob(BaseBlob):
    """A named array that flows between layers, and its gradient."""

    def __init__(self, name: str = "", loss_weight: float = 0.0) -> None:
        self.shape = (0,)
        self.values = Side(name)
        self.gradient = Side(name, loss_weight)

    @property
    def data(self) -> np.ndarray:
        return self.values.lend(self.shape)

    @data.setter
    def data(self, values: np.ndarray) -> None:  # So that `blob.data += x` works.
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self.gradient.lend(self.shape)

    @diff.setter
    def diff(self, values: np.ndarray) -> None:
        self.diff[...] = values

    def reshape(self, *shape: int) -> None:
        """Change the shape. The next pass carries it through the net."""
        if shape != self.shape:
            self.shape = checked_shape([index(length) for length in shape])
