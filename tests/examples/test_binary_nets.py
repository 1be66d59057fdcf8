import io
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.formats.prototxt import read_net, read_solver
from pycaffe_lite.net.summary import summarise
from pycaffe_lite.proto import caffe_pb2

EXAMPLES = Path(__file__).parents[2] / "examples"
prepare, generate = (runpy.run_path(str(EXAMPLES / "cifar10" / name))["main"] for name in ("prepare.py", "generate.py"))
ROWS = np.random.default_rng(0).integers(10, size=(6, 2, 3073), dtype=np.uint8)


def archive(path, names=(*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")):
    with tarfile.open(path, "w:gz") as tar:
        for name, rows in zip(names, ROWS, strict=False):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = rows.size
            tar.addfile(member, io.BytesIO(rows.tobytes()))
    return str(path)


@pytest.fixture
def write_net(tmp_path):
    prepare([archive(tmp_path / "cifar.tar.gz"), "--output", str(tmp_path / "data")])

    def write(*flags):
        generate([*flags, "--output", str(tmp_path / "net.prototxt")])
        return tmp_path / "net.prototxt"

    return write


def test_the_images_reach_the_net_as_bgr(write_net):
    batch = caffe.Net(write_net("--width=2"), caffe.TEST).forward(["data", "label"], end="data")
    assert np.array_equal(batch["label"][:2], ROWS[5, :, 0])
    pixels = batch["data"][:2] * 64 + np.reshape([114, 123, 125], (3, 1, 1))
    assert np.array_equal(pixels, ROWS[5, :, 1:].reshape(2, 3, 32, 32)[:, ::-1])


def test_a_wrong_or_cut_archive_is_refused(tmp_path):
    with pytest.raises(SystemExit, match="binary version"):
        prepare([archive(tmp_path / "python.tar.gz", ["data_batch_1"]), "--output", str(tmp_path / "data")])
    cut = Path(archive(tmp_path / "cut.tar.gz"))
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(SystemExit, match="download it again"):
        prepare([str(cut), "--output", str(tmp_path / "data")])
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("style", [1, 2])
@pytest.mark.parametrize(("model", "convolutions"), [("resnet18", 16), ("mr20", 16), ("mr32", 28)])
def test_only_the_first_and_last_layers_stay_float(write_net, model, convolutions, style):
    layers = summarise(caffe.Net(write_net(f"--model={model}", f"--style={style}"), caffe.TEST))
    kinds = [layer.type for layer in layers if layer.multiply_adds]
    assert kinds == ["Convolution", *["BinaryConv"] * (convolutions + 3 * (style == 1)), "InnerProduct"]
    assert next(layer for layer in layers if layer.name == "head_bn").tops == {"head_bn": (100, 512, 4, 4)}


@pytest.mark.parametrize(
    ("solver", "flags"),
    [
        ("original", ["--style=1"]),
        ("float", ["--precision=float", "--pad=2", "--label_smoothing=0.1"]),
        ("short", ["--precision=xnor"]),
    ],
)
def test_a_step_changes_every_filter(write_net, solver, flags):
    options = read_solver(EXAMPLES / "cifar10" / f"solver_{solver}.prototxt")
    options.net, options.weight_decay = str(write_net("--width=2", "--batch_size=4", *flags)), 0
    options.ClearField("snapshot")
    solver = caffe.Solver(options)
    before = solver.net.read_weights()
    solver.step(1)
    assert all(not np.array_equal(blobs[0], before[name][0]) for name, blobs in solver.net.read_weights().items())


@pytest.mark.parametrize("kind", ["abc", "xnor"])
def test_the_binary_lenets_learn(kind):
    options = read_solver(EXAMPLES / "mnist" / f"solver_{kind}.prototxt")
    net = read_net(EXAMPLES / "mnist" / options.net)
    del net.layer[:2]
    shapes = {"shape": [{"dim": [8, 1, 28, 28]}, {"dim": [8]}]}
    net.layer.insert(0, caffe_pb2.LayerParameter(name="in", type="Input", top=["data", "label"], input_param=shapes))
    options.ClearField("net")
    options.train_net_param.CopyFrom(net)
    solver = caffe.Solver(options)
    solver.net.blobs["data"].data[...] = np.random.default_rng(0).random((8, 1, 28, 28))
    solver.net.blobs["label"].data[...] = range(8)
    solver.step(30)
    assert solver.loss < 0.2
