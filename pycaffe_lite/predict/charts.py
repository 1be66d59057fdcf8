"""Pictures of training and of predictions. They need the `plot` extra."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats.atomic import atomic_path, check_output
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.predict.metrics import Score, confusion
from pycaffe_lite.predict.predictions import Predictions

log = logging.getLogger(__name__)

_SUFFIXES = (".png", ".svg", ".pdf", ".jpg")
_STYLE = {
    "text.parse_math": False,  # A class name may hold a $.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "font.size": 9,
    "legend.frameon": False,
}
_MAX_DRAWN_CLASSES = 200
_MAX_COUNTED_CLASSES = 20
_MAX_NAME_LENGTH = 36


def check_picture(path: StrPath) -> None:
    """Fail now if a chart could not be written later."""
    require("matplotlib", "plot")
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise CaffeError(f"Cannot draw {path}. Give a name that ends in one of: {', '.join(_SUFFIXES)}.")
    check_output(path)


@contextmanager
def chart(path: StrPath, width: float, height: float) -> Iterator[Any]:
    """Yield a figure of this size in inches, and save it."""
    check_picture(path)
    with require("matplotlib", "plot").rc_context(_STYLE):
        figure = require("matplotlib.figure", "plot").Figure((width, height), dpi=100, layout="constrained")
        yield figure
        with atomic_path(path) as temporary:
            figure.savefig(temporary)
    log.info("Wrote %s.", path)


def draw_passes(curve: Sequence[Score], path: StrPath) -> None:
    """Draw log loss and accuracy against the number of passes."""
    measures = {"Log loss": [score.log_loss for score in curve], "Accuracy": [score.accuracy for score in curve]}
    with chart(path, 8, 2.8) as figure:
        for axes, (name, values) in zip(figure.subplots(1, 2), measures.items(), strict=True):
            axes.plot(range(1, len(values) + 1), values, marker="o", markevery=[0, -1])
            axes.set(title=f"{name}: {values[0]:.4f} to {values[-1]:.4f}", xlabel="Passes")
            axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def draw_confusion(predictions: Predictions, path: StrPath) -> None:
    """Draw where each class's rows went. Of very many classes, those with most rows are drawn."""
    score, (values, labels) = predictions.score, predictions.labelled_rows()
    sizes = np.bincount(labels, minlength=values.shape[1])
    met = np.union1d(labels, values.argmax(axis=1))
    drawn = np.sort(met[np.argsort(-sizes[met], kind="stable")[:_MAX_DRAWN_CLASSES]])
    counts = confusion(values, labels, drawn)
    shares = counts / np.maximum(sizes[drawn], 1)[:, None]
    names = [_drawable(predictions.column_names[at]) for at in drawn]
    side = max(5.5, 3 + 0.085 * len(drawn))
    with chart(path, side + 0.8, side) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(shares, "Blues", vmin=0, vmax=1), label="Share of the true class", shrink=0.5)
        axes.set(title=f"{score.rows:,} rows: {score}", xlabel="Predicted", ylabel="True")
        size = 9 if len(drawn) <= _MAX_COUNTED_CLASSES else 5.5
        axes.set_xticks(range(len(drawn)), names, rotation=90, fontsize=size)
        axes.set_yticks(range(len(drawn)), names, fontsize=size)
        axes.grid(False)
        for y, x in np.argwhere(counts) if len(drawn) <= _MAX_COUNTED_CLASSES else ():
            colour = "white" if shares[y, x] > 0.5 else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", color=colour, fontsize=7)


def _drawable(name: str) -> str:
    name = name.encode(errors="replace").decode()
    return (
        name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH // 2]}…{name[-_MAX_NAME_LENGTH // 2 :]}"
    )
