"""The command as a user runs it, on a small net that has learnt to tell where a bright patch is."""

import csv
import re

import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.report import accuracy
from pycaffe_lite.formats.databases import Labelling, new_database, write_records
from pycaffe_lite.formats.records import datum_value, record_key

DATA = """layer {{ name: "data" type: "Data" top: "data" top: "label" include {{ phase: {0} }}
  data_param {{ source: "{0}_db" batch_size: 32 }} transform_param {{ scale: 0.01 }} }}
"""
LAYERS = """
layer { name: "=conv" type: "Convolution" bottom: "data" top: "conv"
  convolution_param { num_output: 8 kernel_size: 3 weight_filler { type: "msra" } } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv" }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "scores" type: "InnerProduct" bottom: "conv" top: "scores" inner_product_param { num_output: 4 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""
SOLVER = 'net: "net.prototxt" base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" max_iter: 60 snapshot_prefix: "float" '


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("trained"), np.random.default_rng(0)
    for phase in ("TRAIN", "TEST"):
        records = []
        for number in range(128):
            image, label = rng.integers(0, 150, (8, 8, 1), np.uint8), number % 4
            image[label // 2 * 4 :, label % 2 * 4 :][:4, :4] += 60
            records.append((record_key(number, "image"), datum_value(label, image)))
        with new_database(folder / f"{phase}_db", Labelling()) as path:
            write_records(path, "lmdb", records)
    (folder / "net.prototxt").write_text(DATA.format("TRAIN") + DATA.format("TEST") + LAYERS)
    (folder / "solver.prototxt").write_text(SOLVER + "random_seed: 1 solver_mode: CPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["train", "--solver=solver.prototxt"]) == 0
    return folder


@pytest.fixture
def quantize(trained, folder, monkeypatch):
    monkeypatch.setattr("pycaffe_lite.compress.report._SECONDS", 0)
    given = [f"--model={trained / 'net.prototxt'}", f"--weights={trained / 'float_iter_60.caffemodel'}"]
    return lambda *flags: main(["quantize", *given, "--records=64", "--search_records=128", "--output=q", *flags])


def test_it_writes_a_model_that_other_commands_load(quantize, folder, capsys):
    assert quantize() == 0
    assert "Stayed float: loss (SoftmaxWithLoss)." in capsys.readouterr().out
    model = Model.load("q.prototxt", "q.caffemodel")
    assert accuracy(model)[0] > 0.95
    with (folder / "q_factors.csv").open(newline="") as file:
        header, first, *rest = csv.reader(file)
    assert (first[0], len(rest)) == ("'=conv", 11)
    assert list(map(int, first[header.index("wq") :])) == model.weights["=conv"][0][0].ravel().tolist()
    for command in (["test", "--iterations=1"], ["time", "--iterations=1"], ["predict", "--outfile=p.csv"]):
        assert main([*command, "--model=q.prototxt", "--weights=q.caffemodel"]) == 0


def test_training_wins_back_what_two_bits_lose(quantize, trained, folder):
    before = {path: path.read_bytes() for path in trained.glob("*.*")}
    losses = []
    for flags in ([], [f"--solver={trained / 'solver.prototxt'}"]):
        assert quantize("--weight_bits=2", *flags) == 0
        losses.append(Model.load("q.prototxt", "q.caffemodel").build().forward()["loss"])
    assert losses[1] < losses[0]
    assert (folder / "q_training_iter_60.caffemodel").exists()
    assert before == {path: path.read_bytes() for path in trained.glob("*.*")}


def test_a_search_keeps_to_its_limits_and_resumes(quantize, folder, capsys):
    pytest.importorskip("optuna")
    limits = ["--layer_bits=InnerProduct=4/8", "--search_widths=2,4,8"]
    assert quantize("--search=3", *limits) == 0
    capsys.readouterr()
    assert quantize("--search=12", *limits) == 0
    out, err = capsys.readouterr()
    assert re.findall(r"Trial (\d+) of", err) == [str(number) for number in range(4, 13)]
    assert re.search(r"best of 12 trials.*fewer", out) and (folder / "q_search.png").exists()
    model = Model.load("q.prototxt", "q.caffemodel")
    assert model.net.layer[-2].integer_param.weight_bits <= 4 and accuracy(model)[0] > 0.9
    assert quantize("--search=12") == 1
    assert "another model, data or settings" in capsys.readouterr().err


def test_a_search_never_scores_on_the_test_data(quantize, trained, folder, capsys):
    text = (trained / "net.prototxt").read_text()
    (folder / "one.prototxt").write_text(re.sub(r"\w+_db", (trained / "TEST_db").as_posix(), text))
    assert quantize("--model=one.prototxt", "--search=2") == 1
    assert "must not score on the TEST data" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--bits=1", "--bias_bits=8", "--layer_bits=scores", "--solver=absent.prototxt"])
def test_mistakes_write_nothing(quantize, folder, flag):
    assert quantize(flag) != 0
    assert not list(folder.iterdir())
