"""The solver on a linear model, against the rules written out in NumPy."""

import math

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.formats.prototxt import parse_solver
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.solver.rates import learning_rate
from tests.nets import Gain, RemoteDevice, close, dense, inputs, layer, normal, python_layer

X, Y = normal(4, 3), normal(4, 2, seed=1)
HEAD = inputs(data=(4, 3), target=(4, 2))
LINEAR = HEAD + dense("out", "data", 2, "param { lr_mult: 2 decay_mult: 3 } param { lr_mult: 0 }")
LOSS = layer("loss", "EuclideanLoss", "out target")
LINEAR_END = dense("out", "mid", 2) + LOSS


def solver_for(settings, net=LINEAR + LOSS, kind=caffe.Solver, **options):
    solver = kind(parse_solver(f"base_lr: 0.05 random_seed: 1 {settings} net_param {{ {net} }}"), **options)
    for one in (solver.net, *solver.test_nets):
        one.blobs["data"].data[...], one.blobs["target"].data[...] = X, Y
    return solver


def step_of(kind, g, rate, h, t):
    if kind in ("SGD", "Nesterov"):
        before, h[0] = h[0].copy(), 0.9 * h[0] + rate * g
        return h[0] if kind == "SGD" else 1.9 * h[0] - 0.9 * before
    if kind == "Adam":
        h[0], h[1] = 0.9 * h[0] + 0.1 * g, 0.999 * h[1] + 0.001 * g**2
        return rate * math.sqrt(1 - 0.999**t) / (1 - 0.9**t) * h[0] / (np.sqrt(h[1]) + 0.01)
    decay = {"RMSProp": 0.99, "AdaDelta": 0.9}.get(kind)
    h[0] = decay * h[0] + (1 - decay) * g**2 if decay else h[0] + g**2
    if kind != "AdaDelta":
        return rate * g / (np.sqrt(h[0]) + 0.01)
    step = g * np.sqrt((h[1] + 0.01) / (h[0] + 0.01))
    h[1] = 0.9 * h[1] + 0.1 * step**2
    return rate * step


@pytest.mark.parametrize("kind", ["SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"])
@pytest.mark.parametrize("is_plain", [True, False])
def test_each_rule(kind, is_plain):
    settings = f"delta: 0.01 weight_decay: 0.01 momentum: {0 if kind in ('AdaGrad', 'RMSProp') else 0.9} "
    settings += "" if is_plain else 'iter_size: 2 clip_gradients: 0.5 regularization_type: "L1"'
    solver = solver_for(
        settings, kind=getattr(caffe, f"{kind}Solver"), device=CpuDevice() if is_plain else RemoteDevice()
    )
    (w, b), history, held = solver.net.read_weights()["out"], np.zeros((2, 2, 3)), solver.net.params["out"][0].data
    for t in range(1, 5):
        g = (X @ w.T + b - Y).T @ X / 4
        g = g + 0.03 * w if is_plain else g * min(1, 0.5 / np.linalg.norm(2 * g)) + 0.03 * np.sign(w)
        step = step_of(kind, g, 0.1, history, t)
        w = w - step
        solver.step(1)
        close(held, w)
    close(solver.net.params["out"][0].diff, step)
    assert np.array_equal(solver.net.params["out"][1].data, b)


def orthogonalised(matrix):
    """The five rounds, applied to the singular values themselves."""
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(5, 3, 3, 3), (40, 3, 1, 1), (1, 3, 2, 2)])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_muon_orthogonalises_filters_and_leaves_the_rest_to_adam(shape, is_sparse):
    options = f"""param {{ sparse: {str(is_sparse).lower()} }}
        convolution_param {{ num_output: {shape[0]} kernel_size: {shape[2]} weight_filler {{ type: "xavier" }} }}"""
    net = inputs(data=(1, 3, 4, 4)) + layer("out", "Convolution", "data", more=f"{options} loss_weight: 1")
    settings = 'type: "Muon" base_lr: 0.05 momentum: 0.9 delta: 0.01 weight_decay: 0.1'
    solver = caffe.Solver(parse_solver(f"{settings} net_param {{ {net} }}"))
    blobs, kept = solver.net.params["out"], normal(*shape) > (0 if is_sparse else -9)
    blobs[0].data[...] *= kept
    expected = [blob.data.astype(float) for blob in blobs]
    histories = [np.zeros((2, *blob.shape)) for blob in blobs]
    for t in range(1, 4):
        for blob, w, h, mask in zip(blobs, expected, histories, (kept, 1), strict=True):
            blob.diff[...] = g = normal(*w.shape, seed=t)
            if w.ndim > 1 and len(w) > 1:
                h[0] = 0.9 * h[0] + 0.1 * g * mask
                rows = (0.9 * h[0] + 0.1 * g * mask).reshape(len(w), -1)
                step = 0.05 * 0.2 * math.sqrt(max(rows.shape)) * orthogonalised(rows).reshape(w.shape) * mask
            else:
                step = step_of("Adam", g * mask, 0.05, h, t)
            w -= step + 0.05 * 0.1 * w
        solver.apply_update()
    for blob, w in zip(blobs, expected, strict=True):
        close(blob.data, w)


def test_muon_on_a_gradient_of_low_rank_and_on_none():
    """The Gram matrix's rounding errors grow with each round, and must not take over."""
    solver = solver_for('type: "Muon"', HEAD + dense("wide", "data", 300) + dense("mid", "wide", 200) + LINEAR_END)
    before, gradient = solver.net.read_weights(), normal(200, 2) @ normal(2, 300, seed=1)
    solver.net.params["mid"][0].diff[...] = gradient
    solver.apply_update()
    step = solver.net.params["mid"][0].diff / (0.05 * 0.2 * math.sqrt(300))
    assert np.linalg.norm(step - orthogonalised(gradient.astype(float)), 2) < 0.01
    assert np.array_equal(solver.net.params["wide"][0].data, before["wide"][0])


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ("", [1, 1, 1]),
        ('lr_policy: "step" gamma: 0.5 stepsize: 2', [1, 1, 0.5]),
        ('lr_policy: "multistep" gamma: 0.5 stepvalue: [1, 3]', [1, 0.5, 0.5, 0.25]),
        ('lr_policy: "exp" gamma: 0.5', [1, 0.5, 0.25]),
        ('lr_policy: "inv" gamma: 1 power: 2', [1, 1 / 4, 1 / 9]),
        ('lr_policy: "poly" power: 2 max_iter: 2', [1, 0.25, 0, 0]),
        ('lr_policy: "sigmoid" gamma: -1 stepsize: 1', [1 / (1 + 1 / math.e), 0.5, 1 / (1 + math.e)]),
        ('lr_policy: "cosine" max_iter: 4 warmup_iter: 2 min_lr: 0.5', [0.5, 1, 1, 0.75, 0.5, 0.5]),
    ],
)
def test_each_policy(settings, rates):
    options = parse_solver(f"base_lr: 1 {settings}")
    close([learning_rate(options, iteration) for iteration in range(len(rates))], rates)


def test_blobs_after_a_step_are_those_of_its_pass_and_not_of_the_new_weights():
    solver = solver_for("test_iter: 1")
    solver.step(2)
    w, b = solver.net.read_weights()["out"]
    solver.test_nets[0].forward()
    solver.step(1)
    close(solver.net.blobs["out"].diff, (X @ w.T + b - Y) / 4)
    close(solver.net.blobs["out"].data, X @ w.T + b)
    solver.step(2)
    close(solver.test_nets[0].blobs["out"].data, X @ w.T + b)


def test_a_step_waits_for_the_device_once():
    solver = solver_for("", device=(device := RemoteDevice()))
    solver.step(1)
    before = device.downloads
    solver.step(3)
    assert device.downloads == before + 3


def test_a_loop_written_by_hand_equals_steps():
    net = HEAD + dense("a", "data", 2) + python_layer("out", Gain, "a") + LOSS
    stepped, by_hand, events = solver_for("momentum: 0.9", net), solver_for("momentum: 0.9", net), []
    stepped.add_callback(lambda: events.append("start"), lambda: events.append("ready"))
    stepped.step(3)
    for _ in range(3):
        by_hand.net.clear_param_diffs()
        by_hand.net.forward()
        by_hand.net.backward()
        by_hand.apply_update()
    assert (events, by_hand.iter) == (["start", "ready"] * 3, 3)
    assert stepped.net.params["out"][0].data != 2
    for name in ("a", "out"):
        close(by_hand.net.params[name][0].data, stepped.net.params[name][0].data)


@pytest.mark.parametrize("device", [CpuDevice, RemoteDevice])
def test_gradients_can_be_changed_all_at_once_before_the_update(device):
    def halve():
        with solver.net.engine.parameters.diffs.editing() as diffs:
            diffs /= 2

    solver, slower = solver_for("", device=device()), solver_for("")
    solver.add_callback(lambda: None, halve)
    slower.param.base_lr /= 2
    for one in (solver, slower):
        one.step(2)
    close(solver.net.params["out"][0].data, slower.net.params["out"][0].data)


def test_a_constraint_holds_after_each_update():
    solver, mask = solver_for(""), np.eye(2, 3)
    solver.constrain(solver.net.params["out"][0], lambda weights: weights * fn.table(mask))
    solver.step(2)
    assert np.array_equal(solver.net.params["out"][0].data != 0, mask)


def test_tests_use_the_average_of_the_weights():
    solver = solver_for("average_decay: 0.2 test_iter: 1")
    average, b = solver.net.read_weights()["out"]
    for decay in (1 / 10, 2 / 11, 0.2, 0.2):
        solver.step(1)
        average = decay * average + (1 - decay) * solver.net.params["out"][0].data
    close(solver.read_weights()["out"][0], average)
    close(solver.test().loss, ((X @ average.T + b - Y) ** 2).sum() / 8)


def test_a_training_net_that_shares_another_trains_the_other():
    solver, other, alone = solver_for(""), solver_for("").net, solver_for("")
    solver.net.share_with(other)
    for one in (solver, alone):
        one.step(2)
    close(other.params["out"][0].data, alone.net.params["out"][0].data)


def test_a_recurrent_net_resumes_with_what_it_remembered(folder):
    def recurrent():
        net = HEAD + layer(
            "cont", "DummyData", more="dummy_data_param { shape { dim: [4, 3] } data_filler { value: 1 } }"
        )
        net += layer("x", "Reshape", "data", more="reshape_param { shape { dim: [4, 3, 1] } }")
        net += layer("h", "RNN", "x cont", more='recurrent_param { num_output: 2 weight_filler { type: "xavier" } }')
        return solver_for("snapshot: 2", net + dense("out", "h", 2) + LOSS)

    unbroken, resumed = recurrent(), recurrent()
    unbroken.step(3)
    resumed.restore("solver_iter_2.solverstate")
    resumed.step(1)
    assert np.array_equal(resumed.net.params["out"][0].data, unbroken.net.params["out"][0].data)
