"""A few seeds of each property, and those that once failed."""

import numpy as np
import pytest

from pycaffe_lite import capacity
from tests.nets import inputs, layer, make
from tests.reliability import properties
from tests.reliability.guarded import GuardedDevice


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: properties.MEMORY)


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_give_the_reference_and_stay_in_their_memory(seed):
    assert properties.graph(seed) == "right"


def test_odd_options_shapes_and_labels_give_the_reference_or_an_error():
    assert {"right", "refused"} <= {properties.layer(seed) for seed in range(60)}


@pytest.mark.parametrize(("shape", "expected"), [((0, 3, 4), np.zeros((0, 3))), ((2, 3, 0), np.zeros((2, 3)))])
def test_a_sum_with_an_empty_axis_writes_only_its_result(shape, expected):
    text = inputs(x=shape) + layer("y", "Reduction", "x", more="reduction_param { axis: 2 }")
    assert np.array_equal(make(text, device=GuardedDevice("avx2", apart=True)).forward()["y"], expected)


def test_damaged_weights_give_an_error_or_what_the_file_holds():
    assert {properties.weights(seed) for seed in range(40)} == {"loaded", "refused"}
