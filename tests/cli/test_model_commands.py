"""summary, draw, upgrade and extract_features."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.formats.databases import open_database
from pycaffe_lite.formats.prototxt import read_net, read_solver
from pycaffe_lite.formats.records import datum_to_array, parse_datum
from pycaffe_lite.formats.upgrading import additions
from pycaffe_lite.formats.weights import read_weights, write_weights
from pycaffe_lite.net.net import Net
from pycaffe_lite.proto import caffe_pb2

FIXTURES = Path(__file__).parents[1] / "fixtures/models"
FORK = """
layers { name: "in" type: COMPACT_DATA top: "data" top: "label" data_param { source: "absent" batch_size: 9 }
  transform_param { crop_size: 4 multiscale: true } }
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv"
  convolution_param { num_output: 3 kernel_size: 4 weight_filler { type: "msra" negative_slope: 1 } } }
layers { name: "bn" type: BN bottom: "conv" top: "bn" blobs_lr: [1, 2, 0, 0] bn_param { moving_average: %s } }
layers { name: "prelu" type: PRELU bottom: "bn" top: "bn" }
layers { name: "ip" type: INNER_PRODUCT bottom: "data" top: "ip" inner_product_param { num_output: 2 } }
layers { name: "both" type: CONCAT bottom: "bn" bottom: "ip" top: "both" }
layers { name: "score" type: INNER_PRODUCT bottom: "both" top: "score" inner_product_param { num_output: 4 } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "score" bottom: "label" }
layers { name: "top1" type: ACCURACY bottom: "score" bottom: "label" top: "top1" include { phase: TEST } }
"""
FORK_BLOBS = {
    "conv": [(3, 1, 4, 4), (1, 1, 1, 3)],
    "bn": [(1, 3, 1, 1)] * 4,
    "prelu": [(1, 1, 1, 3)],
    "ip": [(1, 1, 2, 16), (1, 1, 1, 2)],
    "score": [(1, 1, 4, 5), (1, 1, 1, 4)],
}


@pytest.fixture(autouse=True)
def fork(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("fork.prototxt").write_text(FORK % "true")
    rng = np.random.default_rng(0)
    weights = {name: [rng.uniform(0.1, 1, shape) for shape in shapes] for name, shapes in FORK_BLOBS.items()}
    write_weights("fork.caffemodel", "", [(caffe_pb2.LayerParameter(name=name), w) for name, w in weights.items()])
    return weights


def test_summary_counts_without_the_data(capsys):
    assert main(["summary", "--model=fork.prototxt", "--input_shape=10x1x4x4"]) == 0
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines() if line}
    assert rows["conv"] == ["Convolution", "10x3x1x1", "51", "480"]
    assert rows["Total"] == [str(51 + 12 + 3 + 34 + 24), "1,000"]


def test_draw_writes_dot_for_one_phase():
    assert main(["draw", "fork.prototxt", "net.dot", "--phase=train"]) == 0
    assert "SoftmaxWithLoss" in Path("net.dot").read_text() and "Accuracy" not in Path("net.dot").read_text()


@pytest.mark.parametrize("is_moving", [True, False])
def test_upgrade_gives_a_deploy_file_of_caffes_own_layers(fork, is_moving):
    Path("fork.prototxt").write_text(FORK % is_moving)
    files = ["--model=fork.prototxt", "--weights=fork.caffemodel", "--output=new", "--output_weights=new.caffemodel"]
    assert main(["upgrade", "--deploy", "--input_shape=data=5x1x4x4", *files]) == 0
    kinds = "Input Convolution BatchNorm Scale PReLU InnerProduct Flatten Concat InnerProduct Softmax"
    assert [layer.type for layer in read_net("new").layer] == kinds.split()
    assert not additions(read_net("new"))

    net, x = Net("new", "new.caffemodel", caffe_pb2.TEST), np.random.default_rng(1).normal(size=(5, 16)) / 4
    for name, blobs in read_weights("new.caffemodel").items():
        assert [blob.shape for blob in blobs] == [blob.shape for blob in net.params[name]]
    w = {name: [blob.squeeze() for blob in blobs] for name, blobs in fork.items()}
    y = x @ w["conv"][0].reshape(3, 16).T + w["conv"][1]
    mean, variance = w["bn"][2:] if is_moving else (y.mean(0), y.var(0))
    y = (y - mean) / np.sqrt(variance) * w["bn"][0] + w["bn"][1]
    both = np.hstack([np.where(y > 0, y, y * w["prelu"][0]), x @ w["ip"][0].T + w["ip"][1]])
    odds = np.exp(both @ w["score"][0].T + w["score"][1])
    got = net.forward(data=x.reshape(5, 1, 4, 4))["prob"]
    np.testing.assert_allclose(got, odds / odds.sum(1, keepdims=True), atol=1e-5)


def test_upgrade_keeps_and_names_what_caffe_lacks(capsys):
    assert main(["upgrade_net_proto_text", "fork.prototxt", "new"]) == 0
    assert "CompactData, multiscale" in capsys.readouterr().err
    scale = next(layer for layer in read_net("new").layer if layer.type == "Scale")
    assert [param.lr_mult for param in scale.param] == [1, 2]


def test_upgrade_names_a_rule_and_a_policy_that_caffe_lacks(capsys):
    Path("solver").write_text('net: "x" type: "Muon" lr_policy: "cosine"')
    assert main(["upgrade_solver_proto_text", "solver", "new"]) == 0
    assert "Muon, cosine" in capsys.readouterr().err


def test_upgrade_of_a_solver_and_of_weights_alone():
    Path("solver").write_text('net: "x" solver_type: ADADELTA update_interval: 2')
    assert main(["upgrade_solver_proto_text", "solver", "new"]) == 0
    assert Path("new").read_text().split() == ["net:", '"x"', "iter_size:", "2", "type:", '"AdaDelta"']
    assert read_solver("new") == read_solver("solver")

    old = shutil.copy(FIXTURES / "v1_iter_7.caffemodel", ".")
    assert main(["upgrade_net_proto_binary", old, "new.caffemodel"]) == 0
    stored = caffe_pb2.NetParameter.FromString(Path("new.caffemodel").read_bytes())
    assert stored.layer and not stored.layers
    np.testing.assert_equal(read_weights("new.caffemodel"), read_weights(old))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("upgrade --model=fork.prototxt --output=fork.prototxt", "also an input"),
        ("upgrade --model=fork.prototxt --weights=fork.caffemodel --output=new", "--output_weights"),
        ("summary --model=fork.prototxt --input_shape=1,1,4,4", "1x3x224x224"),
        ("summary --model=fork.prototxt --input_shape=image=1x1x4x4", "no input 'image'. Its inputs are: data"),
        ("draw fork.prototxt net.docx", "Use one of: svg"),
        ("extract_features fork.caffemodel fork.prototxt a,b db 1", "a database of its own"),
    ],
)
def test_mistakes_are_explained(words, message, capsys):
    assert main(words.split()) != 0
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("backend", ["leveldb", "lmdb"])
def test_extract_features_stores_every_sample_in_order(fork, backend, monkeypatch):
    monkeypatch.setattr("pycaffe_lite.net.features._HELD_BYTES", 200)
    Path("net").write_text(
        'layer { name: "in" type: "DummyData" top: "x" dummy_data_param { shape { dim: [2, 1, 4, 4] } '
        'data_filler { type: "uniform" } } } '
        'layer { name: "ip" type: "InnerProduct" bottom: "x" top: "ip" inner_product_param { num_output: 2 } }'
    )
    assert main(["extract_features", "fork.caffemodel", "net", "x,ip", "x_db,ip_db", "3", backend]) == 0
    stored = []
    for database in map(open_database, ["x_db", "ip_db"]):
        assert database.keys == [b"%010d" % number for number in range(6)]
        stored.append(np.array([datum_to_array(parse_datum(value)) for value in database.values(range(6))]))
        database.close()
    x, features = stored
    assert (x.shape, features.shape) == ((6, 1, 4, 4), (6, 2, 1, 1))
    weights, bias = (blob.squeeze() for blob in fork["ip"])
    np.testing.assert_allclose(features.squeeze(), x.reshape(6, 16) @ weights.T + bias, rtol=1e-5)
