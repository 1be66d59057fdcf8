"""The HDF5 form of weights and solver states, as a flat table of arrays by their path in the file."""

import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite import extras
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic, binary
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.limits import MAX_BLOB_ELEMENTS, MAX_HDF5_EXPANSION


def is_hdf5(path: StrPath) -> bool:
    """Whether `path` is an HDF5 file, whatever its name."""
    try:
        if not Path(path).is_file():  # looking into a pipe would consume it
            return False
        with Path(path).open("rb") as file:
            return file.read(len(binary.HDF5_SIGNATURE)) == binary.HDF5_SIGNATURE
    except OSError:
        return False  # the other reader reports it


def wants_hdf5(path: StrPath) -> bool:
    """Whether a file of this name is to be written as HDF5."""
    return Path(path).suffix == ".h5"


def read_arrays(path: StrPath, kind: binary.Kind, group: str) -> dict[str, np.ndarray]:
    """Read every dataset of a file that is known by having `group`, leaving out gradients."""
    h5py = extras.require("h5py", "hdf5")
    arrays = {}
    budget = Path(path).stat().st_size * MAX_HDF5_EXPANSION

    def visit(name: str, item: Any) -> None:
        nonlocal budget
        if isinstance(item, h5py.Dataset) and not name.startswith("diff/"):
            budget -= item.nbytes
            if item.external or item.is_virtual or (item.size and not item.id.get_storage_size()):
                raise ValueError(f"the values of {name} are not in the file")
            if budget < 0 or item.size > MAX_BLOB_ELEMENTS:
                raise ValueError(f"{name} has the impossible shape {item.shape}")
            arrays[name] = np.asarray(item[()])

    try:
        with h5py.File(path, "r", locking=False) as file:
            groups = {name for name in ("data", "history") if file.get(name, getclass=True) is h5py.Group}
            if group in groups:
                file.visititems(visit)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise CaffeError(f"The HDF5 file {path} is cut off or damaged ({error}). {binary.COPY_AGAIN}") from error
    if group in groups:
        return arrays
    if groups:
        raise (binary.STATE if "history" in groups else binary.WEIGHTS).mistaken_for(kind, path)
    raise CaffeError(f"{path} is an HDF5 file without the group '{group}', so it is not Caffe's {kind.name} file.")


def numbered(arrays: Mapping[str, np.ndarray], where: str) -> list[np.ndarray]:
    """Return, as float32, arrays that are named "0", "1" and so on."""
    names = [str(index) for index in range(len(arrays))]
    if set(names) != set(arrays) or any(array.dtype.kind not in "fiu" for array in arrays.values()):
        raise CaffeError(
            f"{where} does not hold numeric blobs numbered from 0: it is damaged, or shares only some of its "
            "parameters. Use the model's binary snapshot."
        )
    return [arrays[name].astype(np.float32, copy=False) for name in names]


def write_arrays(path: StrPath, arrays: Mapping[str, np.ndarray], groups: Iterable[str]) -> None:
    """Write datasets by their path in the file. `groups` are made even if they stay empty."""
    buffer = io.BytesIO()  # the HDF5 library does not recover from a full disk
    with extras.require("h5py", "hdf5").File(buffer, "w") as file:
        for group in groups:
            file.create_group(group)
        for name, array in arrays.items():
            file.create_dataset(name, data=array)
    atomic.write_bytes(path, buffer.getvalue())
