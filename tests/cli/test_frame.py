import io
import logging
import re
import signal
import subprocess
import sys
import types
from pathlib import Path
from typing import Literal

import pytest

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.main import COMMANDS, main
from pycaffe_lite.cli.parsing import UsageError, help_text, parse
from pycaffe_lite.errors import CaffeError


class Sample(BaseCommand):
    """A command to try the frame on."""

    images: list[str] = argument("Files.", [])
    solver: Path = flag("A path.")
    skip_bad: bool = flag("A switch.", False)
    random_seed: int = flag("A number.", 0)
    weights: list[float] = flag("A list.", [])
    phase: Literal["TRAIN", "TEST"] | None = flag("A choice.", None)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("", "solver", Path("x")),
        ("--solver=y", "solver", Path("y")),
        ("--skip_bad", "skip_bad", True),
        ("-skip-bad=1", "skip_bad", True),
        ("--skip_bad --skip_bad=false", "skip_bad", False),
        ("--skip_bad --noskip_bad", "skip_bad", False),
        ("--random-seed -1", "random_seed", -1),
        ("--seed=3", "random_seed", 3),
        ("--weights=1,2 -weights 0.5", "weights", [1, 2, 0.5]),
        ("--phase=test", "phase", "TEST"),
        ("a,b --logtostderr --log_dir=logs -v 2 c", "images", ["a,b", "c"]),
    ],
)
def test_gflags_spellings(line, field, value):
    assert getattr(parse(Sample, ["-solver", "x", *line.split()]), field) == value


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Missing --solver"),
        ("--solver", "Missing value"),
        ("--sovler=x", "Did you mean '--solver'"),
        ("--solver=x --random_seed=1.5", "whole number"),
        ("--solver=x --threads=0", "at least 1"),
        ("--solver=x --phase=valid", "one of TRAIN, TEST"),
        ("--solver=x --skip_bad=maybe", "skip_bad"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(UsageError, match=message):
        parse(Sample, line.split())


def test_help_shows_usage_defaults_and_threads():
    text = help_text("sample", Sample)
    for part in ("sample --solver=... [FLAGS] [IMAGES...]", "--phase=TRAIN|TEST", "Default: 0.", "--threads=N"):
        assert part in text


def test_no_help_page_imports_anything_heavy():
    code = (
        "import sys; from pycaffe_lite.cli.main import COMMANDS, main\n"
        "assert all(main([name, '--help']) == 0 for name in COMMANDS)\n"
        "heavy = {'numpy', 'numba', 'cv2', 'google.protobuf'} & set(sys.modules); assert not heavy, heavy"
    )
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_misspelt_command(capsys):
    assert main(["prevew"]) == 2
    assert "Did you mean 'preview'" in capsys.readouterr().err


@pytest.fixture
def run(monkeypatch):
    def run(action):
        command = type("Command", (BaseCommand,), {"run": lambda self: action()})
        monkeypatch.setitem(COMMANDS, "sample", "")
        monkeypatch.setitem(sys.modules, "pycaffe_lite.cli.sample", types.SimpleNamespace(Command=command))
        return main(["--logtostderr", "sample"])

    return run


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (CaffeError("Bad file."), 1, "Bad file."),
        (OSError(28, "No space left on device", "out.csv"), 1, "out.csv: No space left on device."),
        (MemoryError(), 1, "Out of memory. Use a smaller batch or a smaller input."),
        (KeyboardInterrupt(), 130, "Interrupted."),
    ],
)
def test_failures_are_one_line(run, capsys, error, status, message):
    def fail():
        raise error

    assert run(fail) == status
    assert capsys.readouterr().err == f"Error: {message}\n"


def test_a_name_that_the_output_cannot_encode_is_escaped(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))  # A pipe on Windows.
    assert run(lambda: print("\u732b.png", end="")) == 0
    assert written.getvalue() == rb"\u732b.png"


def test_sigterm_unwinds(run):
    with pytest.raises(SystemExit, match="143"):
        run(lambda: signal.raise_signal(signal.SIGTERM))


def test_log_lines_have_the_glog_prefix(run, capsys):
    assert run(lambda: logging.getLogger("pycaffe_lite.solver").info("Iteration %d, loss = 1", 5)) == 0
    assert re.fullmatch(
        r"I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.py:\d+\] Iteration 5, loss = 1\n", capsys.readouterr().err
    )
