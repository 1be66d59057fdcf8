"""Layers with no bottom, and Python layers, as a user meets them."""

import sys

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.images import write_image


@pytest.fixture
def build(tmp_path):
    def build(*layers):
        (tmp_path / "net.prototxt").write_text("force_backward: true " + "".join(f"layer {{ {x} }}" for x in layers))
        return caffe.Net(tmp_path / "net.prototxt", caffe.TEST, seed=1)

    return build


def test_input_keeps_the_users_shape_and_values(build):
    net = build('type: "Input" top: "a" top: "b" input_param { shape { dim: [2, 3] } }')
    net.blobs["a"].reshape(5)
    net.blobs["a"].data[...] = 7
    outputs = net.forward()
    assert (outputs["a"].tolist(), outputs["b"].shape) == ([7] * 5, (2, 3))


def test_dummy_data_redraws_all_but_constants(build):
    net = build(
        'type: "DummyData" top: "a" top: "b" dummy_data_param { num: [1, 2] channels: 3 height: 1 width: 1 '
        'data_filler { value: 4 } data_filler { type: "gaussian" } }'
    )
    first = net.forward()
    net.blobs["a"].data[...] = 5
    second = net.forward()
    assert (first["a"].ravel().tolist(), second["a"].ravel().tolist()) == ([4] * 3, [5] * 3)
    assert first["b"].shape == (2, 3, 1, 1) and (first["b"] != second["b"]).all()


def test_memory_data_goes_round_the_users_arrays(build):
    net = build(
        'type: "MemoryData" top: "x" top: "y" memory_data_param { batch_size: 2 channels: 1 height: 1 width: 3 }'
    )
    data, labels = np.arange(12, dtype=np.float32).reshape(4, 1, 1, 3), np.arange(4).reshape(4, 1, 1, 1)
    with pytest.raises(CaffeError, match="set_input_arrays"):
        net.forward()
    for wrong in (data[:3], labels[:3]), (data[..., :2], labels), (data, labels[:2]), (data, list("abcd")):
        with pytest.raises(CaffeError, match="MemoryData"):
            net.set_input_arrays(*wrong)
    net.set_input_arrays(data, labels)
    assert [net.forward()["y"].tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]
    data *= 2
    np.testing.assert_array_equal(net.forward()["x"], data[2:])


def test_a_feed_follows_the_passes_and_can_be_replaced(build, tmp_path):
    for shade in range(3):
        write_image(tmp_path / f"{shade}.png", np.full((2, 2, 3), shade, np.uint8))
    (tmp_path / "list.txt").write_text("".join(f"{shade}.png {shade}\n" for shade in range(3)))
    net = build('type: "ImageData" top: "x" image_data_param { source: "list.txt" batch_size: 2 }')

    def shades():
        return net.forward()["x"][:, 0, 0, 0].tolist()

    assert [shades(), shades()] == [[0, 1], [2, 0]]
    net.close()
    assert shades() == [1, 2]


MODULE = """
import pycaffe_lite as caffe

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.seed = self.spec = self.tops = None
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = float(self.param_str)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].data.shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()

def sideways(*_):
    raise AssertionError("called")
"""


@pytest.fixture
def python_net(build, tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda module, layer: build(
        'type: "Input" top: "x" input_param { shape { dim: 2 } }',
        f'name: "it" type: "Python" bottom: "x" top: "y" '
        f'python_param {{ module: "{module}" layer: "{layer}" param_str: "3" }}',
    )
    sys.modules.pop("my_layers", None)


def test_a_python_layer_with_a_blob(python_net):
    net = python_net("my_layers", "Gain")
    assert net.forward(x=[1, 2])["y"].tolist() == [3, 6]
    assert net.backward(y=[1, 10])["x"].tolist() == [3, 30]
    assert net.params["it"][0].diff.tolist() == [21]
    assert (type(net.layers[1]).__name__, net.layers[1].phase) == ("Gain", caffe.TEST)


@pytest.mark.parametrize(
    ("module", "layer", "message"),
    [
        ("my_layers", "sideways", "not a subclass"),
        ("my_layers", "gain", "Did you mean 'Gain'"),
        ("no_such_layers", "Gain", "PYTHONPATH"),
        ("", "", "needs the names"),
    ],
)
def test_only_a_subclass_of_layer_is_run(python_net, module, layer, message):
    with pytest.raises(CaffeError, match=message):
        python_net(module, layer)
