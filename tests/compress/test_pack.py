import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.main import main
from pycaffe_lite.compress.binary import pack
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.report import file_size
from pycaffe_lite.formats.prototxt import parse_net

FILLERS = 'weight_filler { type: "gaussian" std: 0.3 } bias_filler { type: "gaussian" }'


def untrained(kind, options, channels=16, transpose=False):
    model = Model(
        parse_net(f"""input: "x" input_shape {{ dim: 2 dim: {channels} dim: 3 dim: 3 }}
        layer {{ name: "a" type: "{kind}Conv" bottom: "x" top: "a" {options}
            convolution_param {{ num_output: {channels} kernel_size: 3 pad: 1 {FILLERS} }} }}
        layer {{ name: "b" type: "{kind}InnerProduct" bottom: "a" top: "b" {options}
            inner_product_param {{ num_output: 5 transpose: {transpose} {FILLERS} }} }}""")
    )
    return Model(model.net, model.build().read_weights())


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Binary", ""),
        ("Binary", "binary_conv_param { weight_scale: FAN_IN }"),
        ("Binary", "binary_conv_param { weight_scale: MEAN_ABS binarize_input: true }"),
        ("ABC", ""),
        ("ABC", "abc_conv_param { weight_bases: 1 activation_bases: 1 channel_wise: true }"),
    ],
)
def test_a_packed_model_gives_the_same_outputs_and_can_be_packed_again(kind, options, transpose, tmp_path):
    model = untrained(kind, options, transpose=transpose)
    x = np.random.default_rng(0).standard_normal((2, 16, 3, 3))
    want = model.build().forward(x=x)["b"]
    once = Model.load(*pack(model).save(tmp_path / "once"))
    for net in once.build(), caffe.Net(*pack(once).save(tmp_path / "twice"), caffe.TEST):
        np.testing.assert_allclose(net.forward(x=x)["b"], want, 0, 1e-6 * abs(want).max())
    assert file_size(pack(model)) < file_size(model) / 6


def test_one_base_takes_one_bit():
    model = untrained("Binary", "", channels=128)
    latent = sum(blobs[0].size for blobs in model.weights.values())
    assert file_size(model) - file_size(pack(model)) == pytest.approx(4 * latent * 31 / 32, abs=64)


def test_the_command_reports_and_keeps_its_inputs(tmp_path, capsys):
    net, weights = untrained("Binary", "").save(tmp_path / "model")
    before, flags = weights.read_bytes(), ["pack", f"--model={net}", f"--weights={weights}", "--output"]
    assert main([*flags, str(tmp_path / "model")]) == 1
    assert "would overwrite the input" in capsys.readouterr().err
    assert main([*flags, str(tmp_path / "new" / "packed")]) == 0
    report = capsys.readouterr().out
    assert f"{len(before):,}" in report
    assert f"{(tmp_path / 'new' / 'packed.caffemodel').stat().st_size:,}" in report
    assert f"{9 * 16 * 16 * 9 + 144 * 5:,}" in report
    assert weights.read_bytes() == before


def test_what_cannot_be_packed_is_refused():
    model = untrained("Binary", "")
    with pytest.raises(caffe.CaffeError, match="'b' got no weights"):
        pack(Model(model.net, {"a": model.weights["a"]}))
    twin = model.net.layer.add()
    twin.CopyFrom(model.net.layer[1])
    twin.name = twin.top[0] = "twin"
    twin.type, twin.param.add().name, model.net.layer[1].param.add().name = "Convolution", "w", "w"
    weights = {**model.weights, "twin": model.weights["a"]}
    with pytest.raises(caffe.CaffeError, match="'twin' shares the weights 'w'"):
        pack(Model(model.net, weights))
    model.net.layer[1].type, model.net.layer[2].type = "Convolution", "InnerProduct"
    with pytest.raises(caffe.CaffeError, match="no binary layer"):
        pack(Model(model.net, weights))
