"""The kernels at each vector width, on awkward shapes, against the NumPy reference."""

import functools

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice, costs
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.view import channels_last
from pycaffe_lite.simd.target import host, is_x86
from pycaffe_lite.simd.threads import set_threads
from tests.plans import FORMS, Bench, host_as


@pytest.fixture(params=FORMS)
def device(request):
    target = host_as(request.param)
    set_threads(target.lanes // 4 + 1)
    yield CpuDevice(target)
    set_threads(None)


@pytest.mark.skipif(not is_x86(), reason="names x86 CPUs")
@pytest.mark.parametrize(
    ("cpu", "channels", "lanes"), [("znver4", 24, 8), ("znver4", 32, 16), ("znver4", 200, 16), ("cascadelake", 24, 16)]
)
def test_vectors_are_halved_only_where_that_saves_work(monkeypatch, cpu, channels, lanes):
    monkeypatch.setenv("NUMBA_CPU_NAME", cpu)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    assert costs.fitted_to(host.__wrapped__(), channels).lanes == lanes


def square(kernel, stride=1, pad=0, dilation=1, axes=2):
    return Window((kernel,) * axes, (stride,) * axes, (pad,) * axes, (dilation,) * axes)


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups"),
    [
        ((3, 1, 13, 12), 20, square(5), 1),
        ((2, 3, 17, 19), 33, square(7, 2, 3), 1),
        ((5, 18, 9, 7), 50, square(3, 2, 1), 1),
        ((2, 24, 8, 8), 16, square(1, 2), 1),
        ((2, 12, 11, 9), 18, square(3, 1, 2, 2), 3),
        ((3, 37, 10, 11), 37, square(3, 2, 1), 37),
        ((2, 48, 9, 15), 48, square(5, 1, 2), 48),
        ((2, 300, 5, 2), 300, square(3, 1, 1), 300),
        ((2, 5, 6, 6), 10, square(3), 5),
        ((1, 300), 70, Window(), 1),
        ((130, 45), 121, Window(), 1),
        ((2, 4, 5, 6, 7), 9, square(3, 2, 1, axes=3), 1),
        ((40, 9, 30, 30), 8, square(2), 1),
    ],
)
def test_direct_convolution_and_both_gradients(device, monkeypatch, shape, outputs, window, groups):
    monkeypatch.setattr(costs, "winograd_side", lambda *_: None)
    bench = Bench(device)
    x, w = bench.random(*shape), bench.random(outputs, shape[1] // groups, *window.kernel)
    bench.check(bench.with_gradients(fn.convolve(x, w, window, groups)))


@pytest.mark.parametrize(
    ("side", "taps", "pad", "groups"),
    [(2, 3, 0, 1), (4, 3, 1, 2), (6, 3, 2, 1), (3, 4, 1, 1), (5, 4, 2, 1), (2, 5, 2, 1), (4, 5, 0, 1)],
)
def test_winograd_and_both_gradients(device, monkeypatch, side, taps, pad, groups):
    monkeypatch.setattr(costs, "winograd_side", lambda *_: side)
    bench = Bench(device)
    x, w = bench.random(7, 22, 17, 15), bench.random(50, 22 // groups, taps, taps)
    bench.check(bench.with_gradients(fn.convolve(x, w, square(taps, 1, pad), groups)), tolerance=5e-5)


@pytest.mark.parametrize(
    ("shape", "window", "side"),
    [
        ((2, 3, 32, 36), square(7, 2, 3), 5),
        ((1, 1, 23, 30), square(7, 2), 3),
        ((2, 3, 51, 47), square(11, 4), 6),
        ((1, 3, 40, 40), square(11, 4, 2), 5),
        ((3, 10, 15, 16), square(5, 2, 2), 4),
        ((2, 5, 14, 9), Window((6, 3), (2, 1), (0, 1), (1, 1)), 2),
    ],
)
@pytest.mark.parametrize("order", [None, channels_last(4)])
def test_strided_convolutions_in_blocks(device, monkeypatch, shape, window, side, order):
    monkeypatch.setattr(costs, "winograd_side", lambda *_: side)
    bench = Bench(device)
    x, w = bench.random(*shape, order=order), bench.random(21, shape[1], *window.kernel)
    bench.check([fn.convolve(x, w, window, 1)], tolerance=5e-5)


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("width", [16, 17, 1100])
def test_planes_are_woven_into_pixels(device, channels, width):
    bench = Bench(device)
    x, mean = bench.random(2, channels, 3, width), bench.random(1, channels, 1, 1)
    bench.check([fn.convolve(x - mean, bench.random(5, channels, 1, 1), square(1), 1)])


def test_planes_are_added_to_pixels_once(device):
    bench = Bench(device)
    total, x = bench.random(35, 3), bench.random(35, 3, order=(1, 0))
    Plan(device, [[fn.assign({total: total + x})]]).run()
    np.testing.assert_array_equal(bench.read(total.op.view), bench.values[total] + bench.values[x])


@pytest.mark.parametrize("seed", range(12))
def test_random_convolutions(seed):
    bench = Bench(CpuDevice(), seed)
    pick = lambda low, high, count=None: bench.rng.integers(low, high + 1, count)  # noqa: E731
    axes, groups = pick(1, 2), int(pick(1, 3))
    window = Window(*(tuple(map(int, pick(low, high, axes))) for low, high in [(1, 4), (1, 3), (0, 3), (1, 2)]))
    x = bench.random(pick(1, 4), groups * pick(1, 20), *pick(7, 14, axes))
    w = bench.random(groups * pick(1, 20), x.shape[1] // groups, *window.kernel)
    bench.check(bench.with_gradients(fn.convolve(x, w, window, groups)))


@pytest.mark.parametrize(
    ("window", "size"),
    [(square(2, 2), (6, 5)), (square(3, 2, 1), (6, 5)), (square(3, 1, 1), (11, 9)), (square(2, 4), (4, 4))],
)
def test_max_pooling_with_ties_and_overhanging_windows(device, window, size):
    bench = Bench(device)
    x = bench.given(bench.rng.integers(-4, 2, (3, 21, 11, 9)))
    bench.check(bench.with_gradients(fn.max_pool(x, window, size)))


@pytest.mark.parametrize("shape", [(9, 20, 31, 17), (4, 3, 5, 5), (70, 1300), (2, 1, 90, 90)])
def test_batch_norm_with_residual(device, shape):
    bench = Bench(device)
    x, shortcut = (bench.random(*shape, order=channels_last(len(shape))) for _ in range(2))
    scale = bench.random(1, shape[1], *[1] * (len(shape) - 2))
    mean, variance = fn.moments(x, [0, *range(2, len(shape))])
    bench.check(bench.with_gradients(fn.relu((x - mean) * (1 / fn.sqrt(variance + 1e-5)) * scale + shortcut)))


@pytest.mark.parametrize("seed", range(6))
def test_random_layouts_broadcasts_and_reductions(device, seed):
    bench = Bench(device, seed)
    shape = tuple(bench.rng.choice([1, 2, 7, 19, 40], 4))
    x, y = (bench.random(*shape, order=tuple(bench.rng.permutation(4))) for _ in range(2))
    z = x * y + bench.random(*np.where(bench.rng.random(4) < 0.5, 1, shape))
    axes = np.flatnonzero(bench.rng.random(4) < 0.5).tolist()
    bench.check([z, z.sum(axes), z.max(axes), (z * z).sum(), z.transpose((2, 0, 3, 1)).reshape((-1,))])


def test_epilogue_writes_into_a_concatenation(device):
    bench = Bench(device)
    x, bias = bench.random(4, 19, 12, 12), bench.random(1, 22, 1, 1)
    wide = fn.relu(fn.convolve(x, bench.random(22, 19, 3, 3), square(3, 1, 1)) + bias)
    point = fn.convolve(x, bench.random(10, 19, 1, 1), square(1))
    maxout = fn.maximum(point.narrow(1, 0, 5), point.narrow(1, 5, 5))
    bench.check(bench.with_gradients(fn.concat([wide, maxout, x], 1)), tolerance=5e-5)


@pytest.mark.parametrize(("taps", "outputs", "pieces"), [(3, 70, 2), (1, 42, 2), (3, 2, 2), (1, 24, 3)])
def test_maxout_in_the_epilogue(device, taps, outputs, pieces):
    bench = Bench(device)
    y = fn.convolve(bench.random(4, 19, 12, 12), bench.random(outputs, 19, taps, taps), square(taps))
    y = y + bench.random(1, outputs, 1, 1)
    size = outputs // pieces
    bench.check([functools.reduce(fn.maximum, [y.narrow(1, i * size, size) for i in range(pieces)])], tolerance=5e-5)


def test_exp_and_log_are_accurate_to_the_ends(device):
    bench = Bench(device)
    x = np.array([*np.linspace(-87, 88.7, 1001), -200, 89, 0, np.inf, -np.inf, np.nan], np.float32)
    y = np.array([*np.geomspace(2e-38, 3e38, 1001), 0.999999, 1, 0, -1, np.inf, np.nan], np.float32)
    exp, log = bench.run([fn.exp(bench.given(x)), fn.log(bench.given(y))])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp, np.exp(x), rtol=4e-7)
        np.testing.assert_allclose(log, np.log(y), rtol=4e-7)


def test_variance_survives_a_large_mean():
    bench = Bench(CpuDevice())
    x = bench.given(1e4 + bench.rng.standard_normal((64, 3, 40, 40)))
    bench.check(list(fn.moments(x, [0, 2, 3])))


def test_uniform_numbers_continue_from_pass_to_pass():
    bench = Bench(CpuDevice())

    def draw(passes, rows):
        return bench.run([fn.uniform(bench.given(np.array([7, passes]).view(np.float32)), 2**63 + 5, (rows, 500))])[0]

    both = draw(0, 200)
    np.testing.assert_array_equal(both, np.concatenate([draw(0, 100), draw(1, 100)]))
    assert np.histogram(both, 10, (0, 1))[0] == pytest.approx([both.size / 10] * 10, rel=0.04)
