import gc
import multiprocessing
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.data import prefetch
from pycaffe_lite.data.feed import Prefetcher, open_feed, open_images, prefetch_feed
from pycaffe_lite.data.order import Order, uniform
from pycaffe_lite.data.packing import CompactFormat, DatumFormat, pack
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import Labelling, new_database, write_records
from pycaffe_lite.formats.images import read_image, write_image
from pycaffe_lite.formats.lists import read_image_list
from pycaffe_lite.proto import caffe_pb2

TRAIN, TEST = caffe_pb2.TRAIN, caffe_pb2.TEST
FIXTURES = Path(__file__).parent / "fixtures"
LISTED = 'source: "list.txt" root_folder: "images"'
EVERYTHING = """multiscale: true crop_size: 8 mirror: true smooth_filtering: true contrast_adjustment: true
    jpeg_compression: true max_translation_ratio: 0.1 force_color: true"""


def packed(form, backend="leveldb"):
    pack({"db": read_image_list("list.txt", "images")}, form, backend)
    return 'source: "db"'


def assert_same(first, second):
    for one, other in zip(first, second, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize(
    ("kind", "form", "backend"),
    [
        ("CompactData", CompactFormat(), "leveldb"),
        ("CompactData", CompactFormat(), "lmdb"),
        ("Data", DatumFormat(), "leveldb"),
        ("Data", DatumFormat(encoding=".png"), "lmdb"),
        ("ImageData", None, None),
    ],
)
def test_every_source_gives_the_images_and_wraps_round(photos, layer, kind, form, backend):
    source = packed(form, backend) if form else LISTED
    with open_feed(layer(kind, f"{source} batch_size: 5", "force_color: true scale: 2", "abc"), TEST, 0) as feed:
        rows = np.array([22, 23, 0, 1, 2])
        expected = [photos[rows].transpose(0, 3, 1, 2) * 2.0, rows % 3, [[10, 12]] * 5]
        assert_same(feed.batch(22), [np.array(top, np.float32) for top in expected])
        assert feed.shapes == [(5, 3, 10, 12), (5,), (5, 2)]
        assert (feed.records, feed.names(23, 2), feed.is_random) == (24, ["23.png", "0.png"], False)


def test_float_datums(tmp_path, layer):
    datum = caffe_pb2.Datum(channels=5, height=1, width=2, float_data=np.arange(10) / 4, label=7)
    with new_database(tmp_path / "db", Labelling()) as folder:
        write_records(folder, "lmdb", [(b"k", datum.SerializeToString())])
    data, label = open_feed(layer("Data", f'source: "{tmp_path.as_posix()}/db" batch_size: 1'), TEST, 0).batch(0)
    assert (data.tolist(), label.tolist()) == ((np.arange(10).reshape(1, 5, 1, 2) / 4).tolist(), [7])


@pytest.mark.parametrize(("name", "kind"), [("compact_leveldb", "CompactData"), ("datum_lmdb", "Data")])
def test_databases_written_by_the_first_version_still_open(layer, name, kind):
    with open_feed(layer(kind, f'source: "{FIXTURES.as_posix()}/{name}" batch_size: 2'), TEST, 0) as feed:
        data, label = feed.batch(0)
        assert data.tolist() == [[[[0, 1, 2], [3, 4, 5]]], [[[250, 251, 252], [253, 254, 255]]]]
        assert (label.tolist(), feed.class_names) == ([0, 1], ["dark", "light"])
        assert feed.names(0, 2) == ["dark/a.png", "light/b.png"]


@pytest.mark.parametrize(
    "transform", [EVERYTHING, f"{EVERYTHING} keep_aspect_ratio: true", "crop_size: 8 pad: 2 mirror: true"]
)
def test_a_sample_depends_on_the_seed_and_not_on_its_batch(photos, layer, transform):
    def samples(size, seed=1, name="input"):
        settings = f"{LISTED} batch_size: {size} shuffle: true rand_skip: 9"
        feed = open_feed(layer("ImageData", settings, transform, name=name), TRAIN, seed)
        return [np.concatenate(top) for top in zip(*map(feed.batch, range(0, 60, size)), strict=True)]

    data, labels = samples(60)
    assert_same(samples(1), [data, labels])
    assert_same(samples(15), [data, labels])
    assert not np.array_equal(samples(60, seed=2)[1], labels)
    other_data, other_labels = samples(60, name="other")
    assert np.array_equal(other_labels, labels)
    assert not np.array_equal(other_data, data)


def test_each_epoch_is_a_new_order_of_every_record():
    epochs = np.reshape(Order(50, 3, TRAIN, True, 20).positions(np.arange(150)), (3, 50))
    assert (np.sort(epochs) == np.arange(50)).all()
    assert len(np.unique(epochs, axis=0)) == 3
    assert {Order(50, seed, rand_skip=4).positions(np.arange(1))[0] for seed in range(40)} == {0, 1, 2, 3}


def test_random_numbers_are_uniform_and_independent():
    numbers = uniform(5, np.arange(20001), 4)
    assert np.abs(np.sort(numbers) - np.linspace(0, 1, 20001)).max() < 0.015
    assert np.abs(np.corrcoef([*numbers[:, 1:], *numbers[:, :-1]]) - np.eye(8)).max() < 0.03


def test_a_sorted_or_unlabelled_source_cannot_train(photos, layer):
    def check(lines, extra=""):
        Path("list.txt").write_text("".join(lines))
        open_feed(layer("ImageData", f"{LISTED} batch_size: 4 {extra}"), TRAIN, 0).check_for_training()

    for count, classes in ((24, 2), (5000, 2), (5000, 1000)):
        lines = [f"0.png {number * classes // count}\n" for number in range(count)]
        with pytest.raises(CaffeError, match=r"Layer 'input': list\.txt is sorted by class.*shuffle: true"):
            check(lines)
        check(lines, "shuffle: false")
        check(lines, "shuffle: true")
        check(np.random.default_rng(0).permutation(lines))
    check(["0.png 1\n"] * 99)
    with pytest.raises(CaffeError, match="no labels"):
        check(["0.png\n"])


@pytest.mark.parametrize(
    ("kind", "form", "message"),
    [("Data", CompactFormat(), "needs a COMPACT_DATA layer"), ("CompactData", DatumFormat(), "Use a Data layer")],
)
def test_the_wrong_layer_for_a_database(photos, layer, kind, form, message):
    with pytest.raises(CaffeError, match=message):
        open_feed(layer(kind, f"{packed(form)} batch_size: 1"), TEST, 0)


def test_compact_says_when_colour_is_lost_and_writes_a_sheet(photos, layer, caplog):
    feed = open_feed(layer("CompactData", f"{packed(CompactFormat())} batch_size: 1", "debug_display: true"), TEST, 0)
    assert feed.shapes[0] == (1, 1, 10, 12)
    assert caplog.text.count("being made grey") == 1
    assert read_image("input_test_preview.png").shape[2] == 3


def test_an_image_of_another_size_is_named(photos, layer):
    write_image("images/7.png", photos[7, :5])
    with pytest.raises(CaffeError, match=r"Layer 'input': 7\.png in list\.txt is 5 x 12"):
        open_feed(layer("ImageData", f"{LISTED} batch_size: 4"), TEST, 0).batch(4)
    resized = open_feed(layer("ImageData", f"{LISTED} batch_size: 1 new_height: 3 new_width: 4", tops="abc"), TEST, 0)
    data, _, size = resized.batch(7)
    assert (data.shape, size.tolist()) == ((1, 3, 3, 4), [[5, 12]])


def test_files_and_arrays_get_the_preprocessing_of_the_database(photos, layer):
    data = layer("Data", f"{packed(DatumFormat(size=(6, 7)))} batch_size: 2", "crop_size: 5 mean_value: 9 mirror: true")
    feed = open_images(data, TEST, 3, ["images/0.png", photos[1]])
    assert_same(feed.batch(0)[:1], open_feed(data, TEST, 3).batch(0)[:1])
    assert (feed.labelled, feed.names(0, 2)) == (False, ["images/0.png", "1"])


@pytest.fixture
def hdf5(photos):
    h5py = pytest.importorskip("h5py")
    Path("tables").mkdir()
    for name, rows in (("a", np.arange(10)), ("b", np.arange(10, 24))):
        with h5py.File(f"tables/{name}.h5", "w") as file:
            file.update(data=np.stack([rows, -rows], axis=1), label=rows % 3, short=rows[1:], group=rows // 12)
    Path("tables/list").write_bytes(b"a.h5\r\n\r\nb.h5\r\n")
    return 'source: "tables/list"'


def test_arrays_from_0_to_1_get_a_warning(caplog):
    layer = caffe_pb2.LayerParameter(type="ImageData", top=["data"], image_data_param={"batch_size": 1})
    for brightest, is_doubted in [(200.0, False), (0.8, True)]:
        open_images(layer, caffe_pb2.TEST, 0, [np.full((4, 4), brightest)]).close()
        assert ("from 0 to 1" in caplog.text) == is_doubted


@pytest.mark.parametrize("tops", [("data", "label"), ("features", "coarse")])
def test_hdf5_stays_in_step_with_images(hdf5, layer, tops):
    order = "batch_size: 30 shuffle: true rand_skip: 7"
    images = open_feed(layer("ImageData", f"{LISTED} {order}"), TRAIN, 5)
    with open_feed(layer("HDF5Data", f"{hdf5} {order}", tops=tops, name="table"), TRAIN, 5) as table:
        data, labels = table.batch(40)
        assert table.order == images.order
    assert [f"{row:.0f}.png" for row in data[:, 0]] == images.names(40, 30)
    assert_same([labels], images.batch(40)[1:])


@pytest.mark.parametrize(
    ("tops", "message"),
    [
        (("data", "short"), "same number of rows"),
        (("data", "label", "x"), "no dataset 'x'"),
        (("data", "group"), "sorted"),
    ],
)
def test_hdf5_mistakes(hdf5, layer, tops, message):
    with pytest.raises(CaffeError, match=message):
        open_feed(layer("HDF5Data", f"{hdf5} batch_size: 2", tops=tops), TRAIN, 0).check_for_training()


def prefetch_threads():
    return {thread for thread in threading.enumerate() if "prefetch" in thread.name}


def test_the_prefetcher_gives_the_feeds_batches_and_leaves_no_threads(photos, layer):
    feed = open_feed(layer("ImageData", f"{LISTED} batch_size: 4", EVERYTHING), TRAIN, 0)
    others = prefetch_threads()
    batches = Prefetcher(feed, workers=3)
    for draw, stride in ((0, 4), (4, 4), (8, 8), (16, 8), (3, 4), (3, 0), (3, 0)):
        assert_same(batches.get(draw, stride), feed.batch(draw))
    batches.close()
    assert prefetch_threads() <= others

    batches.get(0)
    threads = prefetch_threads() - others
    del batches
    gc.collect()
    for thread in threads:
        thread.join(30)
    assert threads
    assert prefetch_threads() <= others


def test_a_starved_prefetcher_turns_to_processes_and_outlives_them(photos, layer, monkeypatch):
    for name, value in {"_threads": lambda: 3, "_FEWEST_PROCESSES": 1, "_PATIENCE": -1}.items():
        monkeypatch.setattr(prefetch, name, value)
    batches = prefetch_feed(
        layer("CompactData", f"{packed(CompactFormat(), 'leveldb')} batch_size: 4", EVERYTHING), TRAIN, 3
    )
    others = set(multiprocessing.active_children())
    for draw in range(0, 40, 4):
        assert_same(batches.get(draw), batches.feed.batch(draw))
        if draw == 20:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.terminate()
    batches.close()


def test_a_background_error_reaches_the_caller_of_that_batch(photos, layer):
    Path("images/5.png").unlink()
    batches = Prefetcher(open_feed(layer("ImageData", f"{LISTED} batch_size: 4"), TRAIN, 0), workers=1)
    batches.get(0)
    with pytest.raises(CaffeError, match=r"5\.png"):
        batches.get(4)
    assert batches.get(8)[1].tolist() == [2, 0, 1, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["leveldb", "lmdb"])
def test_a_forked_process_reads_on(photos, layer, backend):
    data = layer("CompactData", f"{packed(CompactFormat(), backend)} batch_size: 4 shuffle: true", EVERYTHING)
    feed = open_feed(data, TRAIN, 0)
    batches, expected = Prefetcher(feed, workers=2), feed.batch(4)
    batches.get(0)

    def child():
        assert_same(batches.get(4), expected)
        assert_same(open_feed(data, TRAIN, 0).batch(4), expected)
        batches.close()
        feed.close()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert_same(batches.get(4), expected)
