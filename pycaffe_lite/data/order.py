"""Which record each sample is, and its random numbers: functions of the seed and a counter, with no history."""

import functools
import hashlib
from dataclasses import dataclass

import numpy as np

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def random_key(*parts: int | str) -> int:
    """Return the key of an independent stream of random numbers."""
    return int.from_bytes(hashlib.blake2b(ascii([str(part) for part in parts]).encode(), digest_size=8).digest())


def uniform(key: int, samples: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows of numbers in [0, 1), with a column for each sample, which depends on that sample alone."""
    states = _split_mix(np.uint64(key), samples)
    return (_split_mix(states, np.arange(count)[:, None]) >> np.uint64(11)) * 2.0**-53


def pick(numbers: np.ndarray, count: int | np.ndarray) -> np.ndarray:
    """Turn uniform numbers into whole numbers from 0 to `count` - 1."""
    return (numbers * count).astype(np.int64)


def permutation(key: int, count: int) -> np.ndarray:
    """Return a shuffled range, the same under every version of NumPy."""
    return np.argsort(_split_mix(np.uint64(key), np.arange(count)))


def _split_mix(state: np.uint64 | np.ndarray, counters: np.ndarray) -> np.ndarray:
    """SplitMix64 (Steele, Lea and Flood, 2014), read at any position. Distinct counters give distinct values."""
    bits = state + (counters.astype(np.uint64) + np.uint64(1)) * _GOLDEN_RATIO
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


_epoch_order = functools.lru_cache(maxsize=4)(permutation)


@dataclass(frozen=True)
class Order:
    """An endless stream of a source's records. It knows no layer, so sources with equal orders stay in step."""

    records: int
    seed: int = 0
    phase: int = 0
    shuffle: bool = False
    rand_skip: int = 0

    def positions(self, samples: np.ndarray) -> list[int]:
        """Return the record of each sample."""
        skip = random_key("skip", self.seed, self.phase) % self.rand_skip if self.rand_skip else 0
        positions = (samples + skip) % self.records
        if self.shuffle:
            epochs = samples // self.records
            for epoch in set(epochs.tolist()):
                order = _epoch_order(random_key("order", self.seed, self.phase, epoch), self.records)
                positions[epochs == epoch] = order[positions[epochs == epoch]]
        return positions.tolist()
