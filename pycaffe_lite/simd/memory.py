"""Memory as vector code needs it."""

import numpy as np

from pycaffe_lite import capacity

SLACK = 256  # Words after every array that a load may touch: more than the widest register tile.


def allocate(size: int) -> np.ndarray:
    """`size` float32 zeros that start on a cache line. Pages are not taken until they are touched."""
    capacity.require_room(4 * size)
    try:
        raw = capacity.claim(np.zeros(size + SLACK + 16, np.float32), 4 * size)
    except MemoryError as error:
        raise capacity.too_large(4 * size) from error
    start = -raw.ctypes.data % 64 // 4
    return raw[start : start + size]


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def odd_lines(size: int) -> int:
    """A pitch of at least `size` words that spreads consecutive rows over all cache sets."""
    return round_up(size, 16) | 16
