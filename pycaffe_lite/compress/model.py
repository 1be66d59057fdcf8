"""A net and its weights, as one value."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.compact import Stored, as_array
from pycaffe_lite.formats.paths import INPUT_FIELDS, StrPath, walk
from pycaffe_lite.formats.prototxt import write_prototxt
from pycaffe_lite.formats.weights import read_weights, write_weights
from pycaffe_lite.graph.device import Device
from pycaffe_lite.net.net import Net, load_net
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.solver.solver import Solver, device_asked_by, load_solver


@dataclass(frozen=True, eq=False)
class Model:
    """Derive one from another with `dataclasses.replace`, so that it remembers which files not to overwrite."""

    net: caffe_pb2.NetParameter
    weights: Mapping[str, Sequence[Stored]] = field(default_factory=dict)
    files: tuple[Path, ...] = ()  # Where it came from: the prototxt, and then the weights.

    @staticmethod
    def load(model: StrPath, weights: StrPath | None = None) -> Model:
        files = tuple(Path(file) for file in (model, weights) if file is not None)
        return Model(load_net(model), {} if weights is None else read_weights(weights), files)

    @property
    def source(self) -> str:
        return os.fspath(self.files[0]) if self.files else "The net"

    def arrays(self) -> dict[str, list[np.ndarray]]:
        """The weights as floats."""
        return {name: list(map(as_array, blobs)) for name, blobs in self.weights.items()}

    def edited(self) -> caffe_pb2.NetParameter:
        """A copy of the net, to make another model from."""
        return copy.deepcopy(self.net)

    def build(self, phase: int = caffe_pb2.TEST, *, device: Device | None = None, seed: int = 0) -> Net:
        """A net with these weights, which must fill every layer. If there are none at all, the fillers do."""
        net = Net(self.net, phase, device=device, seed=seed, source=self.source)
        if self.weights or self.files[1:]:
            net.copy_from(self.arrays(), strict=True)
        return net

    def check_output(self, prefix: StrPath) -> tuple[Path, Path]:
        """Return PREFIX.prototxt and PREFIX.caffemodel, or fail now if they could not or must not be written."""
        stem = os.fspath(prefix)
        if not Path(stem).name or stem.endswith(("/", "\\")):
            raise CaffeError(
                f"The output '{stem}' names no file. Give the start of a name, such as {Path(stem, 'small')}."
            )
        stem = stem.removesuffix(".prototxt").removesuffix(".caffemodel")
        pair = Path(f"{stem}.prototxt"), Path(f"{stem}.caffemodel")
        for path in pair:
            if path.exists() and any(file.exists() and path.samefile(file) for file in self.files):
                raise CaffeError(f"The output would overwrite the input {path}. Choose another --output.")
        atomic.check_writable(pair[0].parent)
        return pair

    def save(self, prefix: StrPath) -> tuple[Path, Path]:
        """Write the pair. The data that the net names gets absolute paths, so that it is found from the new place."""
        net_path, weights_path = self.check_output(prefix)
        net = self.edited()
        for part in walk(net):
            for described, value in part.ListFields():
                if described.name in INPUT_FIELDS and value and Path(value).exists():
                    setattr(part, described.name, f"{Path(value).absolute()}{os.sep * value.endswith(('/', os.sep))}")
        self.save_weights(weights_path)
        write_prototxt(net_path, net)
        return net_path, weights_path

    def save_weights(self, path: StrPath) -> None:
        write_weights(path, self.net.name, self._weighted_layers())

    def _weighted_layers(self) -> Iterator[tuple[caffe_pb2.LayerParameter, Sequence[Stored]]]:
        for name, layer in {layer.name: layer for layer in self.net.layer}.items():
            if name in self.weights:
                storage = layer.param if any(param.sparse for param in layer.param) else ()
                yield caffe_pb2.LayerParameter(name=name, type=layer.type, param=storage), self.weights[name]

    def solver(self, solver_file: StrPath, prefix: StrPath, device: Device | None = None) -> Solver:
        """The file's solver, but for this net, from these weights, and with its snapshots under `prefix`."""
        pair = replace(self, files=(*self.files, Path(solver_file))).check_output(prefix)
        options = load_solver(solver_file)
        for name in ("net", "train_net", "train_net_param", "test_net", "test_net_param", "weights"):
            options.ClearField(name)
        options.net_param.CopyFrom(self.net)
        options.snapshot_prefix = os.fspath(pair[0].with_suffix(""))
        solver = Solver(options, device=device or device_asked_by(options), path=solver_file)
        written = f"{Path(options.snapshot_prefix).resolve()}_"
        if taken := [
            file for file in self.files[1:] if str(file.resolve()).startswith((f"{written}iter_", f"{written}best"))
        ]:
            raise CaffeError(f"The snapshots could overwrite the input {taken[0]}. Choose another --output.")
        if self.weights:
            solver.net.copy_from(self.arrays())
        return solver

    def trained_by(self, solver: Solver) -> Model:
        """Run a solver from `self.solver` to its end."""
        solver.solve()
        return replace(self, weights={**self.weights, **solver.read_weights()})
