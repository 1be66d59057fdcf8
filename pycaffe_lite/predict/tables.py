"""Tables of numbers in text, as programs write them and as spreadsheets save them again."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.text import read_text
from pycaffe_lite.limits import MAX_LIST_BYTES

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)%?", re.IGNORECASE)
_SEPARATORS = ("\t", ";", "|", ",", " ")  # A comma may be a decimal one, so the others come first.
_SAMPLED_LINES = 40

Line = tuple[int, str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


@dataclass
class Table:
    """The lines stay text until they are asked for, since a list of cells takes many times the memory."""

    path: StrPath
    header: list[str] | None
    lines: list[Line]
    separator: str
    columns: list[int]  # Those that hold something.

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def text_columns(self) -> list[int]:
        _, cells = next(self._rows())
        return [column for column, cell in enumerate(cells) if cell and not is_number(cell)]

    def texts(self, column: int) -> list[str]:
        return [cells[column] for _, cells in self._rows()]

    def numbers(self, columns: Iterable[int], blank: float | None = None) -> np.ndarray:
        """An empty cell is an error, unless `blank` gives its value."""
        columns = list(columns)
        values = np.empty((len(self.lines), len(columns)), np.float32)
        for row, (number, cells) in zip(values, self._rows(), strict=True):
            chosen = [cells[column] for column in columns]
            try:
                row[:] = list(map(float, chosen))
            except ValueError:
                row[:] = [self._number(cell, number, blank) for cell in chosen]
        return values

    def _number(self, cell: str, line: int, blank: float | None) -> float:
        if not cell and blank is not None:
            return blank
        if not is_number(cell):
            raise CaffeError(f"{self.path}, line {line}: '{cell[:40]}' is not a number. Correct it.")
        return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        for number, text in self.lines:
            cells = _cells(text, self.separator)
            if len(cells) <= self.columns[-1] or any(cells[self.columns[-1] + 1 :]):
                raise CaffeError(
                    f"{self.path}, line {number} has {len(cells)} cells, but the table has {self.width} columns. "
                    "It may be cut off: write it again."
                )
            yield number, [cells[column] for column in self.columns]


def read_table(path: StrPath, what: str) -> Table:
    """Leave out blank rows and columns, comments, a title, and repeats of the header."""
    text = read_text(path, what, MAX_LIST_BYTES, "surrogateescape")
    lines = [line for line in enumerate(text.splitlines(), 1) if line[1].strip(' \t,;|"\xa0\ufeff\x1a')]
    try:
        separator = _separator([text for _, text in lines[:_SAMPLED_LINES]])
        sample = [_cells(text, separator) for _, text in lines[:_SAMPLED_LINES]]
    except csv.Error as error:
        raise CaffeError(f"{path} is not a table: {error}. Check the file.") from error
    start = next((at for at, cells in enumerate(sample) if _has_numbers(cells)), len(sample))
    if start == len(sample):
        raise CaffeError(f"The {what} file {path} has no rows of numbers. Check the file.")
    above = sample[start - 1] if start else []
    if _counts_classes(sample[start]) and len(sample) > start + 1:
        above, start = sample[start], start + 1
    header = above if 2 * sum(map(bool, above)) > sum(map(bool, sample[start])) else None
    used = [header or [], *(cells for cells in sample[start:] if _has_numbers(cells))]
    columns = sorted({column for cells in used for column, cell in enumerate(cells) if cell})
    heading = lines[start - 1][1] if header else None
    rows = [line for line in islice(lines, start, None) if line[1] != heading and not _is_comment(line[1], separator)]
    if header is not None:
        header = [header[column] if column < len(header) else "" for column in columns]
    return Table(path, header, rows, separator, columns)


def _separator(sample: list[str]) -> str:
    """The one that gives the most cells which are numbers."""
    counts = Counter(
        {mark: sum(is_number(cell) for text in sample for cell in _cells(text, mark)) for mark in _SEPARATORS}
    )
    exact = [mark for mark in _SEPARATORS[:3] if counts[mark]]
    return (exact or [counts.most_common(1)[0][0]])[0]


def _cells(text: str, separator: str) -> list[str]:
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True)) if '"' in text else None
    return [cell.strip() for cell in cells or text.split(None if separator == " " else separator)]


def _has_numbers(cells: list[str]) -> bool:
    numbers = sum(map(is_number, cells))
    return (numbers > 0 and 2 * numbers >= sum(map(bool, cells))) or (numbers > 1 and cells[0] != "image")


def _counts_classes(cells: list[str]) -> bool:
    """A header of classes whose names are numbers."""
    return "image" in (cell.lower() for cell in cells)


def _is_comment(text: str, separator: str) -> bool:
    return text.startswith("#") and not _has_numbers(_cells(text, separator))
