"""A stride is handed back only where nothing else needs the skipped pixels, and changes no value."""

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.fusion import operands
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.thinning import thinned
from tests.plans import Bench


def convolve(bench, x, side, stride=(1, 1), pad=None, dilation=1):
    window = Window((side, side), stride, (side // 2 * dilation if pad is None else pad,) * 2, (dilation,) * 2)
    return fn.convolve(x, bench.random(8, x.shape[1], side, side), window)


def block(bench, size, dilation=1):
    x = bench.random(2, 8, *size)
    inner = fn.relu(convolve(bench, convolve(bench, x, 1), 3, dilation=dilation) * bench.random(1, 8, 1, 1))
    return x, fn.relu(convolve(bench, inner, 1) + x)


def sizes_of_3x3_results(roots):
    tensors = ancestors(thinned(roots).values(), operands)
    return [t.shape[2:] for t in tensors if isinstance(t.op, ops.Convolve) and t.op.window.kernel == (3, 3)]


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "thin"),
    [((8, 8), (2, 2), 1, (4, 4)), ((7, 9), (2, 3), 2, (4, 3)), ((5, 1), (1, 2), 1, (5, 1))],
)
def test_a_residual_block_computes_only_what_the_next_one_reads(size, stride, dilation, thin):
    bench = Bench(CpuDevice())
    _, y = block(bench, size, dilation)
    roots = [convolve(bench, y, 1, stride), convolve(bench, y, 1, stride)]
    assert sizes_of_3x3_results(roots) == [thin]
    bench.check(roots)


def test_strides_in_a_row_multiply():
    bench = Bench(CpuDevice())
    root = convolve(bench, fn.relu(convolve(bench, block(bench, (9, 10))[1], 1, (2, 2))), 1, (2, 2))
    assert sizes_of_3x3_results([root]) == [(3, 3)]
    bench.check([root])


@pytest.mark.parametrize(
    "other",
    [
        lambda bench, y: y,
        lambda bench, y: y.sum((2, 3)),
        lambda bench, y: convolve(bench, y, 1, (3, 3)),
        lambda bench, y: convolve(bench, y, 1, (2, 2), pad=1),
        lambda bench, y: convolve(bench, y, 2, (2, 2)),
    ],
)
def test_any_other_reader_keeps_every_pixel(other):
    bench = Bench(CpuDevice())
    _, y = block(bench, (7, 7))
    roots = [convolve(bench, y, 1, (2, 2)), other(bench, y)]
    assert sizes_of_3x3_results(roots) == [(7, 7)]
    bench.check(roots)


def test_operands_that_vary_along_one_axis_and_gradients():
    bench = Bench(CpuDevice())
    y = convolve(bench, block(bench, (6, 6))[1] * bench.random(1, 1, 6, 1), 1, (2, 2))
    bench.check([y])
    bench.check(bench.with_gradients(y))


def test_nan_on_the_shortcut_comes_through():
    bench = Bench(CpuDevice())
    (got,) = bench.run([convolve(bench, bench.given(np.full((1, 2, 4, 4), np.nan)) + 1, 1, (2, 2))])
    assert np.isnan(got).all()
