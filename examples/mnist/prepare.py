"""Make the databases train_db and test_db: from MNIST, which it downloads, or from a folder of idx files."""

import argparse
import gzip
import hashlib
import http.client
import math
import struct
import sys
import urllib.request
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.databases import BACKENDS, Labelling, new_database, write_records
from pycaffe_lite.formats.records import datum_value, record_key

MIRROR = "https://storage.googleapis.com/cvdf-datasets/mnist/"
SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
LARGEST_DOWNLOAD = 16 * 2**20
DATABASES = {"train_db": "train", "test_db": "t10k"}
UNSIGNED_BYTES = 0x0800  # an idx file starts with this plus its number of axes


def download(mirror: str, folder: Path) -> None:
    """Fetch each file that is not already there and whole."""
    advice = "Try another --mirror, or give a folder of the files with --idx."
    for name, checksum in SHA256.items():
        path, url = folder / name, f"{mirror.rstrip('/')}/{name}"
        if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum:
            continue
        print(f"Downloading {url}")
        try:
            with urllib.request.urlopen(url, timeout=60) as response:
                content = response.read(LARGEST_DOWNLOAD)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise CaffeError(f"Cannot download {url}: {error}. {advice}") from error
        if hashlib.sha256(content).hexdigest() != checksum:
            raise CaffeError(f"{url} is not MNIST's file: its checksum differs. {advice}")
        atomic.write_bytes(path, content)


def read_idx(folder: Path, name: str, axes: int) -> np.ndarray:
    """Read NAME-idxN-ubyte, gzipped or not. Some unpackers turn the dash before "idx" into a dot."""
    paths = [folder / f"{name}{joint}idx{axes}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz")]
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        raise CaffeError(f"{folder} has neither {paths[0].name} nor {paths[1].name}. Check --idx.")
    header = struct.Struct(f">{1 + axes}I")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = header.unpack_from(content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise CaffeError(f"Cannot read {path}: {error}. Download it again.") from error
    if magic != UNSIGNED_BYTES + axes or not 0 < math.prod(shape) == len(content) - header.size:
        raise CaffeError(f"{path} is cut off, or is not an idx file of bytes with {axes} axes. Download it again.")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)


def pack(idx: Path, output: Path, backend: str) -> None:
    """Write both databases, or neither."""
    with ExitStack() as stack:
        for database, part in DATABASES.items():
            images, labels = read_idx(idx, f"{part}-images", 3), read_idx(idx, f"{part}-labels", 1)
            if len(images) != len(labels):
                raise CaffeError(f"{idx} has {len(images):,} {part} images but {len(labels):,} labels. Check --idx.")
            records = (
                (record_key(number, f"{part}-{number}"), datum_value(label, image[..., np.newaxis]))
                for number, (label, image) in enumerate(zip(labels.tolist(), images, strict=True))
            )
            write_records(stack.enter_context(new_database(output / database, Labelling())), backend, records)
            print(f"{output / database}: {len(images):,} images")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--idx", type=Path, metavar="DIR", help="take the four idx files from here; download nothing")
    parser.add_argument("--output", type=Path, metavar="DIR", default=Path(__file__).parent / "data")
    parser.add_argument("--mirror", default=MIRROR, metavar="URL", help="default: %(default)s")
    parser.add_argument("--backend", choices=BACKENDS, default="leveldb")
    options = parser.parse_args(argv)
    try:
        if not options.idx:
            download(options.mirror, options.output)
        pack(options.idx or options.output, options.output, options.backend)
    except CaffeError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
