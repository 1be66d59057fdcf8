"""Any number of rows through a net of a fixed batch size."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.errors import CaffeError

Arrays = dict[str, np.ndarray]


def run_in_batches(
    size: int, given: Mapping[str, ArrayLike], run: Callable[[dict[str, Any]], list[Arrays]]
) -> list[Arrays]:
    """Pad the last batch with zeros, and join what `run` returns without that padding. Scalars come one a batch."""
    arrays = {name: np.asarray(values) for name, values in given.items()}
    counts = {len(array) for array in arrays.values()}
    if len(counts) != 1 or not (count := counts.pop()) or not size:
        raise CaffeError(f"Each of {', '.join(arrays)} needs the same number of rows, and at least one.")
    results = [
        run({name: _padded(array[start : start + size], size) for name, array in arrays.items()})
        for start in range(0, count, size)
    ]
    return [
        {name: _joined([batch[name] for batch in batches], size, count) for name in batches[0]}
        for batches in zip(*results, strict=True)
    ]


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1)) if len(rows) < size else rows


def _joined(parts: list[np.ndarray], size: int, count: int) -> np.ndarray:
    whole = np.concatenate([np.atleast_1d(part) for part in parts])
    return whole[:count] if parts[0].shape[:1] == (size,) else whole
