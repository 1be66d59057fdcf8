from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pycaffe_lite import CaffeError, Predictions
from pycaffe_lite.predict.ensemble import best_temperature, fuse, greedy_weights
from pycaffe_lite.predict.matching import labelled

CLEAN = "image,cat,dog,eel\na.jpg,0.5,0.25,0.25\nb.jpg,0.125,0.75,0.125\n"
VALUES = [[0.5, 0.25, 0.25], [0.125, 0.75, 0.125]]


def table(text, name="a.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return Predictions.read(name)


def draw_labels(rng, probabilities):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(axis=1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN + "Total,0.625,1,0.375\n",
        "sep=,\nMy submission,,,\n\n" + CLEAN + ",,,\n",
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("0.25", "25%").replace("0.5", "5.00E-01").replace("a.jpg", '"a.jpg"'),
        "cat,dog,eel,image\n0.5,0.25,0.25,a.jpg\n0.125,0.75,0.125,b.jpg",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_files_as_spreadsheets_save_them(text, encoding):
    read = table(text, encoding=encoding)
    assert (read.values.tolist(), read.names, read.class_names) == (VALUES, ["a.jpg", "b.jpg"], ["cat", "dog", "eel"])


@pytest.mark.parametrize(
    "names",
    [["=1+1", "'=x", "@a"], ["a,b", 'say "x"', "<b>;é"], ["0", "1", "2"], ["#1", "-1", "nan"], ["image", "a b", "c|d"]],
)
def test_any_names_come_back(names):
    Predictions(np.eye(3, dtype=np.float32), names, names).save("a.csv")
    read = Predictions.read("a.csv")
    assert (read.names, read.class_names, read.values.tolist()) == (names, names, np.eye(3).tolist())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,0,1\n", "no rows of numbers"),
        ("n/a,0.5\n0.5,0.5\n", "line 1: 'n/a' is not a number"),
        (CLEAN.replace("0.75", '"1,250"'), "thousands or a fraction"),
        (CLEAN.replace("b.jpg", ""), "line 3 has no image name"),
        (CLEAN[:-7], "line 3 has 3 cells"),
        (CLEAN.replace("0.75", "#REF!"), "line 3: '#REF!' is not a number"),
        (CLEAN.replace("0.75", ""), "line 3: '' is not a number"),
        (CLEAN.replace("0.5,0.25,0.25", "x,y,0.25"), "line 2"),
        (CLEAN.replace("0.75", "nan"), "'b.jpg' .* not probabilities"),
        (CLEAN.replace("0.75", "-2"), "'b.jpg' .* not probabilities"),
        ("image,class_1,probability_1\na.jpg,3,0.5\n", "top_k"),
    ],
)
def test_damaged_files(text, message):
    with pytest.raises(CaffeError, match=message):
        table(text)


def test_rows_and_columns_are_matched_by_name():
    other = table("image,eel,cat,dog\ntest/b.jpg,4,0,0\ntest/a.jpg,0,0,1\n", "b.csv")
    assert_allclose(fuse([table(CLEAN), other], [3, 1]).values, np.array(VALUES) * 0.75 + [[0, 0.25, 0], [0, 0, 0.25]])
    for wrong, message in (("b.jpg", "no row 'b.jpg'"), ("dog", "no column 'dog'")):
        with pytest.raises(CaffeError, match=message):
            fuse([table(CLEAN), table(CLEAN.replace(wrong, "x.jpg"), "b.csv")])
    with pytest.raises(CaffeError, match="3 rows"):
        fuse([table(CLEAN), table(CLEAN + "c.jpg,1,0,0", "b.csv")])


def test_labels_are_matched_by_name():
    for text in ("x/b.jpg 2\nc.jpg 0\ny/a.jpg 1", "file,class\nb.jpg,eel\na.jpg,dog"):
        Path("labels").write_text(text)
        assert labelled(table(CLEAN), "labels").labels.tolist() == [1, 2]
    with pytest.raises(CaffeError, match="no label for 'z"):
        labelled(table(CLEAN.replace("a.jpg", "z.jpg")), "labels")


def test_greedy_bagging_finds_the_true_mixture():
    rng = np.random.default_rng(0)
    models = rng.dirichlet(np.full(5, 0.3), (4, 20_000))
    truth = [0.5, 0.2, 0, 0.3]
    labels = draw_labels(rng, np.tensordot(truth, models, 1))
    tables = [Predictions(model, labels=labels) for model in models]
    weights = greedy_weights(tables)
    assert_allclose(weights, truth, atol=0.02)
    assert_allclose(fuse(tables, weights).values, np.tensordot(weights, models, 1), atol=1e-6)


def test_calibration_undoes_overconfidence():
    rng = np.random.default_rng(0)
    truth = rng.dirichlet(np.ones(5), 20_000)
    too_sure = Predictions(truth**2, labels=draw_labels(rng, truth))
    assert best_temperature(too_sure) == pytest.approx(2, abs=0.05)
    assert_allclose(fuse([too_sure], temperature=2).values, truth, atol=1e-6)


def test_the_command_applies_what_it_chose(project, run):
    run("predict --model=net.prototxt --weights=a.caffemodel --outfile=a.csv")
    run("predict --model=net.prototxt --weights=b.caffemodel --outfile=b.csv --format=bare")
    np.save("ones.npy", np.eye(3)[[0, 0]])
    np.save("twos.npy", np.eye(3)[[1, 1]])
    report = run("ensemble b.csv a.csv --labels=db --greedy --apply=ones.npy,twos.npy --outfile=out.npy")
    rows = np.array([line.split()[:2] for line in report.splitlines()[1:4]], float)
    assert_allclose(np.load("out.npy")[0, :2], rows[:2, 0], atol=1e-4)
    shares = np.array([project.probabilities(model=name)[np.arange(10), project.labels] for name in "ba"])
    assert_allclose(rows[:, 1], -np.log([*shares, rows[:2, 0] @ shares]).mean(axis=1), atol=1e-3)
    assert run("ensemble b.csv a.csv --labels=root --greedy") in report

    run("ensemble a.csv b.csv --weights=1,0 --outfile=same.csv")
    assert_array_equal(Predictions.read("same.csv").names, project.names)
    assert "none negative" in run("ensemble a.csv b.csv --weights=1,-1 --outfile=x.csv", 1)
    assert "also an input" in run("ensemble a.csv b.csv --outfile=a.csv", 1)
    assert "need --labels" in run("ensemble a.csv b.csv --greedy --outfile=x.csv", 2)
