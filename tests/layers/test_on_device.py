"""Every row of the table as a compiled net, against the same row in float64."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from tests.layers.cases import CASES, CONT, Case
from tests.layers.harness import Run, assert_close
from tests.reference import evaluate


def build(case, run, folder):
    (folder / "net.prototxt").write_text(case.net)
    net = caffe.Net(folder / "net.prototxt", case.phase)
    sources = [*(net.blobs[name] for name in case.spec.bottom), *net.params.get("it", [])]
    for blob, array in zip(sources, run.arrays, strict=True):
        blob.data[...] = array
    return net, sources


@pytest.mark.parametrize("case", [case for case in CASES if case.peer], ids=lambda case: case.name)
def test_matches_the_reference(case, tmp_path):
    run = Run(case)
    net, sources = build(case, run, tmp_path)
    outputs = net.forward()
    for name, want in zip(case.spec.top, run.tops, strict=True):
        assert_close(outputs[name], want)
    for blob, want in zip(sources[len(case.bottoms) :], run.blobs, strict=True):
        assert_close(blob.data, want)
    net.backward(**dict(zip(case.spec.top, run.top_diffs, strict=True)))
    for blob, want in zip(sources, run.backward(), strict=True):
        assert_close(blob.diff, want, 2e-5)


@pytest.mark.parametrize("case", [case for case in CASES if not case.peer], ids=lambda case: case.name)
def test_a_random_layer_goes_back_through_the_choice_it_made(case, tmp_path):
    run = Run(case)
    net, (bottom,) = build(case, run, tmp_path)
    first, second = (net.forward()["out0"] for _ in range(2))
    net.backward(out0=run.top_diffs[0])
    assert not np.array_equal(first, second)
    # Once the choice is made, the layer is linear.
    assert (bottom.diff * bottom.data).sum() == pytest.approx((run.top_diffs[0] * second).sum(), abs=1e-4)


@pytest.mark.parametrize("kind", ["RNN", "LSTM"])
def test_the_hidden_state_carries_over_between_passes(kind, tmp_path):
    whole = Run(Case(kind, "num_output: 3", [(6, 2, 4), np.vstack([CONT, CONT])]))
    x, _, *blobs = whole.arrays
    case = Case(kind, "num_output: 3", [(3, 2, 4), CONT])
    net, sources = build(case, Run(case, [x[:3], CONT, *blobs]), tmp_path)
    halves = [net.forward(in0=half, in1=CONT)["out0"] for half in np.split(x, 2)]
    assert_close(np.vstack(halves), whole.tops[0])

    # The backward pass sees the state from before the forward one.
    second = Run(case, [x[3:], CONT, *blobs])
    ((state, value),) = second.net.updates.items()
    second.net.values[state] = evaluate([value], second.net.values | {second.sources[0]: x[:3]})[0]
    net.backward(out0=second.top_diffs[0])
    for blob, want in zip(sources, second.backward(), strict=True):
        assert_close(blob.diff, want, 2e-5)
