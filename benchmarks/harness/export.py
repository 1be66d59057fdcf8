"""Writes the inference engines' files: `python -m harness.export KIND PATH`, with the job on stdin.

It has a process of its own so that neither PyTorch nor a converter counts towards an engine's memory.
"""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from harness import values
from pycaffe_lite.formats.atomic import atomic_path


def write_onnx(job: dict, path: Path) -> None:
    import torch

    from harness import torch_net

    inputs = torch_net.input_tensors(job)
    names = {"input_names": list(inputs), "output_names": job["outputs"]}
    torch.onnx.export(torch_net.build(job), tuple(inputs.values()), path, opset_version=17, dynamo=False, **names)


def write_int8_onnx(job: dict, path: Path) -> None:
    """As ONNX Runtime advises for x86: QDQ, with unsigned activations and signed weights, a scale for each channel."""
    from onnxruntime import quantization

    batches = iter([values.inputs(job)])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantization.quant_pre_process(job["onnx"], path, skip_symbolic_shape=True)
    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(path, path, reader, per_channel=True, **kinds)


def write_mnn(job: dict, path: Path) -> None:
    import _tools  # MNN's converter itself. Its `mnnconvert` command, and the package MNN.tools, report their use.

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", job["onnx"], "--MNNModel", str(path)])


if __name__ == "__main__":
    with atomic_path(sys.argv[2]) as temporary:
        writers = {"onnx": write_onnx, "int8.onnx": write_int8_onnx, "mnn": write_mnn}
        writers[sys.argv[1]](json.load(sys.stdin), temporary)
