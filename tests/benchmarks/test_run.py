import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).resolve().parents[2] / "benchmarks"

BODY = """
layer { name: "c1" type: "Convolution" bottom: "data" top: "c1"
        convolution_param { num_output: 8 kernel_h: 3 kernel_w: 5 pad_h: 1 pad_w: 2 } }
layer { name: "r1" type: "ReLU" bottom: "c1" top: "c1" relu_param { negative_slope: 0.1 } }
layer { name: "n1" type: "LRN" bottom: "c1" top: "n1" lrn_param { local_size: 3 alpha: 0.5 } }
layer { name: "p1" type: "Pooling" bottom: "n1" top: "p1" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "c2" type: "Convolution" bottom: "p1" top: "c2"
        convolution_param { num_output: 8 kernel_size: 3 pad: 2 dilation: 2 group: 8 bias_term: false } }
layer { name: "b2" type: "BatchNorm" bottom: "c2" top: "c2" }
layer { name: "s2" type: "Scale" bottom: "c2" top: "c2" scale_param { bias_term: true } }
layer { name: "g2" type: "Sigmoid" bottom: "c2" top: "g2" }
layer { name: "e2" type: "Eltwise" bottom: "g2" bottom: "p1" top: "e2" eltwise_param { operation: PROD } }
layer { name: "cut" type: "Slice" bottom: "e2" top: "a" top: "b" slice_param { slice_point: 3 } }
layer { name: "cat" type: "Concat" bottom: "b" bottom: "a" top: "cat" }
layer { name: "p3" type: "Pooling" bottom: "cat" top: "p3" pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 } }
layer { name: "fc" type: "InnerProduct" bottom: "p3" top: "fc" inner_product_param { num_output: 5 } }
"""
IMAGES = "shape { dim: [4, 3, 12, 12] }"
NETS = {
    "train": f"""layer {{ type: "Input" top: ["data", "label"] input_param {{ {IMAGES} shape {{ dim: 4 }} }} }} {BODY}
        layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: ["fc", "label"] top: "loss" }}""",
    "infer": f"""layer {{ type: "Input" top: "data" input_param {{ {IMAGES} }} }} {BODY}
        layer {{ name: "prob" type: "Softmax" bottom: "fc" top: "prob" }}""",
}


@pytest.mark.skipif(not find_spec("torch"), reason="needs the bench extra")
def test_pytorch_computes_the_same_nets(tmp_path):
    for name, text in NETS.items():
        (tmp_path / f"{name}.prototxt").write_text(text)
    results = tmp_path / "results.json"
    command = [sys.executable, BENCHMARKS / "run.py", "--workloads", tmp_path, "--engines", "ours", "torch"]
    command += ["--threads", "1", "--seconds", "0", "--rounds", "1", "--json", results]
    subprocess.run(command, env=os.environ | {"PYCAFFE_LITE_BENCHMARK_CACHE": str(tmp_path)}, check=True)
    rows = json.loads(results.read_text())["rows"]
    assert {row["name"]: row["engines"]["ours"]["gap"] < 1e-4 for row in rows} == {"train": True, "infer": True}
