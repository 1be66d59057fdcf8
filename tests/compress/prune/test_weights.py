from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from pycaffe_lite.cli.main import main
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune import METHODS, fine_tune, prune, weights
from pycaffe_lite.compress.prune.synflow import Flow
from pycaffe_lite.formats.prototxt import parse_net, read_net
from pycaffe_lite.formats.upgrading import additions
from pycaffe_lite.formats.weights import read_weights
from tests.nets import dense, images, inputs, layer, normal, write_images, write_project, write_solver


@pytest.fixture
def small(folder):
    """A smooth net on one batch, and its loss's gradient in float64."""
    write_images("train", [0, 1, 2, 1, 0, 2])
    text = images("train", 6, more="transform_param { scale: 0.005 }") + dense("a", "data", 5)
    text += layer("t", "TanH", "a") + dense("b", "t", 3) + layer("loss", "SoftmaxWithLoss", "b label")
    found = weights.Weights(Model(parse_net(text)), 0)
    batch, stored = found.model.build().forward(["data", "label"]), found.model.arrays()
    x, wanted = batch["data"].reshape(6, -1).astype(float), np.eye(3)[batch["label"].astype(int).ravel()]

    def gradient(values, temperature=1):
        hidden = np.tanh(x @ values["a"].T + stored["a"][1])
        odds = np.exp((hidden @ values["b"].T + stored["b"][1]) / temperature)
        diff = (odds / odds.sum(1, keepdims=True) - wanted) / 6 / temperature
        return {"a": (diff @ values["b"] * (1 - hidden**2)).T @ x, "b": diff.T @ hidden}

    return found, gradient


def run(line):
    assert not main(line.split())


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays.values()])


@pytest.mark.parametrize("method", ["snip", "grasp", "combined"])
def test_scores_follow_their_definitions_and_the_highest_stay(small, method):
    found, gradient = small
    values, w = found.values, flat(found.values)
    sensitivity, cooled = np.abs(w * flat(gradient(values))), gradient(values, 200)
    # A complex step gives the Hessian times the gradient exactly.
    product = flat(gradient({name: values[name] + 1e-20j * cooled[name] for name in values}, 200)).imag / 1e-20
    expected = {
        "snip": sensitivity,
        "grasp": w * product,
        "combined": np.abs(w) / np.abs(w).sum() + sensitivity / sensitivity.sum(),
    }[method]
    np.testing.assert_allclose(flat(getattr(weights, method)(found)), expected, atol=1e-4 * np.abs(expected).max())
    stays = flat(prune(found.model, method, 0.8).kept)
    assert set(np.flatnonzero(stays)) == set(np.argsort(-expected)[:39])


def test_grasp_differentiates_twice_through_convolution_batch_norm_and_pooling(folder):
    write_images("train", [0, 1, 2, 1])
    options = 'convolution_param { num_output: 2 kernel_size: 2 weight_filler { type: "msra" } }'
    text = images("train") + layer("a", "Convolution", "data", more=options) + layer("norm", "BatchNorm", "a", "a")
    text += layer("relu", "ReLU", "a", "a") + layer(
        "p", "Pooling", "a", more="pooling_param { kernel_size: 3 stride: 2 }"
    )
    text += dense("b", "p", 3) + layer("loss", "SoftmaxWithLoss", "b label")
    found = weights.Weights(Model(parse_net(text)), 0)
    x, w = found.model.build().forward(["data"])["data"][:, 0].astype(float), flat(found.values).astype(float)

    def loss(w):
        a = np.einsum("nyxij,kij->nkyx", sliding_window_view(x, (2, 2), (1, 2)), w[:8].reshape(2, 2, 2))
        a = (a - a.mean((0, 2, 3), keepdims=True)) / np.sqrt(a.var((0, 2, 3), keepdims=True) + 1e-5)
        p = sliding_window_view(a.clip(0), (3, 3), (2, 3))[:, :, ::2, ::2].max((4, 5)).reshape(4, 8)
        scores = (p @ w[8:].reshape(3, 8).T + found.model.weights["b"][1]) / 200
        return np.mean(np.log(np.exp(scores).sum(1)) - scores[range(4), [0, 1, 2, 1]])

    def gradient(w):
        return np.array([loss(w + step) - loss(w - step) for step in 1e-4 * np.eye(32)]) / 2e-4

    step = gradient(w) * 0.05
    expected = w * (gradient(w + step) - gradient(w - step)) / 0.1
    np.testing.assert_allclose(flat(weights.grasp(found)), expected, atol=1e-3 * np.abs(expected).max())


def test_synflow_scores_are_those_of_float64_where_float32_overflows():
    text = inputs(x=(1, 4)) + dense("a", "x", 4) + layer("norm", "BatchNorm", "a", "a") + layer("s", "Sigmoid", "a")
    text += dense("b", "s", 4) + layer("sum", "Eltwise", "s b") + dense("c", "sum", 2) + layer("prob", "Softmax", "c")
    shapes, sizes = {"a": (4, 4), "b": (4, 4), "c": (2, 4)}, {"a": 1e30, "b": 3, "c": 1e30}
    stored = {
        name: [normal(*shape, seed=ord(name)) * sizes[name], np.zeros(shape[0])] for name, shape in shapes.items()
    }
    variance = np.array([1, 4, 9, 16.0])
    model = Model(parse_net(text), {**stored, "norm": [np.zeros(4), variance * 2, np.array([2.0])]})
    masks = {name: normal(*shape) < 1 for name, shape in shapes.items()}
    a, b, c = (np.abs(stored[name][0]).astype(float) * masks[name] for name in "abc")
    gain, down = 1 / np.sqrt(variance), c.sum(0)
    first = a.sum(1) * gain
    expected = {
        "a": a * ((down + down @ b) * gain)[:, None],
        "b": b * np.outer(down, first),
        "c": c * (first + b @ first),
    }
    actual = flat(Flow(model).scores(masks))
    np.testing.assert_allclose(actual / actual.sum(), flat(expected) / flat(expected).sum(), rtol=1e-4)


def test_synflow_empties_no_layer_where_chance_does():
    sizes = [200, 200, 4, 4, 200, 10]
    text = inputs(l0=(1, 100)) + "".join(dense(f"l{at + 1}", f"l{at}", size) for at, size in enumerate(sizes))
    pruning = prune(Model(parse_net(text)), "synflow", 0.999)
    assert all(mask.any() for mask in pruning.kept.values())
    assert flat(pruning.kept).sum() == 64
    assert reduce(lambda paths, mask: mask @ paths, pruning.kept.values(), np.ones(100)).any()
    assert "No weight is left in" in str(prune(Model(parse_net(text)), "random_weights", 0.999))


def test_synflow_does_not_empty_a_weak_branch():
    text = inputs(x=(1, 8)) + dense("a", "x", 8) + dense("b", "x", 8) + layer("sum", "Eltwise", "a b")
    model = Model(parse_net(text), {"a": [normal(8, 8), np.zeros(8)], "b": [normal(8, 8) / 1e3, np.zeros(8)]})
    assert [mask.sum() for mask in prune(model, "synflow", 0.75).kept.values()] == [31, 1]


def test_an_untrained_net_with_many_batch_norms_can_be_scored():
    text = inputs(x=(1, 2)) + dense("a", "x", 2) + "".join(layer(f"n{at}", "BatchNorm", "a", "a") for at in range(18))
    original = prune(Model(parse_net(text)), "random_weights", 0.5).original
    matrix, bias = original.weights["a"]
    np.testing.assert_allclose(original.build().forward(x=np.ones((1, 2)))["a"][0], matrix.sum(1) + bias, rtol=1e-3)


def test_frozen_layers_are_left_and_shared_ones_get_one_mask():
    text = inputs(x=(1, 6)) + dense("a", "x", 6, "param { lr_mult: 0 }")
    text += dense("b", "a", 6, 'param { name: "w" }') + dense("c", "b", 6, 'param { name: "w" }')
    pruning = prune(Model(parse_net(text)), "synflow", 0.5)
    assert list(pruning.left) == ["a"]
    assert [np.count_nonzero(blobs[0]) for blobs in pruning.model.build().read_weights().values()] == [36, 18, 18]


@pytest.mark.parametrize("settings", ["weight_decay: 0.1 clip_gradients: 1", 'type: "Adam" average_decay: 0.9'])
def test_masks_hold_through_training_and_resuming(folder, capsys, settings):
    write_project(f"{settings} snapshot: 6 solver_mode: CPU")
    run("prune --model net.prototxt --method snip --ratio 0.9 --solver solver.prototxt --output p")
    assert "bytes, not time" in capsys.readouterr().out
    masks, whole = prune(Model.load("net.prototxt"), "snip", 0.9).kept, read_weights("p_iter_12.caffemodel")
    run("train --solver p_solver.prototxt --snapshot p_iter_6.solverstate")
    np.testing.assert_equal(read_weights("p_iter_12.caffemodel"), whole)
    run("train --solver solver.prototxt --snapshot p_iter_6.solverstate")  # With the net as it was before pruning.
    np.testing.assert_allclose(read_weights("out/a_iter_12.caffemodel")["hidden"][0], whole["hidden"][0], rtol=1e-3)
    run("train --solver solver.prototxt --weights p.caffemodel")
    files = "p_iter_6.caffemodel", "p.caffemodel", "out/a_iter_12.caffemodel"
    for file in files:
        np.testing.assert_equal({name: read_weights(file)[name][0] != 0 for name in masks}, masks)
    assert len({read_weights(file)["hidden"][0].sum() for file in files}) == 3
    words = "upgrade --model p.prototxt --weights p.caffemodel --output dense.prototxt"
    run(f"{words} --output_weights dense.caffemodel")
    assert "sparse" not in additions(read_net("dense.prototxt"))
    assert Path("dense.caffemodel").stat().st_size > Path("p_iter_6.caffemodel").stat().st_size


@pytest.mark.parametrize("method", METHODS)
def test_each_method_prunes_a_trained_model_from_the_command_line(folder, capsys, monkeypatch, method):
    monkeypatch.setattr("pycaffe_lite.compress.report._SECONDS", 0)
    write_project("solver_mode: CPU")
    fine_tune(Model.load("net.prototxt"), "solver.prototxt", "whole").save("whole")
    words = f"prune --model net.prototxt --weights whole.caffemodel --method {method} --ratio 0.5 --output small"
    run(f"{words} --solver solver.prototxt")
    assert "Accuracy on 10 records" in capsys.readouterr().out
    assert sum(np.count_nonzero(read_weights("small.caffemodel")[name][0]) for name in ("hidden", "scores")) == 112


def test_fine_tuning_leaves_batch_norm_the_statistics_of_the_pruned_net(folder):
    write_project()
    model = Model.load("net.prototxt")
    stale = [np.full(8, 5e4, np.float32), np.full(8, 5e4, np.float32), np.array([1000], np.float32)]
    model = replace(model, weights={**model.build().read_weights(), "norm": stale})
    tuned = fine_tune(prune(model, "l1", 0.5).model, write_solver("solver_mode: CPU"), "small").arrays()
    net = model.build(0)
    mean_image = np.mean([net.forward(["data"])["data"] for _ in range(45)], (0, 1)).ravel()
    expected = tuned["hidden"][0] @ mean_image + tuned["hidden"][1]
    np.testing.assert_allclose(tuned["norm"][0] / tuned["norm"][2], expected, atol=0.1)
