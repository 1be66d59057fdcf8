"""The GPU's kernels and libraries, on awkward shapes, against the NumPy reference."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.tensor import Tensor, elementwise, originating_in
from pycaffe_lite.graph.view import channels_last
from tests.plans import Bench
from tests.reference import FUNCTIONS, evaluate


def square(kernel, stride=1, pad=0, dilation=1, axes=2):
    return Window(*((number,) * axes for number in (kernel, stride, pad, dilation)))


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups"),
    [
        ((3, 1, 13, 12), 20, square(5), 1),
        ((2, 3, 17, 19), 33, square(7, 2, 3), 1),
        ((5, 18, 9, 7), 50, square(3, 2, 1), 1),
        ((3, 16, 10, 9), 16, square(3, 1, 1), 1),
        ((2, 32, 7, 9), 60, square(3, 1, 2), 1),
        ((2, 128, 7, 6), 124, square(3), 1),
        ((2, 20, 11, 9), 18, square(5, 1, 2), 1),
        ((2, 24, 8, 8), 16, square(1, 2), 1),
        ((3, 4, 10, 12), 8, square(3, 2, 1), 1),
        ((3, 24, 8, 8), 30, square(1), 1),
        ((5, 6, 3, 3), 7, square(3), 1),
        ((2, 12, 11, 9), 18, square(3, 1, 2, 2), 3),
        ((2, 12, 11, 9), 28, square(3, 1, 1, 2), 1),
        ((3, 37, 10, 11), 37, square(3, 2, 1), 37),
        ((1, 300), 70, Window(), 1),
        ((130, 45), 1, Window(), 1),
        ((9, 1), 5, Window(), 1),
        ((2, 4, 5, 6, 7), 12, square(3, 1, 1, axes=3), 1),
    ],
)
def test_every_method_of_a_convolution_and_its_gradients(gpu, monkeypatch, shape, outputs, window, groups):
    from pycaffe_lite.devices.cuda import convolutions, direct

    monkeypatch.setattr(convolutions, "_WORTH_TIMING", 0)
    bench, untried = Bench(gpu), {}

    def lower_the_next(product):
        methods = gpu.convolutions.methods(product) | {"direct": lambda: direct.lower(product)}
        return methods[untried.setdefault(type(product.op), list(methods))[0]]()

    monkeypatch.setattr(gpu.convolutions, "lower", lower_the_next)
    x, w = bench.random(*shape), bench.random(outputs, shape[1] // groups, *window.kernel)
    for tensor in bench.with_gradients(fn.convolve(x, w, window, groups)):
        (want,) = evaluate([tensor], bench.values)
        while untried.get(type(tensor.op), True):
            try:
                (got,) = bench.run([tensor])
            except CaffeError:  # cuDNN has no kernel for some shapes.
                assert untried[type(tensor.op)].pop(0).startswith("cudnn")
                continue
            name = f"{tensor.op} by {untried[type(tensor.op)].pop(0)}"
            np.testing.assert_allclose(got, want, rtol=0, atol=5e-5 * np.abs(want).max(), err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_random_windows_with_any_size_of_result(gpu, seed):
    bench = Bench(gpu, seed)
    axes, groups, batch, inputs, outputs = bench.rng.integers(1, 4, 5).tolist()
    window = Window(*(tuple(bench.rng.integers(low, 4, axes).tolist()) for low in (1, 1, 0, 1)))
    x = bench.random(batch, groups * inputs, *[7] * axes, order=tuple(bench.rng.permutation(axes + 2).tolist()))
    w = bench.random(groups * outputs, inputs, *window.kernel)
    bench.check(bench.with_gradients(fn.convolve(x, w, window, groups, tuple(bench.rng.integers(1, 6, axes).tolist()))))


def test_a_timed_choice_is_kept(gpu, monkeypatch):
    bench = Bench(gpu)
    tensors = bench.with_gradients(fn.convolve(bench.random(8, 16, 20, 20), bench.random(16, 16, 3, 3), square(3)))
    bench.check(tensors, tolerance=5e-5)
    first = bench.run(tensors)
    monkeypatch.setattr(gpu.convolutions, "time", lambda _: pytest.fail("timed again"))
    for got, want in zip(bench.run(tensors), first, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("channels", [8, 6, 5])
@pytest.mark.parametrize(("window", "size"), [(square(3, 2, 1), (6, 5)), (square(2, 4), (4, 4))])
def test_pooling_with_ties_and_overhanging_windows(gpu, channels, window, size):
    bench = Bench(gpu)
    x = bench.given(bench.rng.integers(-4, 2, (3, channels, 11, 9)))
    bench.check(bench.with_gradients(fn.max_pool(x, window, size) + fn.sum_pool(x, window, size)))


@pytest.mark.parametrize("shape", [(9, 20, 31, 17), (4, 3, 5, 5), (70, 1300), (2, 1, 150, 90), (30, 50, 8, 8)])
def test_normalisation_and_its_gradients(gpu, shape):
    bench = Bench(gpu)
    x = bench.random(*shape, order=channels_last(len(shape)))
    mean, variance = fn.moments(x, [0, *range(2, len(shape))])
    bench.check(bench.with_gradients(fn.relu((x - mean) / fn.sqrt(variance + 1e-5) * bench.random(*mean.shape))))


@pytest.mark.parametrize("seed", range(16))
def test_random_maps(gpu, seed):
    bench = Bench(gpu, seed)
    rng = bench.rng
    shape = tuple(rng.choice([1, 2, 6, 7, 12, 20], 4).tolist())

    def operand():
        axis, start = rng.integers(4), int(rng.choice([0, 1, 4]))
        own = np.where(rng.random(4) < 0.2, 1, shape).tolist()
        padded = [length + start * (i == axis) for i, length in enumerate(own)]
        order = tuple(rng.permutation(4).tolist()) if rng.random() < 0.4 else None
        return bench.random(*padded, order=order).narrow(axis, start, own[axis])

    z = (operand() * operand() + operand()).broadcast(shape)
    some, others = (np.flatnonzero(rng.random(4) < 0.5).tolist() for _ in range(2))
    bench.check([z, z.sum(some), (z * z).sum(some), z.max(others), (z * z).sum(), fn.concat([z, z * 2], 1)])


def test_every_function_on_special_values(gpu):
    bench = Bench(gpu)
    values = np.array([0, -1.5, 2.25, 1e-30, 80, np.inf, -np.inf, np.nan])
    a, b, c = (bench.given(grid) for grid in np.meshgrid(values, values, values))
    counts = {"where": 3, **dict.fromkeys(["copy", "abs", "sqrt", "exp", "log", "floor"], 1)}
    tensors = [elementwise(name, *(a, b, c)[: counts.get(name, 2)]) for name in FUNCTIONS]
    for name, got, want in zip(FUNCTIONS, bench.run(tensors), evaluate(tensors, bench.values), strict=True):
        np.testing.assert_allclose(got, want.astype(np.float32), rtol=3e-7, err_msg=name)


def test_empty_tensors(gpu):
    bench = Bench(gpu)
    x = bench.random(0, 3, 5, 5)
    bench.check([x + 1, x.sum([0, 2, 3]), *bench.with_gradients(fn.convolve(x, bench.random(4, 3, 3, 3), square(3)))])


def test_uniform_numbers_are_the_cpus(gpu):
    key = np.array([-(2**40) - 7, 2**33 + 3]).view(np.float32)
    benches = Bench(gpu), Bench(CpuDevice())
    got, want = (bench.run([fn.uniform(bench.given(key), 2**63 + 5, (7, 3, 9, 5))])[0] for bench in benches)
    np.testing.assert_array_equal(got, want)


def test_a_primitive_with_no_kernel_runs_on_the_cpu(gpu, caplog, monkeypatch):
    class Novel(ops.Primitive):
        pass

    lower = CpuDevice.lower
    monkeypatch.setattr(CpuDevice, "lower", lambda cpu, step: lower(cpu, replace(step, op=ops.Convolve(square(3), 1))))
    bench = Bench(gpu)
    x, w = bench.random(2, 3, 6, 6), bench.random(4, 3, 3, 3)
    with originating_in("novel"), caplog.at_level(logging.INFO):
        got, want = bench.run([Tensor(Novel(), [x * 2, w], (2, 4, 4, 4)) + 1, fn.convolve(x * 2, w, square(3)) + 1])
    np.testing.assert_allclose(got, want, atol=1e-4)
    assert "on the CPU: novel." in caplog.text
