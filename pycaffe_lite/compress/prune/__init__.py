"""Pruning. Filter methods make an ordinary, narrower model. Weight methods make a sparse one of the same shape."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune.filters import CRITERIA, Ranking
from pycaffe_lite.compress.prune.surgery import Surgery
from pycaffe_lite.compress.prune.weights import MASKERS, Weights
from pycaffe_lite.compress.tuning import fine_tune
from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats.columns import in_columns

__all__ = ["METHODS", "Pruning", "fine_tune", "prune"]

METHODS = (*CRITERIA, *MASKERS)
FAST_MULTIPLE = 8  # Floats in an AVX2 vector.


@dataclass(frozen=True, eq=False)
class Pruning:
    """What `prune` did. Printing it gives a table of the layers."""

    model: Model
    original: Model  # With the weights that its fillers gave, if it had none.
    is_sparse: bool
    kept: dict[str, np.ndarray]  # By layer, a mask over its weights if `is_sparse`, and else over its output channels.
    left: dict[str, str]  # By layer, why it could not be pruned.

    @property
    def notes(self) -> list[str]:
        noun = "weights" if self.is_sparse else "channels"
        notes = [
            f"Left alone: {', '.join(layers)}. The {noun} {reason}."
            for reason, layers in groupby(sorted(self.left, key=self.left.__getitem__), self.left.__getitem__)
        ]
        if empty := [name for name, mask in self.kept.items() if not mask.any()]:
            notes.append(f"No weight is left in {', '.join(empty)}. Lower the ratio, or use synflow.")
        if self.is_sparse:
            notes.append("Zeros save bytes, not time: they are still multiplied. For speed, use l1, l2 or fpgm.")
        elif not self.kept:
            notes.append("No filter was removed, since the layers are too narrow for so small a share.")
        return notes

    def __str__(self) -> str:
        counts = [(name, mask.size, int(mask.sum())) for name, mask in self.kept.items()]
        counts.append(("Total", sum(row[1] for row in counts), sum(row[2] for row in counts)))
        rows = [(name, f"{size:,}", f"{kept:,}", f"{kept / (size or 1):.2%}") for name, size, kept in counts]
        heading = "Layer", "Weights" if self.is_sparse else "Filters", "Kept", ""
        return "\n".join([in_columns([heading, *rows], "<>>>"), *self.notes])


def prune(
    model: Model,
    method: str,
    ratio: float | None = None,
    *,
    operations: float | None = None,
    multiple: int | None = None,
    seed: int = 0,
) -> Pruning:
    """Remove the share `ratio` of each layer's filters, or of all the weights.

    A filter method can aim at a share of the `operations` instead, and rounds widths to a `multiple`: by default 8 for
    `operations`, and 1 for `ratio`. A weight method takes a model with no weights as its fillers make it, from `seed`.
    """
    if method not in METHODS:
        raise CaffeError(f"There is no method '{method}'.{did_you_mean(method, METHODS)} Use {', '.join(METHODS)}.")
    share = operations if ratio is None else ratio
    if share is None or None not in (ratio, operations):
        raise CaffeError("Give the share to remove as either a ratio or a share of the operations.")
    if not 0 < share < 1:
        raise CaffeError(f"The share to remove is {share:g}. Give a number between 0 and 1, such as 0.4 for 40%.")
    if method in CRITERIA:
        return _prune_filters(model, method, share, ratio is None, multiple, seed)
    if ratio is None or multiple is not None:
        raise CaffeError(f"{method} zeroes single weights, which changes no width and no operation. Give only a ratio.")
    weights = Weights(model, seed)
    if not weights.values:
        raise CaffeError(f"{model.source} has no float convolution or inner product that learns, so nothing to prune.")
    masks = MASKERS[method](weights, 1 - share)
    return Pruning(weights.masked(masks), model if model.weights else weights.model, True, masks, weights.left)


def _prune_filters(model: Model, method: str, share: float, of_work: bool, multiple: int | None, seed: int) -> Pruning:
    if not model.weights:
        raise CaffeError(f"{method} ranks trained filters. Give the weights, or use snip, grasp, synflow or combined.")
    if multiple is not None and multiple < 1:
        raise CaffeError(f"The multiple is {multiple}. Give 1 or more.")
    surgery = Surgery(model)
    if not surgery.groups:
        why = "".join(f" The channels of '{name}' {reason}." for name, reason in list(surgery.left.items())[:2])
        raise CaffeError(f"{model.source} has no filter that can be removed.{why}")
    ranking = Ranking(surgery, CRITERIA[method], seed)
    stays = (
        ranking.by_operations(share, multiple or FAST_MULTIPLE) if of_work else ranking.by_ratio(share, multiple or 1)
    )
    return Pruning(surgery.cut(stays), model, False, surgery.kept(stays), surgery.left)
