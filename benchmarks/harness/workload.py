"""A net to time, read from a prototxt. One with a loss is trained; any other is run forward."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from platformdirs import user_cache_path

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.prototxt import read_net, write_prototxt
from pycaffe_lite.proto import caffe_pb2

HARNESS = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("PYCAFFE_LITE_BENCHMARK_CACHE") or user_cache_path("pycaffe-lite-benchmarks")).resolve()
SGD = {"lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005}

_RECTIFIERS = {"ReLU", "ReLU6", "PReLU", "ELU"}


class Workload:
    def __init__(self, path: Path, image_shapes: Mapping[str, Sequence[int]]) -> None:
        """`image_shapes` gives, by workload name, the images' shape for a net that would read a database."""
        self.name = path.stem
        self.net = read_net(path)
        self.training = any(layer.type.endswith("Loss") for layer in self.net.layer)
        self._keep_phase(caffe_pb2.TRAIN if self.training else caffe_pb2.TEST)
        for layer in self.net.layer:
            if layer.type == "Data":
                if self.name not in image_shapes:
                    raise CaffeError(f"{path} reads a database. Give its shape: --image-shape {self.name}=CxHxW")
                _replace_by_input(layer, image_shapes[self.name])
            if layer.type.endswith("Loss") and not layer.top:
                layer.top.append(layer.name)
        self.is_random = self.training and any(layer.type == "Dropout" for layer in self.net.layer)

        sources = [(HARNESS / f"{name}.py").read_bytes() for name in ("workload", "values", "torch_net", "export")]
        digest = hashlib.sha256(b"".join([self.net.SerializeToString(), *sources])).hexdigest()
        self.folder = CACHE / f"{self.name}-{digest[:12]}"

    def job(self, gpu: bool = False) -> dict:
        """Write the net and its solver, and return what a worker needs to know of them."""
        net, solver = self.folder / "net.prototxt", self.folder / f"solver_{'gpu' if gpu else 'cpu'}.prototxt"
        write_prototxt(net, self.net)
        write_prototxt(solver, solver_for(net, solver_mode="GPU" if gpu else "CPU"))
        layers = self.net.layer
        widths = {layer.top[0]: width for layer in layers if (width := _width(layer))}
        losses = [layer for layer in layers if layer.type.endswith("Loss")]
        return {
            "net": str(net),
            "solver": str(solver),
            "training": self.training,
            "gpu": gpu,
            "sgd": SGD,
            "inputs": {
                top: list(shape.dim)
                for layer in layers
                for top, shape in zip(layer.top, layer.input_param.shape, strict=False)
            },
            "classes": {loss.bottom[1]: widths.get(loss.bottom[0], 2) for loss in losses},
            "outputs": [loss.top[0] for loss in losses] or self._unused_blobs(),
            "weights": {layer.name: weight_ranges(layer, self._readers(layer)) for layer in layers},
        }

    def _keep_phase(self, phase: int) -> None:
        for index, layer in reversed(list(enumerate(self.net.layer))):
            included = not layer.include or any(rule.phase == phase for rule in layer.include)
            if not included or any(rule.phase == phase for rule in layer.exclude) or layer.type == "Accuracy":
                del self.net.layer[index]

    def _readers(self, writer: caffe_pb2.LayerParameter) -> set[str]:
        return {layer.type for layer in self.net.layer if writer.top[:1] and writer.top[0] in layer.bottom}

    def _unused_blobs(self) -> list[str]:
        unused: set[str] = set()
        for layer in self.net.layer:
            unused = (unused - set(layer.bottom)) | set(layer.top)
        return sorted(unused)


def solver_for(net: Path, **settings: object) -> caffe_pb2.SolverParameter:
    return caffe_pb2.SolverParameter(
        net=str(net),
        momentum=SGD["momentum"],
        weight_decay=SGD["weight_decay"],
        lr_policy="fixed",
        snapshot_after_train=False,
        **{"base_lr": SGD["lr"]} | settings,
    )


def weight_ranges(layer: caffe_pb2.LayerParameter, readers: set[str]) -> list[tuple[float, float]]:
    """Return the centre and half-width of each blob's values, a matrix's before its division by sqrt(fan-in).

    They keep activations near unit size at any depth, as a trained net's are: no overflow, no denormals, and outputs
    that depend on the input, so that agreement between engines means something.
    """
    bias = (0.0, 0.1)
    if layer.type == "BatchNorm":
        return [bias, (1.0, 0.3), (1.0, 0.0)]
    if layer.type in ("Scale", "Normalize"):
        return [(0.4, 0.1) if "Eltwise" in readers else (1.0, 0.2), bias]  # a residual branch adds only a little
    if layer.type == "PReLU":
        return [(0.25, 0.1)]
    variance = 2 if readers & _RECTIFIERS else 1
    return [(0.0, (3 * variance) ** 0.5), bias, bias, bias]  # an ABC layer has shifts and betas too


def _width(layer: caffe_pb2.LayerParameter) -> int:
    return layer.inner_product_param.num_output or layer.convolution_param.num_output


def _replace_by_input(layer: caffe_pb2.LayerParameter, image_shape: Sequence[int]) -> None:
    batch = layer.data_param.batch_size
    shapes = [{"dim": [batch, *image_shape]}, {"dim": [batch]}][: len(layer.top)]
    layer.CopyFrom(
        caffe_pb2.LayerParameter(name=layer.name, type="Input", top=layer.top, input_param={"shape": shapes})
    )
