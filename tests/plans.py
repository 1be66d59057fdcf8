"""Run a graph on a device and through the NumPy reference, and compare."""

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.gradient import gradients
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.view import View
from tests.reference import evaluate


class Bench:
    def __init__(self, device, seed=0):
        self.device, self.rng, self.values = device, np.random.default_rng(seed), {}

    def given(self, values, order=None):
        values = np.asarray(values, np.float32)
        view = View.dense(values.shape, order, self.device.new_view(values.shape).buffer)
        self.device.upload(view, values)
        tensor = fn.source(view)
        self.values[tensor] = values
        return tensor

    def random(self, *shape, order=None):
        return self.given(self.rng.standard_normal(shape), order)

    def with_gradients(self, y):
        """`y`, and its gradient for every input so far."""
        inputs = list(self.values)
        return [y, *gradients({y: self.random(*y.shape)}, inputs).values()]

    def read(self, view):
        out = np.empty(view.shape, np.float32)
        self.device.download(view, out)
        return out

    def run(self, tensors, **options):
        plan = Plan(self.device, [tensors], **options)
        plan.run()
        plan.run()  # The second run meets used memory.
        return [self.read(plan.view(tensor)) for tensor in tensors]

    def check(self, tensors, tolerance=2e-5, **options):
        for got, want in zip(self.run(tensors, **options), evaluate(tensors, self.values), strict=True):
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0))
