from pathlib import Path

import cv2
import numpy as np
import pytest

import pycaffe_lite as caffe
from examples.kaggle_bowl import run

pytest.importorskip("matplotlib")
pytest.importorskip("h5py")

from examples.kaggle_bowl import shape_features

CLASSES = [f"group{number % 35}_kind{number}" for number in reversed(range(121))]


def ellipse(length, width, degrees=0):
    return cv2.ellipse(np.full((90, 100), 255, np.uint8), ((50, 45), (length, width), degrees), 51, -1)


@pytest.fixture
def competition(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(run.HERE)
    (tmp_path / "sampleSubmission.csv").write_text(",".join(["image", *CLASSES]))
    folders = {f"train/{CLASSES[0]}": 20, f"train/{CLASSES[1]}": 20, "test": 3}
    for kind, (folder, count) in enumerate(folders.items()):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(count):
            cv2.imwrite(str(tmp_path / folder / f"{number}.jpg"), ellipse(60 + number, 10 + 20 * kind, 9 * number))
    return tmp_path


def test_folders_become_a_submission_and_a_second_run_trains_nothing(competition, capsys, monkeypatch):
    words = [str(competition), f"--output={competition / 'out'}", "--share=1e-5", "--passes=1", "--threads=1"]
    words += ["--seeds=2", "--nets"]
    run.main([*words, "aligned", "maxout"])
    submission = caffe.Predictions.read(competition / "out/submission.csv")
    assert (submission.names, submission.class_names) == (["0.jpg", "1.jpg", "2.jpg"], CLASSES)
    np.testing.assert_allclose(submission.values.sum(axis=1), 1, rtol=1e-5)
    assert capsys.readouterr().out.count("pycaffe-lite train") == 6
    assert len({file.read_bytes() for file in competition.glob("out/snapshots/aligned_x*.caffemodel")}) == 2

    commands = set()
    monkeypatch.setattr(run, "command", lambda name, *_: commands.add(name))
    run.main([*words, "aligned"])
    assert commands == {"preview", "plot", "predict", "ensemble"}
    with pytest.raises(SystemExit, match="a run on other images"):
        run.main([*words, "aligned", f"--train_list={Path('other.txt')}"])


def test_shape_features_measure_the_largest_region():
    image = cv2.circle(ellipse(60, 20, 30), (5, 5), 2, 0, -1)
    features = shape_features.describe(image)
    assert features.shape == (shape_features.FEATURES,)
    np.testing.assert_allclose(np.exp(features[:5]), [90, 100, 61, 21, np.pi / 4 * 61 * 21], rtol=0.03)
    np.testing.assert_allclose(features[13:17], [0.2, 0.2, 0.2, 0], atol=1e-6)
    assert np.isfinite(shape_features.describe(np.full((1, 1), 255, np.uint8))).all()
    assert shape_features.coarse_labels(["b_x", "a", "b_y_z"]).tolist() == [1, 0, 1]
