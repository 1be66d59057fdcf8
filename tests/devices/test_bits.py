"""Convolutions of signs are exact, in each form and at each vector width."""

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice, bits
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.simd.target import host
from tests.plans import Bench

# The input, the number of filters, and the window.
SHAPES = [
    ((2, 64, 6, 7), 64, ops.Window((3, 3), (1, 1), (1, 1), (1, 1))),
    ((3, 37, 9, 5), 21, ops.Window((2, 2), (1, 1), (1, 0), (1, 1))),
    ((6, 20, 17, 13), 37, ops.Window((3, 2), (2, 1), (4, 0), (2, 1))),
    ((1, 292, 11), 70, ops.Window((5,), (1,), (2,), (1,))),
    ((1, 800), 3, ops.Window()),
]


def convolve_signs(x, w, window):
    return Tensor(ops.ConvolveSigns(window, 1), [x, w], fn.convolve(x, w, window).shape)


@pytest.fixture(params=["the host's form", "population count", "narrow vectors"])
def bench(request, monkeypatch):
    if request.param == "population count":
        monkeypatch.setattr(bits, "counts_by_lookup", lambda target: False)
    return Bench(CpuDevice(host()._replace(lanes=4) if request.param == "narrow vectors" else host()))


@pytest.mark.parametrize(("images", "outputs", "window"), SHAPES)
def test_bits_give_the_float_result(bench, images, outputs, window):
    x, w = (bench.given(bench.rng.choice([-1, 1], shape)) for shape in (images, (outputs, images[1], *window.kernel)))
    bench.check([convolve_signs(x, w, window)], tolerance=0)


@pytest.mark.parametrize("channels", [2**16 - 4, 2**16])
def test_no_count_overflows(bench, channels):
    x, w = (
        bench.given(np.outer([1, 1, -1, 1, -1], np.ones(channels))),
        bench.given(np.outer([-1, 1, -1, -1], np.ones(channels))),
    )
    bench.check([convolve_signs(x, w, ops.Window())], tolerance=0)
