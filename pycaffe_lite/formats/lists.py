"""List files: an image and its label on each line, as people, Windows and spreadsheets write them."""

import csv
import functools
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats.images import IMAGE_SUFFIXES
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.text import read_text
from pycaffe_lite.limits import MAX_LIST_BYTES

log = logging.getLogger(__name__)

NO_LABEL = -1

_GAP = r"[\s,;|]"
_SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES))
_QUOTED_ROW = re.compile(rf"""(["'])(.+?)\1(?:{_GAP}+(.*))?""")
_IMAGE_ROW = re.compile(rf"(.*(?:{_SUFFIX}))(?:{_GAP}+(.*))?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_SEVERAL_LABELS = re.compile(rf"""^["']?{_NUMBER.pattern}["']?{_GAP}|^[^"].*[\t,;|]|^".*"{_GAP}""")
_PADDING = " \t,;|\xa0\ufeff\x1a"
_MAX_HEADING_ROWS = 5
_NAME_COLUMNS = ("image", "img", "id", "image_id", "file", "filename")


@dataclass(frozen=True)
class ImageList:
    """Image files under `root`. `labels` is None if they have none, and `class_names` if the labels have no names."""

    root: str
    names: list[str]
    labels: list[int] | None = None
    class_names: list[str] | None = None

    def path(self, index: int) -> str:
        return _join(self.root, self.names[index])

    def take(self, indices: Iterable[int]) -> "ImageList":
        indices = list(indices)
        labels = None if self.labels is None else [self.labels[index] for index in indices]
        return ImageList(self.root, [self.names[index] for index in indices], labels, self.class_names)


class _Row(NamedTuple):
    line: int
    name: str
    label: str


def read_lines(path: StrPath, what: str) -> list[tuple[int, str]]:
    """Return the lines that hold something, trimmed, with their numbers."""
    # A file name need not be UTF-8; the escapes turn back into its bytes when it is opened.
    try:
        lines = read_text(path, what, MAX_LIST_BYTES, "surrogateescape").splitlines()
    except UnicodeDecodeError as error:
        raise CaffeError(f"The {what} file {path} is not text, or is cut off. Save it as UTF-8.") from error
    return [(number, text) for number, line in enumerate(lines, 1) if (text := line.strip(_PADDING))]


def read_image_list(path: StrPath, root: StrPath = "", class_names: Sequence[str] | None = None) -> ImageList:
    """Read a list of images under `root`. Words as labels are numbered by `class_names`, or else in sorted order."""
    root = os.fspath(root)
    rows = [
        _split(number, text, root)
        for number, text in read_lines(path, "list")
        if not text.startswith("#") or Path(root, _split(number, text, root).name).is_file()
    ]
    rows = _without_headings(rows, root, path)
    if not rows:
        raise CaffeError(f"The list {path} names no images. Write one on each line, as in: cats/1.jpg 0")
    rows = _with_names_first(rows, root)
    names = [row.name for row in rows]
    known = None if class_names is None else list(class_names)
    if not any(row.label for row in rows):
        return ImageList(root, names, None, known)

    first_rows = {row.label: row for row in reversed(rows)}
    places = {label: f"{path}, line {row.line}" for label, row in sorted(first_rows.items(), key=lambda item: item[1])}
    numbers, known = _number_labels(places, known)
    return ImageList(root, names, [numbers[row.label] for row in rows], known)


def read_class_names(path: StrPath) -> list[str]:
    """Read class names, one on each line, or from the header of a sample submission."""
    lines = [text for _, text in read_lines(path, "class")]
    names = _submission_classes(lines[: _MAX_HEADING_ROWS + 2]) or [_unquote(line) for line in lines]
    if not names:
        raise CaffeError(f"{path} names no classes. Write one on each line, or give a sample submission.")
    if len(set(names)) < len(names):
        raise CaffeError(f"{path} names the class '{max(names, key=names.count)}' twice. Name each class once.")
    return names


def number_classes(places: dict[str, str], class_names: list[str] | None) -> tuple[dict[str, int], list[str]]:
    """Number the classes in `places`, which says where each was met. Return the numbers and the class table."""
    composed = functools.partial(unicodedata.normalize, "NFC")  # macOS spells accents in folder names differently
    if class_names is None:
        by_value = all(name.isdecimal() for name in places)
        class_names = sorted(set(map(composed, places)), key=lambda name: (int(name) if by_value else 0, name))
        plain: dict[str, str] = {}
        for name in class_names:
            if (twin := plain.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)) != name:
                log.warning("'%s' and '%s' are taken as two classes. If they are one, spell them alike.", twin, name)
    known = {composed(name): number for number, name in enumerate(class_names)}
    for name, place in places.items():
        if composed(name) not in known:
            hint = did_you_mean(name, class_names) or " Add it to them."
            raise CaffeError(f"{place}: '{name}' is not among the {len(class_names)} given classes.{hint}")
    return {name: known[composed(name)] for name in places}, class_names


def _submission_classes(lines: list[str]) -> list[str]:
    """Return the class columns of the table's header, or nothing if the lines are not such a table."""
    separator = max(",;\t", key="".join(lines).count)
    rows = [
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
        for line in lines
    ]
    for row, below in zip(rows, [*rows[1:], None], strict=False):
        name_columns = [cell for cell in row if cell.lower() in _NAME_COLUMNS]
        heads_numbers = len(rows) == 1 if below is None else len(below) == len(row) and _NUMBER.match(below[-1])
        if len(row) > 2 and (name_columns or heads_numbers):
            row.remove((name_columns or row)[0])
            return row
    return []


def _join(root: str, name: str) -> str:
    # Caffe joins the two as text, so a name that starts with a slash is under the root if it is found there.
    joined = f"{root}/{name}" if root else name
    is_absolute = name[:1] == "/" or name[1:2] == ":"
    return name if is_absolute and not Path(joined).exists() else joined


def _split(number: int, text: str, root: str) -> _Row:
    if match := _QUOTED_ROW.fullmatch(text):
        name, label = match[2].replace(match[1] * 2, match[1]), match[3]
    elif match := _IMAGE_ROW.fullmatch(text):
        name, label = match.groups()
    else:
        name, label = _split_by_looking(text, root)
    return _Row(number, name.strip().replace("\\", "/"), label or "")


def _split_by_looking(text: str, root: str) -> tuple[str, str]:
    """With no image suffix to go by, the name is the longest start of the line that is a file."""
    for end in reversed([*(gap.start() for gap in re.finditer(f"{_GAP}+", text)), len(text)]):
        if os.path.isfile(_join(root, text[:end])):  # noqa: PTH113 (Path raises on a name that is too long)
            return text[:end], text[end:].strip(_PADDING)
    name, *label = re.split(f"{_GAP}+", text, maxsplit=1)
    return name, "".join(label)


def _without_headings(rows: list[_Row], root: str, path: StrPath) -> list[_Row]:
    """Drop a title and a header: first rows that name no file and do not look like the rows below."""
    for count, row in enumerate(rows[: _MAX_HEADING_ROWS + 1]):
        shares_label = row.label and any(other.label == row.label for other in rows[count + 1 : count + 1000])
        looks_like_data = shares_label or (_NUMBER.fullmatch(row.label) and not _IMAGE_ROW.fullmatch(rows[-1].name))
        if looks_like_data or _IMAGE_ROW.fullmatch(row.name) or os.path.isfile(_join(root, row.name)):  # noqa: PTH113
            if count:
                log.info("%s: the images start at line %d; what is above is taken as a heading.", path, row.line)
            return rows[count:]
    return rows if len(rows) > 1 else []


def _with_names_first(rows: list[_Row], root: str) -> list[_Row]:
    """A label before the file name reads as part of the name, which then is no file."""
    if any(row.label for row in rows) or os.path.isfile(_join(root, rows[0].name)):  # noqa: PTH113
        return rows
    for separator in "\t,; ":
        cells = [(row.line, *row.name.partition(separator)) for row in rows]
        turned = [_Row(line, name.strip(), label.strip()) for line, label, _, name in cells]
        if all(row.name for row in turned) and os.path.isfile(_join(root, turned[0].name)):  # noqa: PTH113
            return turned
    return rows


def _unquote(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1].replace(text[0] * 2, text[0]).strip() if quoted else text


def _number_labels(places: dict[str, str], class_names: list[str] | None) -> tuple[dict[str, int], list[str] | None]:
    """Return the number of each label as it is written, and the class table."""
    for label, place in places.items():
        if not _unquote(label):
            raise CaffeError(f"{place} has no label, but other lines do. Give every image a label, or none.")
        if _SEVERAL_LABELS.search(label):
            raise CaffeError(
                f"{place} has several values after the file name ({label[:40]}). "
                "A list takes one label a line; for more, use an HDF5Data layer."
            )
    bare = {label: _unquote(label) for label in places}
    words = [label for label in places if not _NUMBER.fullmatch(bare[label])]
    if not words and not (class_names and set(bare.values()) <= set(class_names)):
        return {label: _whole_number(bare[label], place, class_names) for label, place in places.items()}, class_names
    if class_names is None and len(words) < len(places):
        raise CaffeError(
            f"{places[words[0]]}: the label '{bare[words[0]]}' is a word, but other labels are numbers. "
            "Correct it, or name all the classes with --classes."
        )
    numbers, class_names = number_classes({bare[label]: place for label, place in places.items()}, class_names)
    return {label: numbers[bare[label]] for label in places}, class_names


def _whole_number(text: str, place: str, class_names: list[str] | None) -> int:
    value = float(text)
    if not value.is_integer() or abs(value) >= 2**31:
        raise CaffeError(f"{place}: the label {text} is not a 32-bit whole number. For other targets, use HDF5Data.")
    if class_names is not None and value >= len(class_names):
        raise CaffeError(f"{place}: the label {text} is past the {len(class_names)} given classes, which count from 0.")
    return int(value)
