"""Counter-based random numbers: any element of a stream can be computed alone, on any device."""

import numpy as np

from pycaffe_lite.simd.intrinsics import Floats, Longs
from pycaffe_lite.simd.nest import Nest, share


def uniform(seed: int, index: int) -> np.float32:
    """Element `index` of the SplitMix64 stream that starts at `seed`, in [0, 1)."""
    z = np.uint64(seed) + (np.uint64(index) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return np.float32(np.int32(z >> np.uint64(40))) * np.float32(2.0**-24)


@Nest
def fill_uniform(task: int, scratch: Floats, key: Longs, stream: int, out: Floats, size: int, tasks: int) -> None:
    seed, first = key[0] + stream, key[1] * size
    for index in range(*share(task, tasks, size)):
        out[index] = uniform(seed, first + index)
