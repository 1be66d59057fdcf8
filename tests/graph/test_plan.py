"""Fusion, hoisting and the memory plan: what they save, and that they change no result."""

import itertools

import numpy as np
import pytest

from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph import memory
from pycaffe_lite.graph.device import Call
from pycaffe_lite.graph.gradient import gradients
from pycaffe_lite.graph.ops import Window
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.schedule import Schedule
from pycaffe_lite.graph.steps import Apply
from pycaffe_lite.graph.view import Buffer, View
from tests.plans import Bench

SAME = Window((3, 3), (1, 1), (1, 1), (1, 1))


def large_steps(bench, phases, size):
    steps = [step for step, _ in Schedule(bench.device, phases).steps[-1]]
    return [step for step in steps if isinstance(step, Apply) or np.prod(step.shape) >= size]


def test_a_residual_block_is_one_step():
    bench = Bench(CpuDevice())
    x, channel = bench.random(2, 8, 6, 6), lambda: bench.random(1, 8, 1, 1)
    y = fn.relu((fn.convolve(x, bench.random(8, 8, 3, 3), SAME) + channel() - channel()) * channel() + channel() + x)
    (step,) = large_steps(bench, [[y]], x.size)
    assert len(step.epilogue.inputs) == 4  # The product, one scale, one shift and the shortcut.
    bench.check([y])


def test_batch_norm_takes_two_passes_each_way():
    bench = Bench(CpuDevice())
    x, scale = bench.random(4, 8, 6, 6), bench.random(1, 8, 1, 1)
    mean, variance = fn.moments(x, [0, 2, 3])
    y = fn.relu((x - mean) * (1 / fn.sqrt(variance + 1e-5)) * scale)
    assert len(large_steps(bench, [[y]], x.size)) == 2
    assert len(large_steps(bench, [[y], bench.with_gradients(y)[1:]], x.size)) == 2


def test_overlapping_slices_add_their_gradients():
    bench = Bench(CpuDevice())
    x = bench.random(2, 7)
    y = x.narrow(1, 0, 3) + x.narrow(1, 2, 3) * 2 + x.narrow(1, 3, 3) * 4
    (dx,) = bench.run([gradients({y: fn.full(y.shape, 1)}, [x])[x]])
    np.testing.assert_array_equal(dx, [[1, 1, 3, 6, 6, 4, 0]] * 2)


def test_assignments_read_before_they_write():
    bench = Bench(CpuDevice())
    a, b = bench.random(3000), bench.random(3000)
    Plan(bench.device, [[fn.assign({a: b, b: a + b})]]).run()
    np.testing.assert_array_equal(bench.read(a.op.view), bench.values[b])
    np.testing.assert_array_equal(bench.read(b.op.view), bench.values[a] + bench.values[b])


def test_hoisted_work_is_redone_only_for_its_owner():
    bench = Bench(CpuDevice())
    x, w = bench.random(5, 9), bench.random(4, 9)
    w.op.view.buffer.owner = "w"
    y = fn.inner_product(x, w * 2)
    plan = Plan(bench.device, [[y]], hoist=True)
    bench.device.upload(w.op.view, -bench.values[w])
    for changed, sign in (("another", 1), ("w", -1)):
        plan.refresh([changed])
        plan.run()
        np.testing.assert_allclose(bench.read(plan.view(y)), sign * 2 * bench.values[x] @ bench.values[w].T, atol=1e-5)


@pytest.mark.parametrize("threads", [2, 4])
@pytest.mark.parametrize("unit", [100, 2**21], ids=["in slots", "first fit"])
def test_live_buffers_never_overlap(monkeypatch, unit, threads):
    monkeypatch.setattr(CpuDevice, "threads", threads)
    rng = np.random.default_rng(0)
    buffers = [Buffer(unit * int(size), filled=unit if size == 3 else None) for size in rng.integers(1, 6, 60)]
    calls = [Call(None, [buffers[j] for j in rng.integers(max(0, i - 5), i, 2)], [buffers[i]]) for i in range(1, 60)]
    offsets, size = memory.pack(calls, lasting={buffers[7]}, device=CpuDevice())
    used = {b: [i for i, call in enumerate(calls) if b in (*call.reads, *call.writes)] for b in offsets}
    used[buffers[7]] = [0, len(calls)]
    for a, b in itertools.combinations(offsets, 2):
        if used[a][0] <= used[b][-1] and used[b][0] <= used[a][-1]:
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    assert min(offsets.values()) >= 0
    assert max(offsets[b] + b.size for b in offsets) <= size < sum(b.size for b in buffers) / 2


@pytest.mark.parametrize("seed", range(40))
def test_a_view_reshapes_without_a_copy_exactly_when_numpy_does(seed):
    rng, device = np.random.default_rng(seed), CpuDevice()
    buffer = device.new_view((720,)).buffer
    buffer.storage[:] = np.arange(720)
    view = View.dense((4, 6, 5, 6), tuple(rng.permutation(4)) if seed % 2 else None, buffer)
    view = view.narrow(int(rng.integers(4)), 1, 2)
    array = device.host_array(view)
    for shape in [
        (-1,),
        (view.shape[0], -1),
        (-1, view.shape[3]),
        (2, -1, 1, *view.shape[1:]),
        (*view.shape[:3], -1, 2),
    ]:
        wanted = array.reshape(shape)
        reshaped = view.reshape(wanted.shape)
        assert (reshaped is not None) == np.shares_memory(wanted, array)
        if reshaped is not None:
            np.testing.assert_array_equal(device.host_array(reshaped), wanted)
