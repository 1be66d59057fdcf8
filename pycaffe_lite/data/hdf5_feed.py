"""The feed of an HDF5Data layer: the rows of several files, end to end."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.data.stream import Feed
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats.lists import read_lines
from pycaffe_lite.formats.paths import resolve_path
from pycaffe_lite.proto import caffe_pb2

_FORK_DATASETS = ("data", "label")
_OPEN_FILES = 64


class Hdf5Feed(Feed):
    """Each top reads the dataset of its name or, as in the fork, `data` for the first and `label` for the second."""

    def __init__(self, layer: caffe_pb2.LayerParameter, phase: int, seed: int) -> None:
        if layer.transform_param.ListFields():
            raise CaffeError("HDF5Data takes no transform_param. Remove it, or follow the layer with a Scale layer.")
        if not layer.top:
            raise CaffeError("It has no tops. Add one for each dataset.")
        source = layer.hdf5_data_param.source
        self._paths = listed_files(source)
        self._open = functools.lru_cache(_OPEN_FILES)(functools.partial(_open_datasets, tops=tuple(layer.top)))

        row_shapes = [dataset.shape[1:] for dataset in self._datasets(0)]
        counts = []
        for file, path in enumerate(self._paths):
            shapes = [dataset.shape for dataset in self._datasets(file)]
            if len({shape[0] for shape in shapes}) > 1:
                raise CaffeError(f"The datasets in {path} have shapes {shapes}. Give each the same number of rows.")
            if (found := [shape[1:] for shape in shapes]) != row_shapes:
                raise CaffeError(f"Rows in {path} are {found}, but {row_shapes} in {self._paths[0]}. Make them alike.")
            counts.append(shapes[0][0])
        if not sum(counts):
            raise CaffeError(f"The files of {source} have no rows. Write them again.")
        self._starts = np.cumsum([0, *counts])
        super().__init__(layer.name, source, sum(counts), layer.hdf5_data_param, phase, seed)
        self._set_shapes(row_shapes)
        self.labelled = len(layer.top) > 1

    def close(self) -> None:
        self._open.cache_clear()  # h5py closes a file with its last reference

    def _datasets(self, file: int) -> list[Any]:
        return self._open(self._paths[file], os.getpid())

    def _read(self, positions: Sequence[int], samples: np.ndarray) -> list[np.ndarray]:
        return [self._rows(top, positions) for top in range(len(self.shapes))]

    def _rows(self, top: int, positions: Sequence[int]) -> np.ndarray:
        wanted, places = np.unique(positions, return_inverse=True)  # h5py reads rows only in increasing order
        files = np.searchsorted(self._starts, wanted, side="right") - 1
        parts = []
        for file in np.unique(files).tolist():
            rows = wanted[files == file] - self._starts[file]
            in_a_run = rows[-1] - rows[0] + 1 == len(rows)
            try:
                parts.append(self._datasets(file)[top][slice(rows[0], rows[-1] + 1) if in_a_run else rows])
            except OSError as error:
                raise _unreadable(self._paths[file], error) from error
        return np.concatenate(parts).astype(np.float32, copy=False)[places]

    def _name(self, position: int) -> str:
        file = int(np.searchsorted(self._starts, position, side="right")) - 1
        return f"{self._paths[file].name}:{position - self._starts[file]}"

    def _classes(self, positions: Sequence[int]) -> np.ndarray | None:
        if np.prod(self.shapes[1][1:]) != 1:
            return None
        labels = self._rows(1, positions).ravel()
        return labels if np.array_equal(labels, labels.round()) else None


def listed_files(source: str) -> list[Path]:
    """The files of a list, or the source itself if it is an HDF5 file."""
    if require("h5py", "hdf5").is_hdf5(source):
        return [Path(source).absolute()]
    names = [text.strip("\"'") for _, text in read_lines(source, "HDF5 list") if not text.startswith("#")]
    if not names:
        raise CaffeError(f"{source} names no HDF5 files. Write one on each line.")
    return [resolve_path(name, Path(source).parent).absolute() for name in names]


def _open_datasets(path: Path, process: int, tops: Sequence[str]) -> list[Any]:
    """`process` only keys the cache, so that a forked process opens the file for itself."""
    h5py = require("h5py", "hdf5")
    try:
        file = h5py.File(path, "r")
        missing = [top for top in tops if top not in file]
    except (OSError, RuntimeError) as error:
        raise _unreadable(path, error) from error
    names = list(tops)
    if len(tops) <= len(_FORK_DATASETS):
        pairs = zip(tops, _FORK_DATASETS, strict=False)
        names = [fork if top in missing and fork not in tops else top for top, fork in pairs]
    datasets = [file.get(name) for name in names]
    for top, dataset in zip(tops, datasets, strict=True):
        if not isinstance(dataset, h5py.Dataset):
            raise CaffeError(f"{path} has no dataset '{top}'. Name the top after one of: {', '.join(file)}.")
        if not dataset.shape or dataset.dtype.kind not in "biuf":
            raise CaffeError(f"The dataset {dataset.name} in {path} is not rows of numbers. Write it as floats.")
    return datasets


def _unreadable(path: Path, error: Exception) -> CaffeError:
    cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "it is damaged, or is not HDF5"
    return CaffeError(f"Cannot read the HDF5 file {path}: {cause}. Check the path and the file.")
