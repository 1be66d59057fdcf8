"""The binary layers against their definitions, written out in NumPy."""

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.formats.prototxt import parse_net, parse_solver
from tests.layers.cases import Case
from tests.layers.harness import Run, assert_close

CONVOLUTION = "convolution_param { num_output: 6 kernel_size: 3 pad: 1 stride: 2 }"
LAYERS = {
    "Conv": ("Convolution", CONVOLUTION, (2, 10, 5, 6)),
    "InnerProduct": ("InnerProduct", "inner_product_param { num_output: 6 }", (3, 4, 3, 3)),
}


def sign(x):
    return np.where(x >= 0, 1.0, -1.0)


def by_filter(values, w):
    return np.reshape(values, (-1,) + (1,) * (w.ndim - 1))


def plain(kind, case, x, w, bias):
    """The float layer's top, and its gradients given the case's own top diff."""
    name, options, shape = LAYERS[kind]
    run = Run(Case(name, options, [shape]), [x, w, bias])
    run.top_diffs = case.top_diffs([run.tops[0].shape])
    return run.tops[0], run.backward()


def check(case, arrays, top, gradients):
    """In float64 on the graph, and in float32 on the device."""
    run = Run(case, arrays)
    net = caffe.Net(parse_net(case.net), caffe.TRAIN, weights={"it": arrays[1:]})
    assert_close(run.tops[0], top)
    assert_close(net.forward(in0=arrays[0])["out0"], top)
    net.backward(out0=run.top_diffs[0])
    for exact, blob, want in zip(run.backward(), [net.blobs["in0"], *net.params["it"]], gradients, strict=True):
        assert np.any(want)
        assert_close(exact, want)
        assert_close(blob.diff, want, 2e-5)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("scale", ["NONE", "MEAN_ABS", "FAN_IN"])
@pytest.mark.parametrize("binarize", [False, True])
def test_binary_layers_pass_gradients_straight_through(kind, scale, binarize):
    _, options, shape = LAYERS[kind]
    case = Case(
        f"Binary{kind}", f"{options} binary_conv_param {{ weight_scale: {scale} binarize_input: {binarize} }}", [shape]
    )
    x, w, bias = arrays = Run(case).arrays
    x.flat[:4], w.flat[:4] = [0, -0.0, 1, -1], [0, -0.0, 1, -1]
    n = w[0].size
    alpha = {"NONE": 1, "FAN_IN": np.sqrt(2 / n), "MEAN_ABS": by_filter(abs(w).reshape(6, -1).mean(1), w)}[scale]
    top, (dx, dw, db) = plain(kind, case, sign(x) if binarize else x, alpha * sign(w), bias)
    slope = alpha * (abs(w) <= 1) + (scale == "MEAN_ABS") / n
    check(case, arrays, top, [dx * (abs(x) <= 1) if binarize else dx, dw * slope, db])


def least_squares(w, count):
    """The fitted weights, and the sum of the alphas."""
    spread = np.linspace(-1, 1, count) if count > 1 else [0]
    bases = np.stack([sign(w - w.mean() + u * w.std()).ravel() for u in spread], 1)
    alphas = np.linalg.pinv(bases) @ w.ravel()
    return (bases @ alphas).reshape(w.shape), alphas.sum()


@pytest.mark.parametrize(
    ("kind", "weights", "activations", "channel_wise"),
    [
        ("Conv", 5, 5, False),
        ("Conv", 3, 0, True),
        ("Conv", 1, 1, True),
        ("InnerProduct", 2, 3, False),
        ("InnerProduct", 16, 1, True),
    ],
)
def test_abc_weights_shifts_and_betas_get_their_gradients(kind, weights, activations, channel_wise):
    _, options, shape = LAYERS[kind]
    own = f"weight_bases: {weights} activation_bases: {activations} channel_wise: {channel_wise}"
    case = Case(f"ABC{kind}", f"{options} abc_conv_param {{ {own} }}", [shape])
    x, w, bias, *learnt = arrays = Run(case).arrays
    w += 0.3
    fits = [least_squares(part.astype(float), weights) for part in (w if channel_wise else [w])]
    fitted, slope = np.reshape([fit for fit, _ in fits], w.shape), by_filter([total for _, total in fits], w)
    if not activations:
        top, (dx, dw, db) = plain(kind, case, x, fitted, bias)
        return check(case, arrays, top, [dx, dw * slope, db])
    shifts, betas = learnt
    shifted = x[..., None] + shifts
    bases, passes = np.where(np.clip(shifted, 0, 1) >= 0.5, 1, -1), (shifted >= 0) & (shifted <= 1)
    top, (dx, dw, db) = plain(kind, case, bases @ betas, fitted, bias)
    through, along = (np.tensordot(dx, each, x.ndim) for each in (passes, bases))
    check(case, arrays, top, [dx * (passes @ betas), dw * slope, db, betas * through, along])


def test_a_few_bases_on_many_channels_are_convolved_as_bits_with_the_same_result():
    case = Case("ABCConv", f"{CONVOLUTION} abc_conv_param {{ weight_bases: 1 activation_bases: 2 }}", [(1, 128, 3, 3)])
    x, w, bias, shifts, betas = Run(case).arrays
    want = Run(
        Case("Convolution", CONVOLUTION, [x.shape]),
        [sign(x[..., None] + shifts - 0.5) @ betas, least_squares(w, 1)[0], bias],
    )
    net = caffe.Net(parse_net(case.net), caffe.TEST, weights={"it": [w, bias, shifts, betas]})
    assert_close(net.forward(in0=x)["out0"], want.tops[0])


@pytest.mark.parametrize("value", [0, 0.25])
def test_equal_weights_are_fitted_exactly(value):
    case = Case(
        "ABCInnerProduct", "inner_product_param { num_output: 2 } abc_conv_param { activation_bases: 0 }", [(1, 8)]
    )
    (top,) = Run(case, [np.ones((1, 8)), np.full((2, 8), value), np.zeros(2)]).tops
    assert top.tolist() == [[8 * value] * 2]


def test_a_float_layers_weights_load_and_the_shifts_start_apart():
    w, bias = Run(Case("Convolution", CONVOLUTION, [(1, 2, 4, 4)])).arrays[1:]
    net = caffe.Net(parse_net(Case("ABCConv", CONVOLUTION, [(1, 2, 4, 4)]).net), caffe.TEST, weights={"it": [w, bias]})
    latent, _, shifts, betas = net.read_weights()["it"]
    assert np.array_equal(latent, w)
    assert len(set(shifts)) == 5
    assert betas.all()
    with pytest.raises(caffe.CaffeError, match="Layer 'it' has blobs"):
        net.copy_from({"it": [w]})


def test_the_solver_clips_latent_weights_and_no_others():
    solver = parse_solver("""base_lr: 100 net_param {
        layers { type: DUMMY_DATA top: "x" top: "y" name: "in" dummy_data_param {
            shape { dim: 4 dim: 8 } shape { dim: 4 dim: 3 } data_filler { type: "gaussian" } } }
        layers { type: BINARY_INNER_PRODUCT name: "it" bottom: "x" top: "it"
            inner_product_param { num_output: 3 weight_filler { type: "xavier" } } }
        layers { type: EUCLIDEAN_LOSS name: "loss" bottom: "it" bottom: "y" } }""")
    solver = caffe.Solver(solver)
    solver.step(1)
    latent, bias = solver.net.read_weights()["it"]
    assert (latent.min(), latent.max()) == (-1, 1)
    assert abs(bias).max() > 1


@pytest.mark.parametrize("options", ["weight_bases: 0", "activation_bases: 4000000000"])
def test_impossible_numbers_of_bases_are_refused(options):
    case = Case("ABCConv", f"{CONVOLUTION} abc_conv_param {{ {options} }}", [(1, 2, 4, 4)])
    with pytest.raises(caffe.CaffeError, match=r"'it'.*bases is \d+; set it from . to 16"):
        caffe.Net(parse_net(case.net), caffe.TEST)
