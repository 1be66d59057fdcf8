"""What every data layer's feed has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.data.order import Order
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.limits import MAX_BLOB_ELEMENTS

_PAIRS_CHECKED = 256
_BATCHES_IN_FLIGHT = 3  # At the least: one in use, and two read ahead.
_BYTES_A_RECORD = 200  # Of Python objects, while a batch is read.


@contextmanager
def naming_layer(name: str) -> Iterator[None]:
    """Start any error with the layer's name, if it has one."""
    try:
        yield
    except CaffeError as error:
        if not name:
            raise
        raise CaffeError(f"Layer '{name}': {error}") from error


class Feed(ABC):
    """A source as an endless stream of samples. `batch` is a pure function, and any thread may call it.

    `settings` is the layer's data_param, image_data_param or hdf5_data_param.
    """

    shapes: list[tuple[int, ...]]
    class_names: list[str] | None = None
    labelled = True
    is_random = False

    def __init__(self, name: str, source: str, records: int, settings: Any, phase: int, seed: int) -> None:
        if not settings.batch_size:
            raise CaffeError("batch_size is missing or 0. Set it to 1 or more.")
        self.name, self.source, self.records = name, source, records
        self.batch_size: int = settings.batch_size
        self.order = Order(records, seed, phase, settings.shuffle, settings.rand_skip)
        self._order_was_chosen = settings.HasField("shuffle")

    def batch(self, draw: int) -> list[np.ndarray]:
        """Return samples `draw` to `draw + batch_size - 1`: a new float32 array for each top."""
        samples = np.arange(draw, draw + self.batch_size)
        with naming_layer(self.name):
            return self._read(self.order.positions(samples), samples)

    def names(self, draw: int, count: int) -> list[str]:
        """Return the record names of `count` samples, from `draw` on."""
        return [self._name(position) for position in self.order.positions(np.arange(draw, draw + count))]

    def check_for_training(self) -> None:
        """Raise if a label top has no labels behind it, or if the records are sorted by class and not shuffled."""
        if len(self.shapes) < 2:
            return
        with naming_layer(self.name):
            if not self.labelled:
                raise CaffeError(f"{self.source} has no labels, so it can only be used to predict. Add labels.")
            if not self._order_was_chosen and self.records > self.batch_size and self._is_sorted_by_class():
                raise CaffeError(
                    f"{self.source} is sorted by class, so training would see one class at a time. "
                    "Add shuffle: true beside batch_size (or shuffle: false, if that order is meant)."
                )

    @abstractmethod
    def close(self) -> None:
        """Release the source."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def _read(self, positions: Sequence[int], samples: np.ndarray) -> list[np.ndarray]: ...

    @abstractmethod
    def _name(self, position: int) -> str: ...

    @abstractmethod
    def _classes(self, positions: Sequence[int]) -> np.ndarray | None:
        """Return the records' classes, or None if the labels are not classes."""

    def _set_shapes(self, sample_shapes: Sequence[tuple[int, ...]]) -> None:
        self.shapes = [(self.batch_size, *shape) for shape in sample_shapes]
        for shape in self.shapes:
            if math.prod(shape) > MAX_BLOB_ELEMENTS:
                raise CaffeError(f"A batch of {shape} is past the limit of {MAX_BLOB_ELEMENTS:,} values. Reduce it.")
        require_room(_BATCHES_IN_FLIGHT * (4 * sum(map(math.prod, self.shapes)) + _BYTES_A_RECORD * self.batch_size))

    def _is_sorted_by_class(self) -> bool:
        """Say whether neighbouring records, sampled evenly, differ in class far less often than chance has them."""
        firsts = np.linspace(0, self.records - 2, min(_PAIRS_CHECKED, self.records - 1)).round().astype(np.int64)
        classes = self._classes(np.stack([firsts, firsts + 1], axis=1).ravel().tolist())
        if classes is None:
            return False
        changes = np.count_nonzero(classes[::2] != classes[1::2])
        chance = 1 - np.sum((np.unique(classes, return_counts=True)[1] / len(classes)) ** 2)
        expected = chance * len(firsts)
        return bool(changes < min(expected / 2, expected - 3.5 * math.sqrt(expected * (1 - chance))))
