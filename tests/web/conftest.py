from pathlib import Path

import pytest

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.tuning import fine_tune
from tests.nets import write_project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder, with net.prototxt, net.caffemodel and their data. Its parent is outside."""
    pytest.importorskip("flask")
    pytest.importorskip("waitress")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    write_project("solver_mode: CPU")
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace('"norm"', '"<i>norm</i>"'))
    fine_tune(Model.load("net.prototxt"), "solver.prototxt", tmp_path / "run").save_weights("net.caffemodel")
    for name in "train", "valid":
        Path(f"{name}.txt").write_text(Path(name).read_text())
    return Path.cwd()
