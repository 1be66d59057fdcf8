"""Exports run on ONNX Runtime, against Caffe's recorded outputs and the float64 reference."""

import os

import numpy as np
import pytest

from pycaffe_lite import CaffeError
from pycaffe_lite.cli.main import main
from pycaffe_lite.export import export_onnx, idioms
from pycaffe_lite.export.tracing import trace_net
from pycaffe_lite.export.translation import Translation
from pycaffe_lite.formats.prototxt import parse_net
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.net.net import Net
from tests.layers.cases import CASES
from tests.layers.harness import Run

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

INPUT = 'layer { name: "in" type: "Input" top: "x" input_param { shape { dim: [1, 3, 8, 8] } } }'
CONV = 'layer { name: "c" type: "Convolution" bottom: "x" top: "c" convolution_param { num_output: 4 kernel_size: 3 } }'


def layer(kind, bottoms, top, options=""):
    listed = " ".join(f'bottom: "{name}"' for name in bottoms.split())
    return f'layer {{ name: "{kind}_{top}" type: "{kind}" {listed} top: "{top}" {options} }}'


def random_model(*layers):
    message, rng = parse_net("\n".join([INPUT, *layers])), np.random.default_rng(0)
    params = Net(message, 1).params
    return message, {name: [rng.uniform(0.1, 0.3, blob.shape) for blob in blobs] for name, blobs in params.items()}


def run(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    results = session.run(None, {name: np.asarray(array, np.float32) for name, array in inputs.items()})
    return dict(zip((output.name for output in model.graph.output), results, strict=True))


def is_exportable(case):
    return case.peer and case.tops and issubclass(LAYER_TYPES[case.type].variant(case.spec), GraphLayer)


@pytest.mark.parametrize("case", list(filter(is_exportable, CASES)), ids=lambda case: case.name)
def test_every_graph_layer_matches_the_reference(case):
    reference, count = Run(case), len(case.bottoms)
    net = Net(parse_net(case.net), case.phase)
    for blob, array in zip(net.params.get("it", []), reference.arrays[count:], strict=True):
        blob.data[...] = array
    model = Translation(trace_net(net, case.spec.top)).run()
    results = run(model, dict(zip(case.spec.bottom, reference.arrays, strict=False)))
    for name, want in zip(case.spec.top, reference.tops, strict=True):
        np.testing.assert_allclose(results[name], want, rtol=1e-4, atol=1e-4)


MODELS = ["arm_cifar10_m4", "cifar10_quick_v1", "lenet_v1", "mtcnn_det1", "mtcnn_det2", "resnet20_cifar10"]


@pytest.mark.parametrize("name", [*MODELS, "ultraface_slim_backbone", "wechat_qr_sr"])
def test_real_models_agree_with_caffe(name, shared, tmp_path):
    folder, output = shared / "real_files/models" / name, tmp_path / "model.onnx"
    files = [f"--model={folder}/net.prototxt", f"--weights={folder}/weights.caffemodel", f"--output={output}"]
    assert main(["export", *files]) == 0
    expected, model = np.load(folder / "expected.npz"), onnx.load(output)
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    results = run(model, {key[3:]: expected[key] for key in expected if key.startswith("in/")})
    assert {f"out/{key}" for key in results} == {key for key in expected if key.startswith("out/")}
    for key, got in results.items():
        np.testing.assert_allclose(got, expected[f"out/{key}"], rtol=0, atol=1e-4)


def test_a_common_net_is_idiomatic_and_takes_any_batch():
    message, weights = random_model(
        CONV,
        layer("BatchNorm", "c", "c"),
        layer("Scale", "c", "c", "scale_param { bias_term: true }"),
        layer("ReLU", "c", "c"),
        layer("Pooling", "c", "p", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }"),
        layer("Dropout", "p", "p"),
        layer("InnerProduct", "p", "f", "inner_product_param { num_output: 5 }"),
        layer("Softmax", "f", "prob"),
    )
    model = export_onnx(message, weights).model
    assert [node.op_type for node in model.graph.node] == ["Conv", "Relu", "AveragePool", "Flatten", "Gemm", "Softmax"]
    assert run(model, {"x": np.ones((7, 3, 8, 8))})["prob"].shape == (7, 5)


def test_a_product_with_two_readers_is_not_folded_into():
    message, weights = random_model(CONV, layer("Scale", "c", "s"), layer("Eltwise", "c s", "sum"))
    x = np.random.default_rng(1).normal(size=(1, 3, 8, 8))
    want = Net(message, weights, 1).forward(x=x)["sum"]
    np.testing.assert_allclose(run(export_onnx(message, weights).model, {"x": x})["sum"], want, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "is_dynamic"),
    [
        (("ShuffleChannel", "shuffle_channel_param { group: 2 }"), True),
        (("LRN", "lrn_param { beta: -1 }"), True),
        (("Reshape", "reshape_param { shape { dim: [1, -1] } }"), True),
        (("Reshape", "reshape_param { shape { dim: [1, 144] } }"), False),
        (("BatchNorm", "batch_norm_param { use_global_stats: false }"), False),
    ],
)
def test_the_batch_is_fixed_only_where_it_must_be(options, is_dynamic):
    kind, text = options
    assert export_onnx(*random_model(CONV, layer(kind, "c", "y", text))).has_dynamic_batch == is_dynamic


def test_host_layers_are_refused_by_name_and_can_be_cut_off():
    message, weights = random_model(CONV, layer("ArgMax", "c", "best"))
    with pytest.raises(CaffeError, match=r"'ArgMax_best' \(ArgMax\).*--blobs=c"):
        export_onnx(message, weights)
    assert [output.name for output in export_onnx(message, weights, blobs=["c"]).model.graph.output] == ["c"]


def test_missing_weights_are_refused():
    with pytest.raises(CaffeError, match="'c' got no weights"):
        export_onnx(random_model(CONV)[0], None)


def test_a_wrong_translation_is_caught_and_nothing_is_written(monkeypatch, tmp_path):
    monkeypatch.setitem(idioms.IDIOMS, "Sigmoid", idioms.IDIOMS["TanH"])
    with pytest.raises(CaffeError, match="'y' differs"):
        export_onnx(*random_model(layer("Sigmoid", "x", "y")), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
