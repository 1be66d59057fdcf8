"""A net with every kind of layer that can become an integer one."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise import Bits, Conversion, Widths, quantise, take_samples
from pycaffe_lite.compress.quantise.factors import layer_errors, write_factors
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export import export_onnx
from pycaffe_lite.export.idioms import IDIOMS
from pycaffe_lite.export.tracing import trace_net
from pycaffe_lite.graph import integers, ops
from tests.nets import RemoteDevice
from tests.reference import evaluate


@pytest.fixture(scope="module")
def integer(model, images):
    return quantise(model, data=images)


def scores(model, images, **options):
    return model.build(**options).forward(data=images[:4])["scores"]


def traced(model):
    """The graph that runs, without the operators that the export puts in for some layers."""
    with patch.dict(IDIOMS, clear=True):
        return trace_net(model.build(), ["scores"])


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize(("bits", "most"), [(Bits(), 0.03), (Bits(16, 16), 2e-4), (Bits(4, 6, 16), 0.25)], ids=str)
def test_it_is_near_the_float_net_and_is_the_reference_exactly(model, images, bits, most):
    integer = quantise(model, Widths(bits), images)
    got = scores(integer, images)
    assert 0 < distance(got, scores(model, images)) < most
    graph = traced(integer)
    (want,) = evaluate([graph.outputs["scores"]], graph.constants | {graph.inputs["data"]: images[:4]})
    np.testing.assert_array_equal(got, want)


def test_nothing_between_input_and_output_is_a_float(integer):
    tensors = traced(integer).tensors
    kinds = [type(tensor.op) for tensor in tensors if isinstance(tensor.op, ops.Primitive)]
    assert kinds[0] is integers.Quantise and kinds[-1] is integers.Dequantise
    assert all(issubclass(kind, integers.Integral) and kind is not integers.Quantise for kind in kinds[1:-1])


def test_looking_saving_and_other_devices_change_nothing(integer, images, tmp_path):
    want, net = scores(integer, images), integer.build()
    np.testing.assert_array_equal(net.forward(list(net.blobs), data=images[:4])["scores"], want)
    np.testing.assert_array_equal(net.forward(start="largest")["scores"], want)
    np.testing.assert_array_equal(scores(Model.load(*integer.save(tmp_path / "q")), images), want)
    np.testing.assert_array_equal(scores(integer, images, device=RemoteDevice()), want)


def test_edited_weights_take_effect(integer, images):
    net = integer.build()
    before = net.forward(data=images[:4])["scores"]
    for blob in net.params["scores"][:2]:
        blob.data[...] = 0
    assert before.any() and not net.forward(data=images[:4])["scores"].any()


def test_widths_by_layer_and_by_type(model, images):
    layers = {"Convolution": Bits(4, 6), "stem": Bits(8, 12), "side": None}
    conversion = Conversion(model, Widths(Bits(), layers), take_samples(model, 32, images).batches)
    integer = conversion.integer_model(conversion.choice)
    rows = {row.layer: row for row in layer_errors(conversion, integer, [{"data": images[:4]}])}
    found = {name: (rows[name].weight_bits, rows[name].input_bits) for name in ("stem", "grouped", "scores")}
    assert found == {"stem": (8, 12), "grouped": (4, 6), "scores": (8, 8)}
    assert [node.name for node in conversion.structure.floats][:2] == ["side", "side_PReLU"]
    assert rows["scores"].relative_error == pytest.approx(
        distance(scores(integer, images), scores(model, images)), 1e-4
    )


@pytest.mark.parametrize("bias_bits", [16, 31])
def test_the_exported_factors_alone_give_the_integers(model, images, tmp_path, bias_bits):
    integer = quantise(model, Widths(Bits(8, 12, bias_bits)), images)
    with np.load(write_factors(integer, [], tmp_path / "q")[0]) as archive:
        f = {name.removeprefix("stem/"): archive[name] for name in archive}

    x = images[:4] / np.float32(f["in_scale"])
    q = np.clip(np.trunc(x + np.copysign(0.5, x, dtype=float)) + f["in_zeropoint"], -2048, 2047).astype(np.int64)
    padded = np.pad(q, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=f["in_zeropoint"])
    sums = np.einsum("nchwij,kcij->nhwk", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), f["wq"])
    sums += f["bq"] * np.rint(f["b_scale"] / (f["in_scale"] * f["w_scale"])).astype(np.int64) - f["subq"]
    fraction, exponent = np.frexp(f["in_scale"] * f["w_scale"] / f["out_scale"])
    high = (sums * np.floor(fraction * 2**31 + 0.5).astype(np.int64) + 2**30) >> 31
    steps = np.sign(high) * ((abs(high) + (1 << (-exponent - 1))) >> -exponent)
    want = np.clip(steps + f["out_zeropoint"], f["out_min"], f["out_max"]).transpose(0, 3, 1, 2)

    got = integer.build().forward(["stem"], data=images[:4])["stem"]
    np.testing.assert_array_equal(np.rint(got / f["out_scale"]) + f["out_zeropoint"], want)
    assert (abs(f["bq"]).max() < 2**15) == (bias_bits == 16) and len(np.unique(want)) > 100


def test_training_imitates_the_integers_with_normalisation_unfolded(model, images):
    conversion = Conversion(model, Widths(Bits(3, 10)), take_samples(model, 32, images).batches)
    imitation = conversion.training_model(conversion.choice)
    want = scores(conversion.integer_model(conversion.choice, imitation), images)
    assert distance(scores(imitation, images), want) < 0.01 < 0.1 < distance(scores(model, images), want)


@pytest.mark.parametrize("bits", [Bits(), Bits(4, 7), Bits(16, 16)], ids=str)
def test_onnx_has_quantise_nodes_and_agrees(model, images, bits):
    pytest.importorskip("onnx")
    integer = quantise(model, Widths(bits), images)
    step = integer.net.layer[-1].integer_param.output.scale
    exported = export_onnx(integer.net, integer.arrays(), tolerance=max(2 * step, 1e-4))
    kinds = {node.op_type for node in exported.model.graph.node}
    assert "DequantizeLinear" in kinds and ("QuantizeLinear" in kinds) == (bits.activations <= 8)
    assert exported.has_dynamic_batch


@pytest.mark.parametrize(
    ("layers", "data", "message"),
    [
        ({"stam": Bits()}, "images", "no layer or type 'stam'. Did you mean"),
        ({"stem_ReLU": Bits()}, "images", "no widths of its own"),
        ({"stem": Bits(17)}, "images", "from 2 to 16"),
        ({}, None, "no data of its own"),
        ({}, "absent.npy", "Cannot read absent.npy"),
        ({}, {"pixels": np.ones((4, 3, 12, 12))}, r"the inputs of The net are \['data'\]"),
        ({}, np.full((4, 3, 12, 12), np.nan), "'data' is not finite"),
        ({}, np.ones((0, 3, 12, 12)), "must be arrays of numbers"),
        ({}, np.ones((4, 3, 12, 12)) * np.arange(4).reshape(4, 1, 1, 1), "is blank"),
        ({}, np.ones((4, 3, 12, 12)) * np.arange(12), "is blank"),
    ],
)
def test_mistakes(model, images, layers, data, message):
    with pytest.raises(CaffeError, match=message):
        quantise(model, Widths(Bits(), layers), images if isinstance(data, str) and data == "images" else data)


def test_an_all_zero_filter_gets_a_finite_scale(model, images):
    weights = {name: [array.copy() for array in arrays] for name, arrays in model.weights.items()}
    weights["side"][0][0] = weights["grouped"][0][...] = 0
    dead = replace(model, weights=weights)
    assert distance(scores(quantise(dead, data=images), images), scores(dead, images)) < 0.03


def test_an_integer_model_is_not_quantised_again(integer, images):
    with pytest.raises(CaffeError, match="no float Convolution"):
        quantise(integer, data=images)


@pytest.mark.parametrize(("field", "value"), [("bits", 1), ("scale", 0), ("scale", np.nan), ("zero_point", 128)])
def test_a_damaged_grid_is_refused(integer, field, value):
    net = integer.edited()
    setattr(net.layer[1].integer_param.output, field, value)
    with pytest.raises(CaffeError, match=f"layer 'stem'.*{field} is"):
        Model(net).build()
