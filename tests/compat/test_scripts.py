"""`pycaffe-lite run`, in processes of its own."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
NUMBER = re.compile(r"\d+(?:\.\d+)?")


def run(folder, *words):
    command = [sys.executable, "-m", "pycaffe_lite", "run", "--threads", "1", *map(str, words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_the_tutorials_print_what_they_print_on_real_caffe(tmp_path):
    """tutorials.txt holds each script's command line, and what BVLC Caffe 1.0 printed for it."""
    mnist = ROOT / "examples/mnist"
    subprocess.run([sys.executable, mnist / "prepare.py", "--idx", mnist / "fashion", "--output", tmp_path], check=True)
    sessions = Path(__file__).with_name("tutorials.txt").read_text().split("$ ")[1:]
    assert len(sessions) == len(list(ROOT.glob("examples/pycaffe/*.py")))
    for session in sessions:
        command, expected = session.split("\n", 1)
        script, *arguments = command.split()
        done = run(tmp_path, ROOT / "examples/pycaffe" / script, *arguments)
        assert done.returncode == 0, done.stderr
        assert NUMBER.sub("#", done.stdout) == NUMBER.sub("#", expected)
        np.testing.assert_allclose(*(np.float64(NUMBER.findall(text)) for text in (done.stdout, expected)), rtol=1e-3)


def test_a_script_gets_its_own_flags_its_exit_status_and_caffe_in_its_children(tmp_path):
    (tmp_path / "script.py").write_text(
        "import subprocess, sys, caffe\n"
        "print(sys.argv, flush=True)\n"
        "subprocess.run([sys.executable, '-c', 'from caffe.io import oversample as f; print(f.__module__)'])\n"
        "sys.exit(3)\n"
    )
    done = run(tmp_path, "script.py", "--help", "--threads=x", "--", "a")
    assert done.stdout.splitlines() == [
        str(["script.py", "--help", "--threads=x", "--", "a"]),
        "pycaffe_lite.compat.io",
    ]
    assert done.returncode == 3


@pytest.mark.parametrize("text", ["import caffe; caffe.Net('absent', 1)", "print 'old'"])
def test_a_failure_points_into_the_script(text, tmp_path):
    (tmp_path / "script.py").write_text(text)
    done = run(tmp_path, "script.py")
    assert done.returncode == 1 and '"script.py", line 1' in done.stderr and "runpy" not in done.stderr
