"""Every row of the table, in float64: against an independent answer, and against finite differences."""

from math import prod

import numpy as np
import pytest

from pycaffe_lite.layers.registry import LAYER_TYPES
from tests.layers.cases import CASES
from tests.layers.harness import Run, assert_close
from tests.layers.record import RECORDED, has_recorded_gradients, key

TESTED_ELSEWHERE = {
    *("CompactData", "Data", "DummyData", "HDF5Data", "HDF5Output", "ImageData", "Input", "MemoryData", "Python"),
    *("ABCConv", "ABCInnerProduct", "BinaryConv", "BinaryInnerProduct"),
    *("IntegerAdd", "IntegerAverage", "IntegerConv", "IntegerInnerProduct"),
    *("FakeQuantize", "FakeQuantizedConv", "FakeQuantizedInnerProduct"),
}


def each(cases):
    return pytest.mark.parametrize("case", list(cases), ids=lambda case: case.name)


@pytest.fixture(scope="module")
def recorded():
    with np.load(RECORDED) as archive:
        return dict(archive)


def unpack(vector):
    while len(vector):
        ndim = int(vector[0])
        shape, values = np.split(vector[1:], [ndim])
        array, vector = np.split(values, [prod(shape.astype(int))])
        yield array.reshape(shape.astype(int))


def test_every_layer_type_has_a_row():
    ours = {name for name, layer in LAYER_TYPES.items() if layer.__module__.startswith("pycaffe_lite.layers")}
    assert ours - TESTED_ELSEWHERE == {case.type for case in CASES}
    assert len({key(case) for case in CASES}) == len(CASES)


@each(case for case in CASES if case.expect)
def test_matches_numpy(case):
    run = Run(case)
    want = case.expect(*(array.astype(np.float64) for array in run.arrays))
    for got, array in zip(run.tops, want if isinstance(want, list) else [want], strict=True):
        assert_close(got, array)


@each(case for case in CASES if case.peer and not case.expect)
def test_matches_the_recorded_peer(case, recorded):
    run = Run(case)
    results = run.tops
    if case.peer == "caffe":
        results = [*results, *run.blobs, *(run.backward() if has_recorded_gradients(case) else [])]
    for got, want in zip(results, unpack(recorded[key(case)]), strict=True):
        assert_close(got, want)


@each(case for case in CASES if case.smooth_tops != 0)
def test_gradients_match_finite_differences(case):
    run, step = Run(case), 1e-6
    varies = [isinstance(bottom, tuple) for bottom in case.bottoms] + [weight.learnable for weight in run.declared]

    def objective(index, change):
        arrays = [array + change if i == index else array for i, array in enumerate(run.arrays)]
        return sum((top * diff).sum() for top, diff in zip(Run(case, arrays).tops, run.top_diffs, strict=True))

    for index, gradient in enumerate(run.backward()):
        if varies[index]:
            direction = case.random("direction", gradient.shape).astype(np.float64)
            slope = (objective(index, step * direction) - objective(index, -step * direction)) / (2 * step)
            assert abs(slope - (gradient * direction).sum()) <= case.tolerance * np.abs(gradient * direction).sum()
