from pathlib import Path

import cv2
import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.report import compare
from pycaffe_lite.compress.tuning import fine_tune
from pycaffe_lite.errors import CaffeError

NET = """
layer { name: "data" type: "ImageData" top: "data" top: "label" transform_param { scale: 0.01 mean_value: 128 }
    image_data_param { source: "list.txt" root_folder: "images/" batch_size: 4 is_color: false } }
layer { name: "ip" type: "InnerProduct" bottom: "data" top: "ip"
    inner_product_param { num_output: 2 weight_filler { type: "constant" value: 0.1 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "ip" bottom: "label" top: "loss" }"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for number in range(6):
        cv2.imwrite(f"images/{number}.png", np.full((2, 2), 255 * (number % 2), np.uint8))
    (tmp_path / "list.txt").write_text("".join(f"{number}.png {number % 2}\n" for number in range(6)))
    (tmp_path / "net.prototxt").write_text(NET)
    (tmp_path / "solver.prototxt").write_text(
        'net: "gone" snapshot_prefix: "old" base_lr: 0.1 max_iter: 9 solver_mode: CPU'
    )
    return Model.load("net.prototxt")


def test_fine_tuning_overrides_the_net_and_the_prefix_and_is_reported(model, tmp_path):
    report = compare(model, fine_tune(model, "solver.prototxt", "out/new"))
    assert (tmp_path / "out" / "new_iter_9.caffemodel").exists()
    assert not list(tmp_path.glob("old*"))
    assert (report.before.accuracy, report.after.accuracy, report.after.records) == (0.5, 1, 6)
    assert report.after.multiply_adds == 8
    assert "+50.00 points" in str(report)


def test_a_saved_model_finds_its_data_from_anywhere(model, tmp_path, monkeypatch):
    net, _ = model.save(tmp_path / "out" / "new")
    monkeypatch.chdir(net.parent)
    assert Model.load(net).build().forward()["loss"] == pytest.approx(np.log(2))


@pytest.mark.parametrize("command", ["quantize", "prune --method=snip --ratio=0.5"])
def test_a_stage_holds_through_tuning_and_in_the_new_net(model, command, capsys):
    model.build().save("net.caffemodel")
    cv2.imwrite("images/0.png", np.eye(2, dtype=np.uint8))  # Flat pictures alone calibrate nothing.
    Path("net.prototxt").write_text(NET.replace('type: "ImageData"', 'type: "ImageData" include { stage: "few" }'))
    words = f"{command} --model=net.prototxt --weights=net.caffemodel --solver=solver.prototxt --output=new".split()
    assert main(words) == 1
    assert main([*words, "--stage=few", "--gpu=-1"]) == 0
    assert "Accuracy on 6 records" in capsys.readouterr().out
    assert main(["test", "--model=new.prototxt", "--weights=new.caffemodel"]) == 0


def test_no_input_is_overwritten(model):
    fine_tune(model, "solver.prototxt", "first")
    trained = Model.load("net.prototxt", "first_iter_9.caffemodel")
    for prefix in "net", "solver", "first", "first_iter_9.caffemodel":
        with pytest.raises(CaffeError, match="overwrite the input"):
            fine_tune(trained, "solver.prototxt", prefix)
