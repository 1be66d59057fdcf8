"""The cards in this machine, and whether the software to use them is there."""

import ctypes
from functools import cache
from typing import Any

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require

_CUDA_VERSION = 13


def check_installation() -> None:
    """Raise CaffeError, with the reason, unless there is a GPU that can be used."""
    runtime = require("cupy", "cuda").cuda.runtime
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise CaffeError(
            f"CUDA found no GPU ({error}). It needs an NVIDIA card, and a driver for CUDA {_CUDA_VERSION}."
        ) from error
    library("cublas")
    library("cudnn")


@cache
def library(name: str) -> ctypes.CDLL:
    finder = require("cuda.pathfinder", "cuda")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib(name).abs_path)
    except finder.DynamicLibNotFoundError as error:
        raise CaffeError(f'{name} is missing. In the pycaffe-lite folder, run: pip install ".[cuda]"') from error


def card_count() -> int:
    return int(require("cupy", "cuda").cuda.runtime.getDeviceCount())


@cache
def properties(index: int) -> dict[str, Any]:
    """The fields of CUDA's `cudaDeviceProp`."""
    if not 0 <= index < card_count():
        raise CaffeError(f"There is no GPU {index}: this machine has {card_count()}, numbered from 0.")
    found = require("cupy", "cuda").cuda.runtime.getDeviceProperties(index)
    return {**found, "name": found["name"].decode()}


def describe(index: int) -> list[tuple[str, object]]:
    """What Caffe's device_query reports, under the same labels, as far as CUDA still tells it."""
    card = properties(index)
    return [
        ("Device id", index),
        ("Major revision number", card["major"]),
        ("Minor revision number", card["minor"]),
        ("Name", card["name"]),
        ("Total global memory", card["totalGlobalMem"]),
        ("Total shared memory per block", card["sharedMemPerBlock"]),
        ("Total registers per block", card["regsPerBlock"]),
        ("Warp size", card["warpSize"]),
        ("Maximum threads per block", card["maxThreadsPerBlock"]),
        ("Maximum dimension of block", ", ".join(map(str, card["maxThreadsDim"]))),
        ("Maximum dimension of grid", ", ".join(map(str, card["maxGridSize"]))),
        ("Total constant memory", card["totalConstMem"]),
        ("Number of multiprocessors", card["multiProcessorCount"]),
        ("cuDNN version", library("cudnn").cudnnGetVersion()),
    ]
