"""Solver states (.solverstate): Caffe's fields, and the few more that an exact resume needs."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np
from google.protobuf.message import DecodeError

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic, binary, hdf5
from pycaffe_lite.formats.blobs import array_to_blob, blob_to_array, fill_blob
from pycaffe_lite.formats.paths import StrPath, resolve_path
from pycaffe_lite.formats.weights import check_serialisable
from pycaffe_lite.proto import caffe_pb2

FORMAT_VERSION = 1
_OPTIONAL_FIELDS = ("solver_type", "random_seed", "train_draw", "best_score")
_HDF5_EXTRAS = "pycaffe_lite"  # a dataset of bytes: the SolverState message without its history


@dataclass
class SolverState:
    """A solver at one iteration. The fields after `current_step` are absent from Caffe's own files."""

    iteration: int
    learned_net: str
    history: list[np.ndarray]  # every parameter's first slot, then every parameter's second; 4-D in old files
    current_step: int = 0
    solver_type: str | None = None
    random_seed: int | None = None
    train_draw: int | None = None
    recent_losses: list[float] = field(default_factory=list)
    best_score: float | None = None
    layer_states: list[np.ndarray] = field(default_factory=list)


def read_solverstate(path: StrPath) -> SolverState:
    """Read a binary or HDF5 state. `learned_net` is where the weights are now, or as stored if they are nowhere."""
    if hdf5.is_hdf5(path):
        message, history = _read_hdf5(path)
    else:
        message = binary.read_message(path, binary.STATE)
        history = [blob_to_array(blob, where=f"A history blob in {path}") for blob in message.history]
    if message.format_version > FORMAT_VERSION:
        raise CaffeError(f"{path} has format version {message.format_version}. Update pycaffe-lite to read it.")
    if min(message.iter, message.current_step, message.train_draw) < 0:
        raise _damaged(path)
    return SolverState(
        iteration=message.iter,
        learned_net=_find_weights(os.fsdecode(message.learned_net), Path(path)),
        history=history,
        current_step=message.current_step,
        recent_losses=list(message.recent_losses),
        layer_states=[blob_to_array(blob, where=f"A layer's state in {path}") for blob in message.layer_states],
        **{name: getattr(message, name) for name in _OPTIONAL_FIELDS if message.HasField(name)},
    )


def write_solverstate(path: StrPath, state: SolverState) -> None:
    """Write a state that Caffe can resume too. A .h5 name gives HDF5."""
    message = caffe_pb2.SolverState(
        iter=state.iteration,
        learned_net=os.fsencode(state.learned_net).decode(errors="replace"),
        current_step=state.current_step,
        format_version=FORMAT_VERSION,
        recent_losses=state.recent_losses,
        layer_states=map(array_to_blob, state.layer_states),
        **{name: getattr(state, name) for name in _OPTIONAL_FIELDS},
    )
    if hdf5.wants_hdf5(path):
        _write_hdf5(path, message, state.history)
        return
    check_serialisable(sum(array.size for array in state.history))
    for array in state.history:
        fill_blob(message.history.add(), array)
    atomic.write_bytes(path, message.SerializeToString())


def _find_weights(stored: str, state_path: Path) -> str:
    """Look beside the state first: after a folder is copied, the old place may hold another run's weights."""
    if not stored:
        return stored
    candidates = [state_path.parent / PureWindowsPath(stored).name, resolve_path(stored, state_path.parent)]
    if ".solverstate" in state_path.name:  # the pair may have been renamed together
        candidates.append(state_path.with_name(state_path.name.replace(".solverstate", ".caffemodel")))
    return str(next(filter(os.path.isfile, candidates), stored))


def _read_hdf5(path: StrPath) -> tuple[caffe_pb2.SolverState, list[np.ndarray]]:
    arrays = hdf5.read_arrays(path, binary.STATE, "history")
    message = caffe_pb2.SolverState()
    try:
        if _HDF5_EXTRAS in arrays:
            message.ParseFromString(arrays[_HDF5_EXTRAS].tobytes())
        message.iter, message.current_step = arrays["iter"].item(), arrays["current_step"].item()
        if "learned_net" in arrays:
            message.learned_net = arrays["learned_net"].item()
    except (KeyError, ValueError, TypeError, DecodeError) as error:
        raise _damaged(path) from error
    history = {key.removeprefix("history/"): array for key, array in arrays.items() if key.startswith("history/")}
    return message, hdf5.numbered(history, f"The history in {path}")


def _write_hdf5(path: StrPath, message: caffe_pb2.SolverState, history: list[np.ndarray]) -> None:
    datasets = {
        "iter": np.array([message.iter], np.int32),
        "current_step": np.array([message.current_step], np.int32),
        "learned_net": np.array(message.learned_net.encode() + b"\0"),  # Caffe reads a C string
        _HDF5_EXTRAS: np.frombuffer(message.SerializeToString(), np.uint8),
    }
    datasets |= {f"history/{index}": np.asarray(array, np.float32) for index, array in enumerate(history)}
    hdf5.write_arrays(path, datasets, groups=["history"])


def _damaged(path: StrPath) -> CaffeError:
    return CaffeError(f"The solver state {path} is damaged. Resume from an earlier snapshot.")
