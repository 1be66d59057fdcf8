"""The CPU's random numbers, from the same function."""

from collections.abc import Callable
from typing import Any

from numba.cuda.libdevice import float_as_int
from numpy import int64

from pycaffe_lite.devices.cuda.kernels.geometry import device_function, thread_index
from pycaffe_lite.devices.cuda.kernels.intrinsics import load, store
from pycaffe_lite.kernels import random

draw = device_function(random.uniform)


@device_function
def _load_int64(address: int, offset: int) -> Any:
    low, high = float_as_int(load(address, offset, 1)[0]), float_as_int(load(address, offset + 1, 1)[0])
    return int64(high) << 32 | int64(low) & 0xFFFFFFFF


def uniform() -> Callable[..., None]:
    def kernel(count: int, key: int, stream: Any, y: int) -> None:
        index = thread_index()
        if index < count:
            store(y, index, (draw(_load_int64(key, 0) + stream, _load_int64(key, 2) * count + index),))

    return kernel
