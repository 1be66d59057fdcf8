"""Make the databases train_db and test_db from cifar-10-binary.tar.gz.

CIFAR-10 is by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton. Download its "binary version" from
https://www.cs.toronto.edu/~kriz/cifar.html
"""

import argparse
import sys
import tarfile
import zlib
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import BACKENDS, Labelling, new_database, write_records
from pycaffe_lite.formats.records import datum_value, record_key

DATABASES = {"train_db": [f"data_batch_{number}.bin" for number in range(1, 6)], "test_db": ["test_batch.bin"]}
CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
RECORD = np.dtype([("label", np.uint8), ("rgb", np.uint8, (3, 32, 32))])
BATCH_BYTES = 10_000 * RECORD.itemsize


def read_batches(archive: Path) -> dict[str, np.ndarray]:
    wanted, batches = [name for names in DATABASES.values() for name in names], {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if name in wanted and member.isfile() and 0 < member.size <= BATCH_BYTES:
                    batches[name] = np.frombuffer(tar.extractfile(member).read(), RECORD)
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise CaffeError(f"Cannot read {archive}: {cause}. Check the path, or download it again.") from error
    if missing := [name for name in wanted if name not in batches]:
        raise CaffeError(f"{archive} has no {missing[0]}. Give the binary version, cifar-10-binary.tar.gz.")
    return batches


def pack(batches: dict[str, np.ndarray], output: Path, backend: str) -> None:
    """Write both databases, or neither. Channels are stored as BGR, the order in which image files are read."""
    with ExitStack() as stack:
        for database, names in DATABASES.items():
            rows = np.concatenate([batches[name] for name in names])
            images = rows["rgb"][:, ::-1].transpose(0, 2, 3, 1)
            records = (
                (record_key(number, CLASSES[label]), datum_value(label, image))
                for number, (label, image) in enumerate(zip(rows["label"].tolist(), images, strict=True))
            )
            write_records(
                stack.enter_context(new_database(output / database, Labelling(class_names=CLASSES))), backend, records
            )
            print(f"{output / database}: {len(rows):,} images")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--output", type=Path, metavar="DIR", default=Path(__file__).parent / "data")
    parser.add_argument("--backend", choices=BACKENDS, default="leveldb")
    options = parser.parse_args(argv)
    try:
        pack(read_batches(options.archive), options.output, options.backend)
    except CaffeError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
