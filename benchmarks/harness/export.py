"""Writes the inference engines' files: `python -m harness.export KIND PATH`, with the job on stdin.

It has a process of its own so that neither PyTorch nor a converter counts towards an engine's memory.
"""

import json
import sys
from pathlib import Path

from pycaffe_lite.formats.atomic import atomic_path


def write_onnx(job: dict, path: Path) -> None:
    import torch

    from harness import torch_net

    inputs = torch_net.input_tensors(job)
    names = {"input_names": list(inputs), "output_names": job["outputs"]}
    torch.onnx.export(torch_net.build(job), tuple(inputs.values()), path, opset_version=17, dynamo=False, **names)


def write_mnn(job: dict, path: Path) -> None:
    import _tools  # MNN's converter itself. Its `mnnconvert` command, and the package MNN.tools, report their use.

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", job["onnx"], "--MNNModel", str(path)])


if __name__ == "__main__":
    with atomic_path(sys.argv[2]) as temporary:
        {"onnx": write_onnx, "mnn": write_mnn}[sys.argv[1]](json.load(sys.stdin), temporary)
