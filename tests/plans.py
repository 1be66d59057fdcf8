"""Run a graph on a device and through the NumPy reference, and compare."""

import numpy as np

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.gradient import gradients
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.view import View
from pycaffe_lite.simd.target import host
from tests.reference import evaluate

FORMS = {"neon": (4, 32, False), "avx2": (8, 16, False), "avx512": (16, 32, False), "split avx512": (16, 32, True)}


def host_as(form):
    """LLVM splits or widens generic vectors, so any CPU can run every width's tiles and tails."""
    lanes, registers, splits_vectors = FORMS[form]
    return host()._replace(lanes=lanes, registers=registers, splits_vectors=splits_vectors)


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
