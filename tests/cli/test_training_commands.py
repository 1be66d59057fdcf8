import io
import itertools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.main import main
from pycaffe_lite.devices import selection
from pycaffe_lite.formats.weights import read_weights
from tests.nets import dense, images, inputs, make, write_project, write_solver


@pytest.fixture
def run(folder, capsys):
    write_project("random_seed: 1 display: 20 test_interval: 20 max_iter: 40 snapshot: 20")

    def run(line, status=0):
        assert main(line.split()) == status
        return "".join(capsys.readouterr())

    return run


def test_train_learns_and_test_agrees_with_its_log(run):
    log = run("train -solver solver.prototxt")
    assert re.findall(r"Iteration (\d+), loss = \d", log) == ["0", "20", "40"]
    assert re.search(r"Train net output #0: loss = (\S+) \(\* 1 = \1 loss\)", log)
    assert "Iteration 20, lr = 0.05" in log
    assert float(re.findall(r"Test net output #0: accuracy = (\S+)", log)[-1]) >= 0.9
    loss = re.findall(r"Test net output #1: (loss = .*)", log)[-1]
    scored = run("test --model net.prototxt --weights out/a_iter_40.caffemodel")
    assert loss in scored
    assert "all 10 records" in scored
    assert "first 8 of 10" in run("test --model net.prototxt --weights out/a_iter_40.caffemodel --iterations 2")


def test_train_resumes(run):
    run("train --solver solver.prototxt")
    unbroken = Path("out/a_iter_40.caffemodel").read_bytes()
    Path("out/a_iter_40.caffemodel").unlink()
    assert "Iteration 0," not in run("train --solver solver.prototxt --snapshot out/a_iter_20.solverstate")
    assert Path("out/a_iter_40.caffemodel").read_bytes() == unbroken
    assert "not both" in run("train --solver solver.prototxt --snapshot a --weights b", 2)


def test_weights_come_from_several_files_and_test_needs_them_all(run):
    hidden = make(inputs(data=(1, 25)) + dense("hidden", "data", 8))
    scores = make(inputs(data=(1, 8)) + dense("scores", "data", 3))
    hidden.save("hidden.caffemodel")
    scores.save("scores.caffemodel")
    write_solver(max_iter=0)
    assert "'norm' got no weights" in run(
        "train --solver solver.prototxt --weights hidden.caffemodel,scores.caffemodel"
    )
    saved = read_weights("out/a_iter_0.caffemodel")
    assert np.array_equal(saved["hidden"][0], hidden.params["hidden"][0].data)
    assert np.array_equal(saved["scores"][0], scores.params["scores"][0].data)
    assert "'norm', 'scores' got no weights" in run("test --model net.prototxt --weights hidden.caffemodel", 1)


def test_an_output_never_replaces_the_list_that_the_net_reads(run):
    caffe.Net("net.prototxt", caffe.TEST).save("w.caffemodel")
    before = Path("valid").read_bytes()
    assert "is also an input" in run("predict --model net.prototxt --weights w.caffemodel --outfile valid", 1)
    assert Path("valid").read_bytes() == before


def test_a_large_output_takes_one_line(run):
    Path("net.prototxt").write_text(images("valid", tops="data") + dense("wide", "data", 500))
    caffe.Net("net.prototxt", caffe.TEST).save("w.caffemodel")
    log = run("test --model net.prototxt --weights w.caffemodel --iterations 2")
    assert re.findall(r"wide = \S+ (.*)", log) == ["(the mean of 2,000 values)"]


@pytest.mark.parametrize(("mode", "flag", "notices"), [(None, "", 0), ("GPU", "", 1), ("CPU", "--gpu 0", 1)])
def test_a_missing_gpu_gets_one_notice_and_only_if_it_was_asked_for(run, monkeypatch, mode, flag, notices):
    monkeypatch.setattr(selection, "gpu_obstacle", lambda: "There is no GPU.")
    selection.choose_device.cache_clear()
    write_solver(max_iter=1, solver_mode=mode)
    log = run(f"train --solver solver.prototxt {flag}")
    selection.choose_device.cache_clear()
    assert log.count("Running on the CPU") == notices


def test_a_terminal_shows_progress(run, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("tqdm.std.time", itertools.count(1).__next__)  # The bar is redrawn by the clock.
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    run("train --solver solver.prototxt")
    assert re.search(r"20/40, loss \S+, [\d,]+ images/s, \d+:\d+ left", terminal.getvalue())


def test_time_lists_each_layer(run):
    table = run("time --model net.prototxt --iterations 2")
    assert re.search(r"hidden +InnerProduct +\d\S+ +\d\S+ +\S+%", table)
    assert re.search(r"train +ImageData +\d\S+ +- ", table)
    assert "Average Forward-Backward: " in table
    assert "accuracy" in run("time --model net.prototxt --iterations 2 --phase test")


def test_help_imports_nothing_heavy():
    script = "import sys; from pycaffe_lite.cli.main import main; main(['train', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "--sigint_effect=stop|snapshot|none" in words
    assert not {"numpy", "numba", "google.protobuf"} & set(words)
