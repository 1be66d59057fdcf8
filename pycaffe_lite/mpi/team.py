"""What the rest of the package knows about working with other processes."""

from typing import TypeVar

import numpy as np

from pycaffe_lite.errors import CaffeError

T = TypeVar("T")


class Team:
    """A process on its own. In a larger team, every rank must call the same methods in the same order."""

    rank, size = 0, 1
    local_rank, local_size = 0, 1  # Among the ranks on this host.

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def add_up(self, array: np.ndarray) -> None:
        """Replace a contiguous array by its sum over the ranks."""

    def broadcast(self, array: np.ndarray) -> None:
        """Replace a contiguous array by the root's."""

    def exchange(self, value: T) -> list[T]:
        """Every rank's value, in order."""
        return [value]

    def gather(self, value: T) -> list[T]:
        """As `exchange` for the root. The others get nothing."""
        return [value]

    def check_same(self, value: object, what: str) -> None:
        values = self.exchange(value)
        if odd := [rank for rank, other in enumerate(values) if other != values[0]]:
            raise CaffeError(
                f"Ranks 0 and {odd[0]} differ in {what}. Give every rank the same files and flags, "
                "or add --nompi if they are meant to be separate jobs."
            )


ALONE = Team()
