from pathlib import Path

import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import read_bytes, resolve_path, resolve_paths
from pycaffe_lite.proto import caffe_pb2


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("cwd/both", "model/both", "model/mean", "model/images/list"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("12345")
    monkeypatch.chdir(tmp_path / "cwd")
    return tmp_path / "model"


def test_the_working_directory_comes_first(folder):
    assert resolve_path("both", folder) == Path("both")
    assert resolve_path("mean", folder) == folder / "mean"
    assert resolve_path("images\\list", folder) == folder / "images" / "list"
    assert resolve_path("nowhere", folder) == Path("nowhere")


def test_inputs_are_rewritten_at_any_depth_and_outputs_are_not(folder):
    layer = {"transform_param": {"mean_file": "mean"}, "image_data_param": {"source": "", "root_folder": "images/"}}
    solver = caffe_pb2.SolverParameter(
        net_param={"layer": [layer]}, test_net=["mean", "both"], weights=["both, mean"], snapshot_prefix="mean"
    )
    resolve_paths(solver, folder)
    mean, layer = str(folder / "mean"), solver.net_param.layer[0]
    assert (list(solver.test_net), list(solver.weights)) == ([mean, "both"], [f"both,{mean}"])
    assert (layer.transform_param.mean_file, layer.image_data_param.source) == (mean, "")
    assert Path(layer.image_data_param.root_folder + "list") == folder / "images" / "list"
    assert solver.snapshot_prefix == "mean"


def test_reading_stops_at_the_limit(folder):
    assert read_bytes("both", "net", 5) == b"12345"
    with pytest.raises(CaffeError, match="limit of 4 bytes"):
        read_bytes("both", "net", 4)
    for unreadable in ("nowhere", folder, "a\0b"):
        with pytest.raises(CaffeError, match="Cannot read the net file"):
            read_bytes(unreadable, "net", 5)
