"""Tables of numbers in text, as programs write them and as spreadsheets save them again."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.text import read_text
from pycaffe_lite.limits import MAX_LIST_BYTES

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)%?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_TOTALS = ("total", "sum", "average")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # A comma may be a decimal one, so in a tie it comes late.
_PADDING = ' \t,;|"\xa0\ufeff\x1a'
_SAMPLED_LINES = 40
_FORMULA = re.compile(r"'*\s*[=+\-@]")

Line = tuple[int, str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run as a formula. `read_table` takes it off."""
    return f"'{name}" if _FORMULA.match(name) and not is_number(name) else name


def _from_text(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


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
        sample = [list(map(str.strip, cells)) for _, cells in islice(self._rows(range(self.width)), _SAMPLED_LINES)]
        columns = enumerate(zip(*sample, strict=True))
        return [column for column, cells in columns if any(cells) and not any(map(is_number, cells))]

    def texts(self, column: int) -> list[str]:
        return [_from_text(cell.strip()) for _, (cell,) in self._rows([column])]

    def numbers(self, columns: Iterable[int]) -> np.ndarray:
        columns = list(columns)
        values = np.empty((len(self.lines), len(columns)), np.float32)
        for row, (number, cells) in zip(values, self._rows(columns), strict=True):
            try:
                row[:] = list(map(float, cells))
            except ValueError:
                row[:] = [self._number(cell.strip(), number) for cell in cells]
        return values

    def _number(self, cell: str, line: int) -> float:
        if not is_number(cell):
            raise CaffeError(f"{self.path}, line {line}: '{cell[:40]}' is not a number. Correct it.")
        if self.separator != ";" and _THOUSANDS.fullmatch(cell):
            raise CaffeError(f"{self.path}, line {line}: {cell} may be thousands or a fraction. Save it with no comma.")
        return float(cell.rstrip("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)

    def _rows(self, columns: Iterable[int]) -> Iterator[tuple[int, list[str]]]:
        """The cells keep their spaces, which would take longer to strip than the numbers take to read."""
        places = [self.columns[column] for column in columns]
        for number, text in self.lines:
            cells = _split(text, self.separator)
            if len(cells) <= self.columns[-1] or any(map(str.strip, cells[self.columns[-1] + 1 :])):
                raise CaffeError(
                    f"{self.path}, line {number} has {len(cells)} cells, but the table has {self.width} columns. "
                    "It may be cut off: write it again."
                )
            yield number, [cells[place] for place in places]


def read_table(path: StrPath, what: str) -> Table:
    """Leave out blank rows and columns, comments, a title, a total, and repeats of the header."""
    text = read_text(path, what, MAX_LIST_BYTES, "surrogateescape")
    lines = [line for line in enumerate(text.splitlines(), 1) if line[1].strip(_PADDING)]
    separator = _separator([text for _, text in lines[:_SAMPLED_LINES]])
    lines = [line for line in lines if line[1][0] != "#" or any(map(is_number, _cells(line[1], separator)))]
    if lines and _cells(lines[-1][1], separator)[0].lower() in _TOTALS:
        lines.pop()
    sample = [_cells(text, separator) for _, text in lines[:_SAMPLED_LINES]]
    filled = [sum(map(bool, cells)) for cells in sample]
    start = next((at for at, count in enumerate(filled) if 2 * count > max(filled)), 0)
    lines, sample = lines[start:], sample[start:]
    if not any(is_number(cell) for cells in sample for cell in cells) or (_is_header(*sample[:2]) and not sample[1:]):
        raise CaffeError(f"The {what} file {path} has no rows of numbers. Check the file.")
    columns = sorted({column for cells in sample for column, cell in enumerate(cells) if cell})
    if not _is_header(*sample[:2]):
        return Table(path, None, lines, separator, columns)
    header = [_from_text(sample[0][column]) if column < len(sample[0]) else "" for column in columns]
    return Table(path, header, [line for line in lines if line[1] != lines[0][1]], separator, columns)


def _separator(sample: list[str]) -> str:
    """The one that gives the most cells which are numbers."""
    return max(_SEPARATORS, key=lambda mark: sum(is_number(cell) for text in sample for cell in _cells(text, mark)))


def _cells(text: str, separator: str) -> list[str]:
    return [cell.strip() for cell in _split(text, separator)]


def _split(text: str, separator: str) -> list[str]:
    cells = text.split(None if separator == " " else separator)
    if '"' in text:
        with suppress(csv.Error):  # A cell of absurd length, which then is no number.
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return cells


def _is_header(cells: list[str], below: list[str] | None = None) -> bool:
    """Columns may be headed by whole numbers, as classes are."""
    numbers = list(filter(is_number, cells))
    if not numbers or cells[0].lower() == "image":
        return True
    has_no_corner = below is not None and bool(below[0]) and not cells[0]
    has_more_words = below is not None and len(numbers) < sum(map(is_number, below[1:]))
    return all(map(str.isdecimal, numbers)) and (has_no_corner or has_more_words)
