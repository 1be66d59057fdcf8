from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.formats.images import encode_image
from pycaffe_lite.formats.weights import write_weights
from pycaffe_lite.proto import caffe_pb2

NET = """
layer { name: "images" type: "CompactData" top: "data" top: "label" include { phase: TRAIN }
  data_param { source: "db" batch_size: 4 shuffle: true }
  transform_param { crop_size: 4 mean_value: 128 scale: 0.01 mirror: true } }
layer { name: "images" type: "CompactData" top: "data" top: "label" include { phase: TEST }
  data_param { source: "db" batch_size: 4 shuffle: true rand_skip: 5 }
  transform_param { crop_size: 4 mean_value: 128 scale: 0.01 } }
layer { name: "scores" type: "InnerProduct" bottom: "data" top: "scores" inner_product_param { num_output: 3 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy" }
"""


class Project:
    """Ten images in class folders, their database, and a linear classifier whose answers NumPy can give."""

    classes = ("=cat", "dog, big", "eel")
    labels = np.array([0, 0, 0, 1, 1, 1, 1, 2, 2, 2])

    def __init__(self):
        rng = np.random.default_rng(0)
        self.images = rng.integers(0, 256, (10, 4, 4), np.uint8)
        self.names = [f"{self.classes[label]}/{number}.png" for number, label in enumerate(self.labels)]
        for name, image in zip(self.names, self.images, strict=True):
            Path("root", name).parent.mkdir(parents=True, exist_ok=True)
            Path("root", name).write_bytes(encode_image(image[..., None], ".png"))
        assert main(["convert_imageset_compact", "root", "db", "--noshuffle"]) == 0
        self.weights = {name: rng.normal(0, 0.4, (3, 16)).astype(np.float32) for name in "ab"}
        for name, matrix in self.weights.items():
            layer = caffe_pb2.LayerParameter(name="scores")
            write_weights(f"{name}.caffemodel", "", [(layer, [matrix, np.zeros(3, np.float32)])])
        self.write_net()

    def write_net(self, *changes, more=""):
        text = NET
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        Path("net.prototxt").write_text(text + more)

    def scores(self, images=None, model="a"):
        images = self.images if images is None else images
        return (images.reshape(len(images), 16) - 128.0) * 0.01 @ self.weights[model].T

    def probabilities(self, images=None, model="a"):
        powers = np.exp(self.scores(images, model))
        return powers / powers.sum(axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project(in_scratch_folder):
    return Project()


@pytest.fixture
def run(capsys):
    """Run a command line, and return all that it printed."""

    def run(line, status=0):
        capsys.readouterr()
        before = sorted(Path().iterdir())
        assert main(line.split()) == status
        assert status == 0 or sorted(Path().iterdir()) == before
        return "".join(capsys.readouterr())

    return run
