import gzip
import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from examples.mnist import prepare
from pycaffe_lite.formats.databases import open_database
from pycaffe_lite.proto import caffe_pb2

EXAMPLE = Path(prepare.__file__).parent
FASHION = EXAMPLE / "fashion"


@pytest.fixture
def idx(tmp_path):
    return Path(shutil.copytree(FASHION, tmp_path / "idx"))


@pytest.fixture
def mirror(idx, monkeypatch):
    """A loopback server whose files, the Fashion-MNIST slice, stand in for MNIST."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checksums = {name: hashlib.sha256((idx / name).read_bytes()).hexdigest() for name in prepare.SHA256}
    monkeypatch.setattr(prepare, "SHA256", checksums)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=idx)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def assert_holds_the_test_images(path):
    database = open_database(path)
    datums = [caffe_pb2.Datum.FromString(value) for value in database.values(range(len(database.keys)))]
    database.close()
    images, labels = (gzip.decompress(file.read_bytes()) for file in sorted(FASHION.glob("t10k-*")))
    assert {(datum.channels, datum.height, datum.width) for datum in datums} == {(1, 28, 28)}
    assert b"".join(datum.data for datum in datums) == images[16:]
    assert bytes(datum.label for datum in datums) == labels[8:]


def test_downloads_and_packs(mirror, tmp_path):
    prepare.main(["--mirror", mirror, "--output", str(tmp_path / "data")])
    assert_holds_the_test_images(tmp_path / "data" / "test_db")


def test_a_second_download_fetches_only_what_is_damaged(mirror, idx, tmp_path):
    folder, name = tmp_path / "data", "t10k-labels-idx1-ubyte.gz"
    prepare.download(mirror, folder)
    (folder / name).write_bytes(b"cut")
    (idx / "train-images-idx3-ubyte.gz").unlink()
    prepare.download(mirror, folder)
    assert (folder / name).read_bytes() == (FASHION / name).read_bytes()


@pytest.mark.parametrize(
    ("spoil", "message"), [(Path.unlink, "404"), (lambda path: path.write_text("<html>"), "checksum")]
)
def test_a_bad_download_leaves_nothing(mirror, idx, tmp_path, spoil, message):
    spoil(idx / "train-images-idx3-ubyte.gz")
    with pytest.raises(SystemExit, match=f"{message}.*--idx"):
        prepare.main(["--mirror", mirror, "--output", str(tmp_path / "data")])
    assert not (tmp_path / "data").exists()


def test_takes_unpacked_files(idx, tmp_path):
    for path in list(idx.glob("*.gz")):
        (idx / path.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(path.read_bytes()))
        path.unlink()
    prepare.main(["--idx", str(idx), "--output", str(tmp_path / "data"), "--backend", "lmdb"])
    assert_holds_the_test_images(tmp_path / "data" / "test_db")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-20], "Cannot read"),
        (lambda content: gzip.compress(gzip.decompress(content)[:-1]), "cut off"),
        (lambda content: (FASHION / "train-labels-idx1-ubyte.gz").read_bytes(), "1,000 t10k images but 3,200 labels"),
    ],
)
def test_bad_idx_files_leave_no_database(idx, tmp_path, change, message):
    labels = idx / "t10k-labels-idx1-ubyte.gz"
    labels.write_bytes(change(labels.read_bytes()))
    with pytest.raises(SystemExit, match=message):
        prepare.main(["--idx", str(idx), "--output", str(tmp_path / "data")])
    assert not list((tmp_path / "data").iterdir())
