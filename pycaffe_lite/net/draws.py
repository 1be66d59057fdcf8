"""Where a net is in its streams of data and of random numbers."""

import numpy as np

_SEED_LIMIT = 2**62
_seeds = np.random.default_rng()


def set_random_seed(seed: int) -> None:
    """Make the nets and solvers created from now on reproducible."""
    global _seeds
    _seeds = np.random.default_rng(seed % 2**64)


def new_seed() -> int:
    return int(_seeds.integers(_SEED_LIMIT))


class Draws:
    """Data and random numbers are functions of the seed and of the number of the pass, and of nothing else."""

    def __init__(self, seed: int) -> None:
        self.seed = seed % 2**63
        self.passes = 0  # The number of the next pass.
        self.stride = 1
        self.current = 0
        self._repeats = 0
        self._reached = _SEED_LIMIT

    def begin(self, first: int, last: int, reads_data: bool) -> None:
        """Layers `first` to `last` are about to run: as a new pass, as the rest of one, or again on the same batch."""
        is_repeat = first <= self._reached
        if is_repeat and (reads_data or first == 0):
            self.current, self._repeats = self.passes, 0
            self.passes += self.stride
        elif is_repeat:
            self._repeats += 1
        self._reached = last

    def key(self) -> np.ndarray:
        return np.array([self.seed ^ (self._repeats << 40), self.current], np.int64).view(np.float32)
