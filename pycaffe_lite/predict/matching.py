"""Matches the rows and columns of prediction files with each other, and with labels."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pycaffe_lite.data.feed import open_list
from pycaffe_lite.data.sources import open_source
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import is_database
from pycaffe_lite.formats.folders import read_image_folder
from pycaffe_lite.formats.lists import NO_LABEL, ImageList
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.predict.predictions import Predictions


def aligned(tables: Sequence[Predictions]) -> list[Predictions]:
    """Put each table in the order of the first that has names. One without names is taken to be in that order."""
    if not tables:
        raise CaffeError("No predictions were given.")
    by_row = next((table for table in tables if table.names), tables[0])
    by_column = next((table for table in tables if table.class_names), tables[0])
    result = []
    for table in tables:
        values = table.values
        if table.names and by_row.names:
            values = values[_places(by_row.names, table.names, f"{table.source} has no row", by_row.source)]
        if table.class_names and by_column.class_names:
            lack = f"{table.source} has no column"
            values = values[:, _places(by_column.class_names, table.class_names, lack, by_column.source)]
        for axis, (kind, other) in enumerate({"rows": by_row, "columns": by_column}.items()):
            if table.values.shape[axis] != other.values.shape[axis]:
                raise CaffeError(
                    f"{table.source} has {table.values.shape[axis]:,} {kind}, but {other.source} has "
                    f"{other.values.shape[axis]:,}. Predict the same images and classes for each."
                )
        result.append(Predictions(values, by_row.names, by_column.class_names, by_row.labels, source=table.source))
    return result


def labelled(table: Predictions, path: StrPath) -> Predictions:
    """Return the table with the labels that a list, a database or class folders give its rows."""
    has_class_names = table.column_names != Predictions(table.values).column_names
    known = _read_labels(path, table.class_names if has_class_names else None)
    if known.labels is None:
        raise CaffeError(f"{path} has no labels. Give a list with a label on each line, class folders or a database.")
    labels = np.array(known.labels)
    if table.names:
        labels = labels[_places(table.names, known.names, f"{path} has no label for", table.source)]
    elif len(labels) != len(table.values):
        raise CaffeError(
            f"{table.source} has {len(table.values):,} unnamed rows, but {path} has {len(labels):,} labels. "
            "Predict without --iterations, or with --format=named."
        )
    if has_class_names and known.class_names:
        columns = _places(known.class_names, table.column_names, f"{table.source} has no column", str(path))
        labels = np.where(labels < 0, NO_LABEL, columns[labels])
    if labels.max() >= table.values.shape[1]:
        raise CaffeError(
            f"{path} has the label {labels.max()}, but {table.source} has {table.values.shape[1]} classes."
        )
    return replace(table, labels=labels)


def _read_labels(path: StrPath, class_names: list[str] | None) -> ImageList:
    if not is_database(path):
        return read_image_folder(path, class_names) if Path(path).is_dir() else open_list(str(path), "", class_names)
    source = open_source(path, channels=1)
    try:
        records = range(source.records)
        labels = [source.labels([at])[0] for at in records] if source.labelling.labelled else None
        return ImageList("", list(map(source.name, records)), labels, source.labelling.class_names)
    finally:
        source.close()


def _places(wanted: Sequence[str], given: Sequence[str], lack: str, owner: str) -> np.ndarray:
    """Find each wanted name: in full, or else without its folders. Names that repeat are paired in order."""
    if wanted == given:
        return np.arange(len(given))
    keys, others = _keys(wanted), _keys(given)
    places = {key: at for at, key in enumerate(others)}
    if missing := [key for key in keys if key not in places]:
        keys, others = (_keys([name.rpartition("/")[2] for name in names]) for names in (wanted, given))
        places = {key: at for at, key in enumerate(others)}
        if any(repeats for _, repeats in keys + others) or not all(key in places for key in keys):
            more = f" (nor {len(missing) - 1:,} more)" if len(missing) > 1 else ""
            raise CaffeError(f"{lack} '{missing[0][0]}'{more} of {owner}. Check that the two belong together.")
    return np.array([places[key] for key in keys])


def _keys(names: Sequence[str]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    keys = []
    for name in (unicodedata.normalize("NFKC", name.strip()) for name in names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys
