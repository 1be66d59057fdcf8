"""Lending an array to the user, and knowing when every view of it is gone."""

import weakref

import numpy as np


class Loan:
    """A flat array. NumPy makes each view of what `lend` returns refer to one owner, which lives as long as they do."""

    __slots__ = ("_owner", "array")

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self._owner: weakref.ref[np.ndarray] | None = None

    def lend(self) -> np.ndarray:
        owner = None if self._owner is None else self._owner()
        if owner is None:
            owner = np.asarray(self.array.data)  # Its base is no array, so views do not look past it.
            self._owner = weakref.ref(owner)
        return owner

    def is_out(self) -> bool:
        return self._owner is not None and self._owner() is not None
