"""Small nets, and a device that the host cannot address, for the tests of nets and solvers."""

from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.formats.images import write_image
from pycaffe_lite.formats.prototxt import parse_net


class RemoteDevice(CpuDevice):
    """Behaves as a GPU does: its memory is reached only by copies."""

    def __init__(self):
        super().__init__()
        self.cpu, self.downloads = CpuDevice(), 0

    def host_array(self, view):
        return None

    def upload(self, target, values):
        assert values.shape == target.shape
        self.cpu.upload(target, values)

    def download(self, source, out):
        assert out.shape == source.shape
        self.downloads += 1
        self.cpu.download(source, out)


def layer(name, kind, bottoms="", tops=None, more=""):
    ends = [f'bottom: "{blob}"' for blob in bottoms.split()]
    ends += [f'top: "{blob}"' for blob in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {more} }}\n'


def inputs(**shapes):
    listed = " ".join(f"shape {{ dim: {list(shape)} }}" for shape in shapes.values())
    return layer("input", "Input", "", " ".join(shapes), f"input_param {{ {listed} }}")


def dense(name, bottom, size, more="", filler="xavier"):
    fillers = f'weight_filler {{ type: "{filler}" }} bias_filler {{ type: "{filler}" }}'
    return layer(name, "InnerProduct", bottom, more=f"inner_product_param {{ num_output: {size} {fillers} }} {more}")


def python_layer(name, cls, bottoms="", tops=None, more=""):
    return layer(
        name, "Python", bottoms, tops, f'python_param {{ module: "{__name__}" layer: "{cls.__name__}" }} {more}'
    )


def make(text, phase=caffe.TEST, **options):
    return caffe.Net(parse_net(text), phase, **{"seed": 1, **options})


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


class Gain(caffe.Layer):
    """y = g x, with g learnt. It keeps the array of g from `setup`."""

    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.gain = self.blobs[0].data
        self.gain[...] = 2

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.gain * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()
        if propagate_down[0]:
            bottom[0].diff[...] = self.gain * top[0].diff


def write_images(name, labels):
    """In the working directory, the list `name` of 6 x 6 images that are brighter the higher their label is."""
    rng = np.random.default_rng(0)
    for number, label in enumerate(labels):
        write_image(f"{name}{number}.png", (rng.integers(0, 60, (6, 6, 1)) + 60 * (label % 4)).astype(np.uint8))
    Path(name).write_text("".join(f"{name}{number}.png {label}\n" for number, label in enumerate(labels)))


def images(source, batch=4, settings="", more="", tops="data label"):
    options = f'image_data_param {{ source: "{source}" batch_size: {batch} is_color: false {settings} }}'
    return layer(source, "ImageData", "", tops, f"{options} {more}")


def write_project(solver=""):
    """A net with shuffling, augmentation, BatchNorm and Dropout, and its solver, in the working directory."""
    write_images("train", [number % 3 for number in range(18)])
    write_images("valid", [number % 3 for number in range(10)])
    transform = "transform_param { scale: 0.01 crop_size: 5 %s }"
    Path("net.prototxt").write_text(
        images("train", 4, "shuffle: true", "include { phase: TRAIN }" + transform % "mirror: true")
        + images("valid", 4, "", "include { phase: TEST }" + transform % "")
        + dense("hidden", "data", 8)
        + layer("norm", "BatchNorm", "hidden", "hidden")
        + layer("drop", "Dropout", "hidden", "hidden", "dropout_param { dropout_ratio: 0.2 }")
        + dense("scores", "hidden", 3)
        + layer("loss", "SoftmaxWithLoss", "scores label")
        + layer("accuracy", "Accuracy", "scores label", more="include { phase: TEST }")
    )
    write_solver(solver)


def write_solver(settings="", **fields):
    defaults = {"net": '"net.prototxt"', "base_lr": 0.05, "momentum": 0.9, "max_iter": 12, "snapshot_prefix": '"out/a"'}
    given = {name: value for name, value in (defaults | fields).items() if f"{name}:" not in settings}
    lines = [f"{name}: {value}" for name, value in given.items() if value is not None]
    Path("solver.prototxt").write_text("\n".join([*lines, settings]))
    return "solver.prototxt"
