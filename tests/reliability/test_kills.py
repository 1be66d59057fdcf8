"""Processes that are killed, or that run out of disk, leave only whole files, and training resumes exactly.

For a longer campaign: python -m tests.reliability.test_kills 50
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.main import main
from pycaffe_lite.formats.scratch import Scratch
from pycaffe_lite.formats.solverstate import read_solverstate
from tests.nets import images, layer, write_images, write_project, write_solver

SETTINGS = """random_seed: 5 type: "Adam" iter_size: 2 snapshot: 3 display: 1 test_interval: 4 average_loss: 3
    keep_best: "loss" average_decay: 0.9 lr_policy: "inv" gamma: 0.01 power: 1"""
# The command, which dies as if killed when it has flushed this many files and folders.
DIES_WHILE_WRITING = """import itertools, os, sys
from pycaffe_lite.cli.main import main
count, os.fsync = itertools.count(1), lambda _: next(count) == int(sys.argv[1]) and os._exit(9)
main(sys.argv[2:])"""


def start(line, flushes=0):
    Path("tmp").mkdir(exist_ok=True)
    environment = os.environ | dict.fromkeys(("TMPDIR", "TEMP"), str(Path("tmp").resolve()))
    command = [sys.executable, "-c", DIES_WHILE_WRITING, str(flushes), *line.split(), "--threads=1"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def train_with_kills(kills, rng):
    """Half die inside a snapshot, and half are killed a random time after they start to train."""
    write_project()
    assert main(["convert_imageset_compact", ".", "train", "db"]) == 0
    augmentation = (
        "transform_param { scale: 0.01 crop_size: 5 multiscale: true mirror: true contrast_adjustment: true }"
    )
    source = f'data_param {{ source: "db" batch_size: 4 shuffle: true }} include {{ phase: TRAIN }} {augmentation}'
    rest = Path("net.prototxt").read_text().split("\n", 1)[1]
    Path("net.prototxt").write_text(layer("train", "CompactData", "", "data label", source) + rest)
    write_solver(SETTINGS, max_iter=20 * kills)
    assert main(["train", "--solver=solver.prototxt", "--threads=1"]) == 0
    caffe.set_threads(None)
    unbroken, ends = contents(Path("out").rename("unbroken")), Counter()
    for kill in range(kills + 1):
        states = sorted(Path("out").glob("*.solverstate"), key=lambda path: read_solverstate(path).iteration)
        line = "train --solver=solver.prototxt" + (f" --snapshot={states[-1]}" if states else "")
        with start(line, rng.randint(1, 12) * (kill % 2) * (kill < kills)) as process:
            if kill % 2 == 0 and kill < kills:
                next(line for line in process.stderr if ", lr = " in line)
                time.sleep(rng.uniform(0, 0.02))
                process.kill()
            process.stderr.read()
        assert (process.returncode == 0) == (kill == kills) or kill % 2 == 0
        litter = list(Path("out").glob(".partial-*"))
        ends["finished" if not process.returncode else "inside a write" if litter else "elsewhere"] += 1
        assert sum(any(folder.glob("unfinished*")) for folder in litter) <= 1
        for name, content in contents("out").items():
            assert "_iter_" not in name or content == unbroken[name], name
    assert contents("out") == unbroken
    assert not [*Path("out").glob(".partial-*/*"), *Path("tmp").glob("*/*")]
    return ends


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bytes(folder):
    assert train_with_kills(4, random.Random(0))["inside a write"] >= 2


COMMANDS = [
    "convert_imageset . train out/result",
    "convert_imageset_compact . train out/result --backend=lmdb",
    "predict --model=net.prototxt --weights=weights.caffemodel --outfile=out/result",
]


@pytest.fixture
def project(folder):
    write_project()
    write_images("train", [0, 1, 2] * 30)
    Path("net.prototxt").write_text(images("train") + layer("out", "Power", "data", more="power_param { scale: 0.1 }"))
    Path("weights.caffemodel").write_text("A net without weights does not read them.")


@pytest.mark.parametrize("line", COMMANDS)
def test_a_killed_command_leaves_no_result_and_the_next_clears_up(project, line):
    with start(line, flushes=1) as process:
        process.stderr.read()
    assert process.returncode == 9
    assert [path.name[:9] for path in Path("out").iterdir()] == [".partial-"]
    assert main(line.split()) == 0
    assert list(Path("out").iterdir()) == [Path("out/result")]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_that_cannot_write_it_all_fails_and_leaves_nothing(project, line, capsys):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = main(line.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert status == 1
    assert "Cannot write out/result" in capsys.readouterr().err
    assert not list(Path("out").iterdir())


def test_the_folder_of_a_living_writer_is_left_alone(project):
    Path("out").mkdir()
    scratch = Scratch(Path("out"), ".partial-", "unfinished")
    scratch.path.write_text("half")
    with start(COMMANDS[0]) as process:
        process.stderr.read()
    assert (process.returncode, scratch.path.read_text()) == (0, "half")
    scratch.remove()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        print(train_with_kills(int(sys.argv[1]), random.Random(1)))
