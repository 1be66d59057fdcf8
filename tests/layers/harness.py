"""Runs one layer with no net and no device, in float64."""

from dataclasses import dataclass, field

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.gradient import gradients
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import View
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.layers.registry import create_layers
from tests.reference import evaluate


class Blob:
    def __init__(self, data=0.0):
        self.data = np.array(data, np.float64)
        self.diff = np.zeros_like(self.data)

    @property
    def shape(self):
        return self.data.shape

    def reshape(self, *shape):
        if shape != self.shape:
            self.data, self.diff = np.zeros(shape), np.zeros(shape)


@dataclass
class Context:
    values: dict = field(default_factory=dict)
    weights: list = field(default_factory=list)
    updates: dict = field(default_factory=dict)

    def source(self, array):
        tensor = fn.source(View.dense(np.shape(array)))
        self.values[tensor] = array
        return tensor

    def uniform(self, shape):
        return self.source(np.random.default_rng(0).random(shape))

    def state(self, shape):
        return self.source(np.zeros(shape))

    def update(self, weight, value):
        assert weight.shape == value.shape
        self.updates[weight] = value

    def check_labels(self, labels, classes, ignored):
        if not set(np.ravel(self.values[labels])) <= {*range(classes), ignored}:
            raise CaffeError("a label is out of range")


class Run:
    """A forward pass of a case, on its own arrays unless `arrays` (the bottoms, then the blobs) are given."""

    def __init__(self, case, arrays=None):
        (self.layer,), count = create_layers([case.spec], case.phase), len(case.bottoms)
        self.declared = self.layer.declare(*map(tuple, case.shapes))
        self.arrays = arrays or [*case.inputs(), *case.blobs([weight.shape for weight in self.declared])]
        if isinstance(self.layer, GraphLayer):
            self.net = Context()
            self.sources = [self.net.source(array) for array in self.arrays]
            self.net.weights = self.sources[count:]
            result = self.layer.forward(self.net, *self.sources[:count])
            self.results = [result] if isinstance(result, Tensor) else result
            self.tops = evaluate(self.results, self.net.values)
            self.blobs = evaluate([self.net.updates.get(blob, blob) for blob in self.net.weights], self.net.values)
        else:
            self.sources, self.results = [Blob(array) for array in self.arrays], [Blob() for _ in range(case.tops)]
            self.bottom, self.layer.blobs = self.sources[:count], self.sources[count:]
            for step in self.layer.setup, self.layer.reshape, self.layer.forward:
                step(self.bottom, self.results)
            self.tops, self.blobs = [top.data for top in self.results], self.arrays[count:]
        self.top_diffs = case.top_diffs([top.shape for top in self.tops])

    def backward(self):
        """The gradients of the bottoms and the blobs."""
        if isinstance(self.layer, GraphLayer):
            seeds = {fn.pin(top): self.net.source(diff) for top, diff in zip(self.results, self.top_diffs, strict=True)}
            found = gradients(seeds, self.sources)
            return evaluate([found.get(x, fn.full(x.shape, 0)) for x in self.sources], self.net.values)
        for top, diff in zip(self.results, self.top_diffs, strict=True):
            top.diff[...] = diff
        for blob in self.bottom:
            blob.diff[...] = np.nan
        self.layer.backward(self.results, [True] * len(self.bottom), self.bottom)
        return [blob.diff for blob in self.sources]


def assert_close(got, want, tolerance=1e-5):
    """No element is off by more than `tolerance` of the largest one."""
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, 0, tolerance * np.abs(want).max(initial=0), equal_nan=False)
