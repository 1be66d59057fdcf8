"""Packs image files into databases, checking every one."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from pycaffe_lite.data.order import permutation, random_key
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import Labelling, new_database, read_labelling, write_records
from pycaffe_lite.formats.images import decode_image, encode_image, opencv, read_image_bytes, resize_image
from pycaffe_lite.formats.lists import NO_LABEL, ImageList, read_class_names
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.records import compact_value, datum_value, record_key

log = logging.getLogger(__name__)

_CHUNK = 64
_BYTES_PER_WORKER = 8192
_BAD_IMAGES_NAMED = 10


class _Record(NamedTuple):
    value: bytes
    size: tuple[int, ...]


@dataclass(frozen=True)
class CompactFormat:
    """The fork's record: the label, and the image file untouched."""

    check_size = False

    def record(self, path: str, label: int) -> _Record:
        content = read_image_bytes(path)
        return _Record(compact_value(label, content), decode_image(content, 1, path).shape[:2])


@dataclass(frozen=True)
class DatumFormat:
    """Caffe's record. `encoding` is None for raw pixels, a suffix such as ".png", or "" for each file's own."""

    channels: int = 3
    size: tuple[int, int] | None = None
    encoding: str | None = None
    check_size: bool = True

    def record(self, path: str, label: int) -> _Record:
        content = read_image_bytes(path)
        image = resize_image(decode_image(content, self.channels, path), self.size)
        if self.encoding is None:
            return _Record(datum_value(label, image), image.shape[:2])
        own = Path(path).suffix.lower()
        suffix = self.encoding or own or ".png"
        # Encoding a JPEG again would lose detail for nothing.
        unchanged = {own, suffix} <= {".jpg", ".jpeg"} and np.array_equal(image, decode_image(content, None, path))
        return _Record(datum_value(label, content if unchanged else encode_image(image, suffix)), image.shape[:2])


def read_classes(path: StrPath) -> list[str]:
    """Read class names from a text file, a sample submission, or a database that was packed with them."""
    names = read_labelling(path).class_names if Path(path).is_dir() else read_class_names(path)
    if names is None:
        raise CaffeError(f"{path} is not a database with class names. Give a file with one name on each line.")
    return names


def shuffled(images: ImageList, seed: int) -> ImageList:
    return images.take(permutation(random_key("pack", seed), len(images.names)).tolist())


def stratified_split(images: ImageList, fraction: float, seed: int) -> tuple[ImageList, ImageList]:
    """Hold out `fraction` of each class, to within one image, and never a class's last. Both parts keep their order."""
    if not 0 < fraction < 1:
        raise CaffeError(f"Cannot hold out a fraction of {fraction:g}. Give a number between 0 and 1, such as 0.1.")
    count = len(images.names)
    labels = np.array(images.labels or [NO_LABEL] * count)
    order = permutation(random_key("split", seed), count)
    order = order[np.argsort(labels[order], kind="stable")]
    # Walking through the classes in turn, take an image whenever the running quota passes a whole number.
    taken = np.diff(np.floor(np.arange(count + 1) * fraction + 0.5)) > 0
    _, firsts, classes = np.unique(labels[order], return_index=True, return_inverse=True)
    taken[firsts[np.bincount(classes, ~taken) == 0]] = False
    if not taken.any():
        raise CaffeError(f"A fraction of {fraction:g} of {count} images holds out none. Raise it, or add images.")
    return images.take(np.sort(order[~taken]).tolist()), images.take(np.sort(order[taken]).tolist())


def pack(
    databases: Mapping[str, ImageList],
    form: CompactFormat | DatumFormat,
    backend: str = "leveldb",
    skip_bad: bool = False,
    workers: int = 1,
) -> None:
    """Write each list of images to its database. If any fails, none is left."""
    counts = {}
    with ExitStack() as stack:
        folders = {
            path: stack.enter_context(new_database(path, Labelling(images.labels is not None, images.class_names)))
            for path, images in databases.items()
        }
        bad: list[str] = []
        for path, images in databases.items():
            before = len(bad)
            write_records(folders[path], backend, _checked_records(images, form, workers, bad, skip_bad))
            counts[path] = len(images.names) - (len(bad) - before)
        if bad:
            _report(bad, sum(counts.values()) + len(bad), skipping=skip_bad and all(counts.values()))
    for path, images in databases.items():
        kind = "unlabelled images" if images.labels is None else f"images of {len(set(images.labels))} classes"
        log.info("Packed %s %s into %s.", f"{counts[path]:,}", kind, path)


def _report(bad: list[str], total: int, skipping: bool) -> None:
    if not skipping and len(bad) in (1, total):
        many = f"None of the {total:,} images can be read. " if len(bad) > 1 else ""
        raise CaffeError(f"{many}{bad[0]}\nNothing was written." + ("" if many else " --skip_bad packs the rest."))
    for problem in bad if skipping else bad[:_BAD_IMAGES_NAMED]:
        log.warning("%s", problem)
    if not skipping:
        raise CaffeError(
            f"{len(bad):,} of {total:,} images cannot be read. The first: {bad[0]}\n"
            "Nothing was written. --skip_bad packs the rest, and names every one that it skips."
        )
    log.warning("Skipped %d of %d images. Rows of any source paired with this one must skip them too.", len(bad), total)


def _checked_records(
    images: ImageList, form: CompactFormat | DatumFormat, workers: int, bad: list[str], skip_bad: bool
) -> Iterator[tuple[bytes, bytes]]:
    """Yield the keys and values, and add the problems to `bad`."""
    first: tuple[str, tuple[int, ...]] | None = None
    records = tqdm(_records(images, form, workers), total=len(images.names), unit=" images", disable=None, leave=False)
    for number, (name, record) in enumerate(zip(images.names, records, strict=True)):
        if isinstance(record, str):
            bad.append(record)
            continue
        first = first or (name, record.size)
        if form.check_size and record.size != first[1]:
            raise CaffeError(
                f"{name} is {record.size[0]} x {record.size[1]} (height x width), but {first[0]} is {first[1][0]} x "
                f"{first[1][1]}. Give --resize_height and --resize_width, or use convert_imageset_compact."
            )
        if skip_bad or not bad:  # once the packing is bound to fail, only look for more problems
            yield record_key(number, name), record.value


def _records(images: ImageList, form: CompactFormat | DatumFormat, workers: int) -> Iterator[_Record | str]:
    """Yield each image's record, or its problem, in order, with only a few chunks in memory."""

    def record(index: int) -> _Record | str:
        try:
            return form.record(images.path(index), NO_LABEL if images.labels is None else images.labels[index])
        except CaffeError as error:
            return str(error)

    # Small files decode so quickly that more threads would only queue for the interpreter's lock.
    sample = [Path(images.path(index)) for index in range(0, len(images.names), len(images.names) // 16 + 1)]
    typical = sum(path.stat().st_size for path in sample if os.path.isfile(path)) // len(sample)  # noqa: PTH113
    workers = min(workers, 1 + typical // _BYTES_PER_WORKER)
    opencv()  # before the threads race to load it
    pending: deque[Future[list[_Record | str]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for start in range(0, len(images.names), _CHUNK):
            pending.append(pool.submit(list, map(record, range(start, min(start + _CHUNK, len(images.names))))))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
