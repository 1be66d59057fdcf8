import csv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pycaffe_lite.formats.images import read_image
from pycaffe_lite.predict.metrics import confusion, score

PREDICT = "predict --model=net.prototxt --weights=a.caffemodel "
SOFTMAX = 'layer { name: "prob" type: "Softmax" bottom: "scores" top: "prob" }'


def cells(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_the_forks_flags_give_the_forks_file(project, run):
    project.write_net(more=SOFTMAX)
    fork = PREDICT + "--outfile=p.csv --label_number=3 --score_index=2 --random_seed=7 --phase=test --gpu=-1"
    run(fork)
    assert_allclose(np.loadtxt("p.csv", delimiter=","), project.probabilities(), rtol=1e-4)
    assert "12 rows for 10 records" in run(fork + " --iterations=3")
    assert_allclose(np.loadtxt("p.csv", delimiter=","), project.probabilities()[np.arange(12) % 10], rtol=1e-4)


def test_names_stay_text_in_a_spreadsheet(project, run):
    log = run(PREDICT + "--outfile=new/p.csv root")
    header, *rows = cells("new/p.csv")
    assert header == ["image", "'=cat", "dog, big", "eel"]
    assert [row[0] for row in rows] == [name.replace("=", "'=") for name in project.names]
    assert str(score(project.probabilities(), project.labels)) in log


def test_arrays_and_the_likeliest_classes(project, run):
    run(PREDICT + "--outfile=p.npy")
    assert_allclose(np.load("p.npy"), project.probabilities(), rtol=1e-4)
    Path("names").write_text("x\ny\nz\n")
    run(PREDICT + "--outfile=top.csv --top_k=2 --classes=names")
    assert [row[1::2] for row in cells("top.csv")[1:]] == [
        ["xyz"[at] for at in row[:2]] for row in np.argsort(-project.probabilities())
    ]
    best = project.probabilities()[7]
    assert f"root/eel/7.png: {project.classes[best.argmax()]} {best.max():.3f}" in run(PREDICT + "root/eel/7.png")


def test_pictures(project, run):
    pytest.importorskip("matplotlib")
    assert "4 passes over 10 rows" in run(PREDICT + "--passes=4 --curve=curve.png --confusion=confusion.png")
    assert read_image("curve.png", 1).std() > 0 < read_image("confusion.png", 1).std()
    assert "need labelled data" in run(PREDICT + "--curve=other.png root/eel", 1)
    assert "ends in one of" in run(PREDICT + "--curve=curve.txt", 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--blob=score", "Did you mean 'scores'"),
        ("--score_index=2", "0 accuracy, 1 loss"),
        ("--label_number=4", "has 3 value(s)"),
        ("--outfile=a.caffemodel", "also an input"),
        ("--outfile=root", "is a folder"),
        ("--transform=miror:true", "miror"),
        ("--classes=two", "2 classes are named"),
        ("nowhere", "no image, folder or list nowhere"),
        ("root/eel/7.png broken.png", "broken.png"),
    ],
)
def test_mistakes_leave_an_older_file_alone(project, run, flags, message):
    Path("p.csv").write_text("old")
    Path("two").write_text("x\ny\n")
    Path("broken.png").write_text("x")
    assert message in run(PREDICT + "--outfile=p.csv " + flags, 1)
    assert Path("p.csv").read_text() == "old"


def test_scores_are_kaggles():
    result = score([[2, 6], [1, 0], [0.5, 0.5]], [1, 1, -1])
    assert_allclose([result.log_loss, result.accuracy, result.rows], [-(np.log(0.75) + np.log(1e-15)) / 2, 0.5, 2])
    assert confusion(np.eye(3)[[0, 2, 2, 1]], np.array([0, 0, 2, -1])).tolist() == [[1, 0, 1], [0, 0, 0], [0, 0, 1]]
