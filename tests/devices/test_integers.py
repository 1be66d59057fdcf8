"""Every integer kernel gives the reference's very integers, at each vector width and in each way of storing them."""

import re
from dataclasses import replace

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice, costs, narrow
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import integers as ops
from pycaffe_lite.graph.fusion import operands, resolve
from pycaffe_lite.graph.gradient import ancestors
from pycaffe_lite.graph.integers import Grid
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.schedule import Schedule
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.thinning import thinned
from pycaffe_lite.simd import cache
from pycaffe_lite.simd.target import Target, host, is_x86, machine
from tests.plans import Bench
from tests.reference import evaluate

FORMS = {"host": (None, None), "neon": (4, False), "avx512": (16, False), "bytes": (8, True)}


@pytest.fixture(params=FORMS)
def bench(request, monkeypatch):
    """On a CPU without VNNI, bytes go through the generic instructions that stand for it."""
    lanes, uses_bytes = FORMS[request.param]
    if lanes:
        monkeypatch.setattr(narrow, "has_vnni", lambda target: uses_bytes)
    return Bench(CpuDevice(host()._replace(lanes=lanes, registers=16 if lanes == 8 else 32) if lanes else host()))


def square(kernel, stride=1, pad=0, dilation=1, axes=2):
    return Window((kernel,) * axes, (stride,) * axes, (pad,) * axes, (dilation,) * axes)


def grid(bits, reach, zero=-1):
    return Grid(bits, float(np.float32(reach / 2 ** (bits - 1))), zero)


def whole(result):
    return result, result.lowest, result.highest


def real(bench, shape, on):
    """Random values on a grid, some at its ends."""
    return ops.dequantise(ops.quantise(bench.random(*shape), on), on)


def convolution(bench, shape, outputs, window, groups=1, bits=(8, 8, 8), leaks=False, zero=-1):
    source, result, largest = grid(bits[1], 2, zero), grid(bits[2], 2.5, 1), ops.largest_weight(bits[0])
    w = bench.rng.integers(-largest, largest + 1, (outputs, shape[1] // groups, *window.kernel))
    scales = bench.rng.uniform(1, 2, outputs) / largest / w[0].size ** 0.5
    bias = np.rint(bench.rng.uniform(-0.5, 0.5, outputs) / (scales * source.scale)).clip(-(2**30), 2**30)
    blobs = [w, bias, scales, *([bench.rng.uniform(-1, 1, outputs)] if leaks else [])]
    low = result.zero if outputs % 3 == 0 else result.lowest  # Some have a ReLU.
    op = ops.IntegerConvolve(result, low, result.highest, source, window, groups, bits[0], leaks)
    inputs = [ops.quantise(bench.random(*shape), source), *map(bench.given, blobs)]
    return ops.dequantise(Tensor(op, inputs, (shape[0], outputs, *window.output_size(shape[2:]))), result)


def grid_of(y):
    return resolve(y).op.source


def check(bench, y, on=None):
    """Returns the operations that ran."""
    y = ops.dequantise(ops.quantise(y, on), on) if on else y
    (got,), (want,) = bench.run([y]), evaluate([y], bench.values)
    np.testing.assert_array_equal(got, want)
    assert len(np.unique(want)) > 2
    return [tensor.op for tensor in ancestors([resolve(y)], operands)]


@pytest.mark.parametrize(
    ("shape", "outputs", "window", "groups"),
    [
        ((2, 3, 17, 19), 33, square(7, 2, 3), 1),
        ((2, 1, 5, 33), 8, square(3, 1, 1), 1),
        ((3, 37, 9, 7), 50, square(3, 2, 1), 1),
        ((2, 24, 11, 9), 24, square(3, 1, 2, 2), 3),
        ((3, 37, 10, 11), 37, square(3, 2, 1), 37),
        ((5, 301), 70, Window(), 1),
    ],
)
def test_direct_convolution(bench, shape, outputs, window, groups):
    check(bench, convolution(bench, shape, outputs, window, groups, zero=-128))


@pytest.mark.parametrize(
    ("bits", "groups"), [((2, 3, 16), 1), ((16, 16, 16), 1), ((12, 8, 4), 1), ((16, 16, 8), 10)], ids=str
)
def test_other_widths_and_slopes(bench, bits, groups):
    check(bench, convolution(bench, (2, 10, 6, 5), 10 if groups > 1 else 19, square(3, 2, 1), groups, bits, leaks=True))


@pytest.mark.parametrize("side", [2, 3, 4])
def test_winograd(bench, monkeypatch, side):
    monkeypatch.setattr(costs, "winograd_side", lambda *_: side)
    check(bench, convolution(bench, (3, 21, 9, 11), 35, square(3, 1, 1), zero=77))


@pytest.mark.parametrize(("side", "leaks"), [(None, False), (2, False), (3, False), (4, False), (4, True)])
def test_a_convolution_does_the_pooling_that_alone_reads_it(bench, monkeypatch, side, leaks):
    """Some slopes are negative, so the largest sum need not give the largest result."""
    monkeypatch.setattr(costs, "winograd_side", lambda *_: side)
    y = convolution(bench, (2, 9, 6, 10), 38, square(3, 1, 1), leaks=leaks)
    for x in y, fn.maximum(y.narrow(1, 0, 19), y.narrow(1, 19, 19)):
        pooled = ops.dequantise(ops.quantise(fn.max_pool(x, square(2, 2), (3, 5)), grid_of(y)), grid_of(y))
        check(bench, pooled)
        for roots, pools in ([pooled], [2]), ([pooled, ops.quantise(x, grid_of(y))], [1]):
            ran = [getattr(step, "op", None) for step, _ in Schedule(bench.device, [roots]).steps[0]]
            assert [op.pool for op in ran if isinstance(op, ops.IntegerConvolve)] == pools


@pytest.mark.parametrize("channels", [229, 230])
def test_winograd_is_exact_at_the_extremes(monkeypatch, channels):
    """Sums of 229 channels just fit what wrapping leaves of them. One more must take smaller squares."""
    sides = []
    monkeypatch.setattr(costs, "winograd_side", lambda *given: sides.append(max(given[5])) or sides[0])
    bench, source, result = Bench(CpuDevice()), Grid(8, 1.0, 127), Grid(16, 4096.0, 0)
    signs = bench.rng.choice([-1, 1], (2, 1, 6, 6))
    x = bench.given(np.concatenate([-np.ones_like(signs), signs]).repeat(channels, 1) * 255)
    w = np.concatenate([[[np.ones((3, 3))], [-np.ones((3, 3))]], bench.rng.choice([-1, 1], (14, 1, 3, 3))])
    blobs = map(bench.given, (w.repeat(channels, 1) * 127, np.zeros(16), np.ones(16)))
    op = ops.IntegerConvolve(*whole(result), source, square(3), 1, 8)
    check(bench, ops.dequantise(Tensor(op, [ops.quantise(x, source), *blobs], (4, 16, 4, 4)), result))
    assert sides == [4 if channels == 229 else 3]


@pytest.mark.parametrize(("bits", "reach"), [(8, 2.5), (8, 0.7), (10, 0.7), (16, 3)])
def test_addition_alone_and_after_a_convolution(bench, bits, reach):
    other = real(bench, (2, 21, 5, 5), grid(bits, reach, -7))
    y = convolution(bench, (2, 8, 5, 5), 21, square(1), bits=(8, 8, bits))
    for first in y, real(bench, y.shape, grid_of(y)):
        result, sources = grid(bits, 3, -20), (grid_of(other), grid_of(first))
        op = ops.IntegerAdd(result, result.zero, result.highest, sources)
        ran = check(bench, ops.dequantise(ops.add(op, *map(ops.quantise, (other, first), sources)), result))
        assert any(isinstance(op, ops.IntegerAdd) for op in ran) == (first is not y)


def test_an_addition_that_is_read_at_a_stride_is_made_at_that_stride(bench):
    other = real(bench, (2, 21, 7, 6), grid(8, 2, -7))
    y, result = convolution(bench, (2, 8, 7, 6), 21, square(3, 1, 1)), grid(8, 3, -20)
    sources = grid_of(other), grid_of(y)
    total = ops.add(ops.IntegerAdd(*whole(result), sources), *map(ops.quantise, (other, y), sources))
    (last,) = operands(resolve(convolution(bench, total.shape, 8, square(1, 2))))
    root = ops.dequantise(Tensor(replace(last.op, source=result), [total, *last.inputs[1:]], last.shape), last.op.grid)
    check(bench, root)
    made = ancestors(thinned([root]).values(), operands)
    assert [tensor.shape for tensor in made if getattr(tensor.op, "addition", None)] == [(2, 21, 4, 3)]


@pytest.mark.parametrize("seed", range(6))
def test_addition_of_every_pair(seed):
    """Equal scales give ties, which no single rounding gets right on both sides of zero."""
    bench = Bench(CpuDevice(), seed)
    reaches = bench.rng.uniform(0.3, 3, 3) if seed else (1, 1, 2)
    *sources, result = (grid(8, reach, int(bench.rng.integers(-128, 128))) for reach in reaches)
    pairs = zip(np.mgrid[-128:128, -128:128], sources, strict=True)
    given = [ops.quantise(bench.given((q - on.zero) * on.scale), on) for q, on in pairs]
    check(bench, ops.dequantise(ops.add(ops.IntegerAdd(*whole(result), tuple(sources)), *given), result))


def test_picking_layers_stay_in_integers(bench):
    y = convolution(bench, (2, 8, 9, 9), 40, square(1))
    maxout = fn.maximum(y.narrow(1, 0, 20), y.narrow(1, 20, 20))
    joined = fn.concat([fn.relu(maxout), y.narrow(1, 8, 7)], 1)
    pooled = fn.max_pool(joined, square(3, 2, 1), (6, 5))
    ran = check(bench, pooled, grid_of(y))
    assert sum(isinstance(op, ops.Quantise | ops.Dequantise) for op in ran) == 2
    short_cut = ops.dequantise(ops.quantise(pooled, grid_of(y)), grid_of(y))
    np.testing.assert_array_equal(*evaluate([pooled, short_cut], bench.values))


@pytest.mark.parametrize(
    ("window", "size"), [(square(3, 2, 1), (5, 4)), (Window((8, 7), (1, 1), (0, 0), (1, 1)), (1, 1))]
)
def test_average(bench, window, size):
    source, result = grid(8, 2, 9), grid(8, 1, -3)
    q = ops.quantise(bench.random(3, 19, 8, 7), source)
    check(
        bench, ops.dequantise(Tensor(ops.IntegerAverage(*whole(result), source, window), [q], (3, 19, *size)), result)
    )


def test_stored_integers_survive_a_trip_through_another_device(bench):
    """The GPU keeps the words as if they were floats, and hands them back in C order."""
    y = convolution(bench, (2, 8, 5, 5), 21, square(1))
    (q,) = operands(resolve(y))
    words, want = bench.run([q, y])
    np.testing.assert_array_equal(bench.run([ops.dequantise(bench.given(words), grid_of(y))])[0], want)


def test_floats_round_their_halves_away_from_zero():
    bench, on = Bench(CpuDevice()), Grid(8, 0.5, 3)
    x = bench.given([[0.25, -0.25, 0.75, np.nextafter(np.float32(0.25), np.float32(0)), 1e30, -np.inf, np.nan]])
    assert bench.run([ops.dequantise(ops.quantise(x, on), on)])[0].tolist() == [[0.5, -0.5, 1, 0, 62, -65.5, -65.5]]


@pytest.mark.skipif(not is_x86(), reason="needs LLVM for x86")
@pytest.mark.parametrize(
    ("target", "register"),
    [(Target("cascadelake", "+avx512vnni", 16, 32), "zmm"), (Target("alderlake", "+avxvnni", 8, 16), "ymm")],
)
def test_vnni_targets_compile_to_its_instructions(monkeypatch, target, register):
    assemblies = []

    def assemble(wanted, description, build):
        if "IntegerDense" in description or "matrix_tiles" in description:
            assemblies.append(machine(wanted.cpu, wanted.features).emit_assembly(build("kernel")))
        return 0

    monkeypatch.setattr(cache, "load", assemble)
    bench = Bench(CpuDevice(target))
    for side, instruction in (None, "vpdpbusd"), (4, "vpdpwssd"):
        monkeypatch.setattr(costs, "winograd_side", lambda *_, side=side: side)
        for step, _ in Schedule(bench.device, [[convolution(bench, (1, 64, 8, 8), 64, square(3))]]).steps[0]:
            list(bench.device.lower(step))
        assert re.search(rf"{instruction}\s.*%{register}", assemblies.pop())
