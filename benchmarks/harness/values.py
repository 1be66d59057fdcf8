"""Inputs and weights as a function of their names, so that every engine draws the same ones without sharing a file."""

import zlib

import numpy as np


def _uniform(name: str, shape: tuple, centre: float, spread: float) -> np.ndarray:
    """Fill in float32 and in place, so that a large layer adds little to the peak memory that is being measured."""
    generator = np.random.RandomState(zlib.crc32(name.encode()))  # the one generator that never changes its stream
    values = generator.randint(-(2**15), 2**15, size=shape, dtype=np.int16).astype(np.float32)
    values *= np.float32(spread / 2**15)
    values += np.float32(centre)
    return values


def inputs(job: dict) -> dict:
    """Return one batch: values of unit variance, and class numbers for the labels."""
    batch = {}
    for name, shape in job["inputs"].items():
        if name in job["classes"]:
            count = job["classes"][name]
            batch[name] = np.floor(_uniform(name, shape, count / 2, count / 2)).clip(0, count - 1)
        else:
            batch[name] = _uniform(name, shape, 0, 3**0.5)
    return batch


def weights(job: dict, layer: str, index: int, shape: tuple) -> np.ndarray:
    """Return a layer's blob. See `workload.weight_ranges`."""
    centre, spread = job["weights"][layer][index]
    if len(shape) > 1:
        spread /= np.prod(shape[1:]) ** 0.5
    return _uniform(f"{layer}/{index}", tuple(shape), centre, spread)
