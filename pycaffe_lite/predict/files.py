"""Prediction files: CSV, as we write it and as spreadsheets save it again, and .npy."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.atomic import atomic_path
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.tables import Table, as_text, read_table

_NAME_HEADING = "image"


def is_array_file(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".npy"


def write_array(path: StrPath, values: np.ndarray) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.save(file, values)


def write_values(
    path: StrPath, values: np.ndarray, names: Sequence[str] | None = None, columns: Sequence[str] = ()
) -> None:
    """Without `names`, this is the fork's file."""
    rows: Iterator[list[str]] = ([f"{value:.7g}" for value in row.tolist()] for row in values)
    if names is not None:
        named = ([as_text(name), *row] for name, row in zip(names, rows, strict=True))
        rows = chain([[_NAME_HEADING, *map(as_text, columns)]], named)
    _write_rows(path, rows)


def write_top(path: StrPath, names: Sequence[str], tops: Sequence[Sequence[tuple[str, float]]]) -> None:
    header = [f"{kind}_{rank + 1}" for rank in range(len(tops[0])) for kind in ("class", "probability")]
    rows = (
        [as_text(name), *(cell for label, value in top for cell in (as_text(label), f"{value:.7g}"))]
        for name, top in zip(names, tops, strict=True)
    )
    _write_rows(path, chain([[_NAME_HEADING, *header]], rows))


def _write_rows(path: StrPath, rows: Iterable[Sequence[str]]) -> None:
    with atomic_path(path) as temporary, temporary.open("w", -1, "utf-8", "surrogateescape", "") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def read_predictions(path: StrPath) -> tuple[np.ndarray, list[str] | None, list[str] | None]:
    """Return the values, and the names of the rows and of the columns where the file has them."""
    values, names, columns = (_read_array(path), None, None) if is_array_file(path) else _read_csv(path)
    if (is_bad := ~((values >= 0) & np.isfinite(values)).all(axis=1) | ~values.any(axis=1)).any():
        row = f"'{names[is_bad.argmax()]}'" if names else is_bad.argmax() + 1
        raise CaffeError(f"Row {row} of {path} is not probabilities: it is empty, negative or not finite. Correct it.")
    return values, names, columns


def _read_array(path: StrPath) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, "r")  # A header that promises more than the file holds fails here.
    except (OSError, ValueError, EOFError) as error:
        raise CaffeError(f"Cannot read {path} as a NumPy array: {error}. Check the file.") from error
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise CaffeError(f"{path} is {values.dtype} {values.shape}. Predictions are rows of numbers.")
    return np.array(values, np.float32)


def _read_csv(path: StrPath) -> tuple[np.ndarray, list[str] | None, list[str] | None]:
    table = read_table(path, "predictions")
    if table.header is None and not table.text_columns:
        return table.numbers(range(table.width)), None, None
    at = _name_column(table)
    notes = table.text_columns if table.header and len(table.lines) > 2 else []
    wanted = sorted(set(range(table.width)) - {at, *notes})
    columns = None if table.header is None else [table.header[column] for column in wanted]
    names = None if at is None else [cell.replace("\\", "/") for cell in table.texts(at)]
    if names and not all(names):
        raise CaffeError(f"{path}, line {table.lines[names.index('')][0]} has no image name. Correct it.")
    return table.numbers(wanted), names, columns


def _name_column(table: Table) -> int | None:
    headings = [cell.lower() for cell in table.header or ()]
    if headings[1:3] == ["class_1", "probability_1"]:
        raise CaffeError(f"{table.path} has only the likeliest classes. Predict again without --top_k.")
    if _NAME_HEADING in headings:
        return headings.index(_NAME_HEADING)
    return table.text_columns[0] if table.text_columns else 0 if headings[0] in ("", "id") else None
