"""Random sequences of whatever a script can do to a net, against a NumPy model of Caffe's memory."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.devices.cpu import CpuDevice
from tests.nets import RemoteDevice, close, dense, inputs, layer, make

NET = (
    "force_backward: true\n"
    + inputs(data=(2, 4))
    + dense("a", "data", 4)
    + layer("relu", "ReLU", "a", "a", "relu_param { negative_slope: 0.5 }")
    + dense("b", "a", 4)
    + layer("sum", "Eltwise", "a b")
    + dense("out", "sum", 4)
)
LAYERS = ["a", "relu", "b", "sum", "out"]
DENSE = {"a": "data", "b": "a", "out": "sum"}


class Model:
    def __init__(self, weights):
        self.weights, self.data, self.diff = weights, {}, {}
        self.sums = {name: [np.zeros((4, 4)), np.zeros(4)] for name in DENSE}

    def forward(self, layers):
        data = self.data
        for name in layers:
            if name in DENSE:
                data[name] = data[DENSE[name]] @ self.weights[name][0].T + self.weights[name][1]
            elif name == "relu":
                data["a"] = np.where(data["a"] > 0, data["a"], data["a"] / 2)
            else:
                data["sum"] = data["a"] + data["b"]

    def backward(self, seed):
        def through(name):
            self.sums[name][0] += diff[name].T @ self.data[DENSE[name]]
            self.sums[name][1] += diff[name].sum(0)
            return diff[name] @ self.weights[name][0]

        self.diff = diff = {"out": seed}
        diff["sum"] = diff["b"] = through("out")
        diff["a"] = (through("b") + diff["sum"]) * np.where(self.data["a"] > 0, 1, 0.5)
        diff["data"] = through("a")


class Script:
    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.net = self.owner = make(NET, seed % 2, device=device)
        self.model = Model(self.net.read_weights())
        self.held_weights, self.held_blobs = [], {}
        self.forward()

    def random(self, shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def pick(self, options):
        return list(options)[self.rng.integers(len(options))]

    def forward(self):
        self.model.data["data"] = x = self.random(self.net.blobs["data"].shape)
        self.model.forward(LAYERS)
        close(self.net.forward(data=x)["out"], self.model.data["out"])

    def reshape(self):
        self.net.blobs["data"].reshape(self.pick([1, 2, 3]), 4)
        self.held_blobs, self.model.diff = {}, {}
        self.forward()

    def forward_part(self):
        first, last = sorted(self.rng.integers(len(LAYERS), size=2))
        self.net.forward(start=LAYERS[first], end=LAYERS[last])
        self.model.forward(LAYERS[first : last + 1])

    def backward(self):
        self.forward()
        cut = self.pick(range(len(LAYERS)))
        if cut and self.pick([True, False]):
            self.net.forward(end=LAYERS[cut - 1])
            self.net.forward(start=LAYERS[cut])
        seed = self.random(self.net.blobs["out"].shape)
        cut = self.pick(range(len(LAYERS)))
        self.net.backward(end=LAYERS[cut], out=seed)
        if cut:
            self.net.backward(start=LAYERS[cut - 1])
        self.model.backward(seed)

    def edit_weights(self):
        name, index = self.pick(DENSE), self.pick([0, 1])
        array = self.pick([self.net, self.owner]).params[name][index].data
        array[...] = self.model.weights[name][index][...] = self.random(array.shape)
        if self.rng.random() < 0.3:
            self.held_weights.append((array.ravel()[1:], self.model.weights[name][index].ravel()[1:]))

    def edit_held_weights(self):
        for array, modelled in self.held_weights:
            close(array, modelled)
            array[...] = modelled[...] = self.random(array.shape)
        del self.held_weights[: self.pick([0, 1])]

    def load(self):
        name = self.pick(DENSE)
        for array in self.model.weights[name]:
            array[...] = self.random(array.shape)
        self.net.copy_from({name: self.model.weights[name]})

    def share(self):
        self.owner = make(NET, caffe.TEST, device=self.device, seed=self.pick(range(99)))
        self.net.share_with(self.owner)
        self.model.weights, self.held_weights = self.owner.read_weights(), []

    def look(self):
        name = self.pick(self.model.data)
        close(self.net.blobs[name].data, self.model.data[name])
        if self.rng.random() < 0.2:
            self.held_blobs[name] = self.net.blobs[name].data

    def edit_blob(self):
        name = self.pick(self.model.data)
        self.net.blobs[name].data[...] = self.model.data[name] = self.random(self.model.data[name].shape)

    def look_at_diffs(self):
        if self.model.diff:
            name = self.pick(self.model.diff)
            close(self.net.blobs[name].diff, self.model.diff[name])
        name = self.pick(DENSE)
        close(self.net.params[name][0].diff, self.model.sums[name][0])


ACTIONS = [Script.forward, Script.reshape, Script.forward_part, Script.backward, Script.edit_weights, Script.load]
ACTIONS += [Script.edit_held_weights, Script.share, Script.look, Script.look, Script.edit_blob, Script.look_at_diffs]


@pytest.mark.parametrize("device", [CpuDevice, RemoteDevice])
@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_gives_what_caffe_would(seed, device):
    script = Script(seed, device())
    for _ in range(30):
        script.pick(ACTIONS)(script)
        for name, array in script.held_blobs.items():
            close(array, script.model.data[name])
