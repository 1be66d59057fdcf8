import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.formats.blobs import read_blob
from pycaffe_lite.formats.databases import Labelling, open_database
from pycaffe_lite.formats.images import encode_image, read_image
from pycaffe_lite.formats.records import parse_datum, record_name, split_compact

SIZES = {"cat": 20, "dog": 10, "eel": 1}


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{name}/{number}.png" for name, size in SIZES.items() for number in range(size)]
    images = dict(zip(names, np.random.default_rng(0).integers(0, 256, (len(names), 4, 4, 3), np.uint8), strict=True))
    for name, image in images.items():
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).write_bytes(encode_image(image, ".png"))
    Path("list").write_text("cat/0.png 5\ndog/0.png 2\ndog/1.png 2\n")
    return images


@pytest.fixture
def fails(capsys):
    def fails(line):
        before = sorted(Path().iterdir())
        assert main(line.split()) != 0
        assert sorted(Path().iterdir()) == before
        return capsys.readouterr().err

    return fails


def run(line):
    assert main(line.split()) == 0


def records(path):
    database = open_database(path)
    return dict(zip(database.keys, database.values(range(len(database.keys))), strict=True))


def labels(path):
    return {record_name(key): split_compact(value)[0] for key, value in records(path).items()}


@pytest.mark.parametrize("root", ["root", "root/"])
def test_compact_records_are_the_forks(root):
    run(f"convert_imageset_compact --gray {root} list db")
    assert Path("db/CURRENT").exists()
    assert records("db")[b"00000001_dog/0.png"] == b"\2\0\0\0" + Path("root/dog/0.png").read_bytes()


def test_datums_are_caffes(images):
    run("convert_imageset -backend lmdb root list db")
    datum = parse_datum(records("db")[b"00000000_cat/0.png"])
    assert (datum.channels, datum.height, datum.width, datum.label) == (3, 4, 4, 5)
    assert datum.data == images["cat/0.png"].transpose(2, 0, 1).tobytes()


def test_folders_split_by_class_with_the_submissions_order():
    Path("sample.csv").write_text("image,eel,cat,dog\n")
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        flags = f"--valid_db={name}v --valid_fraction=0.2 --classes=sample.csv --random_seed={seed}"
        run(f"convert_imageset_compact root {name} {flags}")
    assert Counter(labels("a").values()) == {0: 1, 1: 16, 2: 8}
    assert Counter(labels("av").values()) == {1: 4, 2: 2}
    assert len(labels("a") | labels("av")) == 31
    assert list(labels("a")) == list(labels("b")) != sorted(labels("a"))
    assert labels("av").keys() != labels("cv").keys()
    run("convert_imageset_compact root/dog unlabelled --classes=a")
    assert open_database("unlabelled").labelling == Labelling(False, ["eel", "cat", "dog"])


def test_bad_images_are_listed_or_skipped(fails, capsys):
    Path("root/cat/0.png").unlink()
    Path("root/dog/0.png").write_bytes(Path("root/dog/0.png").read_bytes()[:50])
    message = fails("convert_imageset_compact root list db")
    assert all(part in message for part in ("cat/0.png", "dog/0.png", "2 of 3", "--skip_bad"))
    run("convert_imageset_compact root list db --skip_bad")
    assert "Skipped 2 of 3" in capsys.readouterr().err
    assert labels("db") == {"dog/1.png": 2}
    assert "None of the 3 images" in fails("convert_imageset_compact elsewhere list db2 --skip_bad")


def test_differing_sizes_need_a_resize(fails):
    Path("root/dog/1.png").write_bytes(encode_image(np.zeros((5, 6), np.uint8), ".png"))
    message = fails("convert_imageset root list db")
    assert all(part in message for part in ("dog/1.png is 5 x 6", "--resize_height", "convert_imageset_compact"))
    run("convert_imageset root list db --resize_height=2 --resize_width=3 --gray")
    assert {len(parse_datum(value).data) for value in records("db").values()} == {6}


def test_mistakes_leave_nothing(fails):
    assert "already exists" in fails("convert_imageset root list db --valid_db=root --valid_fraction=0.5")
    assert "Missing DB" in fails("convert_imageset root list")
    assert "nothing.txt" in fails("convert_imageset root nothing.txt db")
    shutil.rmtree("root")
    Path("root").mkdir()
    assert "no images" in fails("convert_imageset root db")


def test_the_mean_of_either_form(images, fails):
    expected = np.mean(list(images.values()), axis=0).transpose(2, 0, 1)[None]
    run("convert_imageset root plain --backend=lmdb")
    run("compute_image_mean plain mean")
    np.testing.assert_allclose(read_blob("mean"), expected, rtol=1e-6)
    run("convert_imageset_compact root compact")
    assert "--size" in fails("compute_image_mean compact mean")
    run("compute_image_mean compact mean leveldb --size=2 --force_color")
    np.testing.assert_allclose(read_blob("mean"), expected.reshape(1, 3, 2, 2, 2, 2).mean(axis=(3, 5)), atol=0.5)


def test_preview_draws_the_phases_layer(images, fails):
    run("convert_imageset root list db")
    Path("net").write_text(
        'layers { name: "in" type: DATA top: "x" data_param { source: "db" batch_size: 1 } include { phase: TEST } }'
    )
    assert "no TRAIN layer" in fails("preview --model=net")
    run("preview --model=net --phase=test --count=1")
    shown = {tuple(pixel) for pixel in read_image("preview.png").reshape(-1, 3)}
    assert shown >= {tuple(pixel) for pixel in images["cat/0.png"].reshape(-1, 3)}
