"""One prediction, in batches that any process may compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from pycaffe_lite.capacity import require_room
from pycaffe_lite.data.feed import Prefetcher
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.lists import NO_LABEL
from pycaffe_lite.net.net import Net
from pycaffe_lite.predict import metrics
from pycaffe_lite.predict.head import Head
from pycaffe_lite.predict.predictions import Predictions
from pycaffe_lite.predict.rows import Rows


@dataclass
class Part:
    """The results of a run of batches. `totals` has a row of `metrics.totals` for each number of passes."""

    values: np.ndarray
    labels: np.ndarray
    totals: np.ndarray


@dataclass
class Job:
    """However `range(rows.batches)` is shared out, `join` of the parts in order gives the same values, bit for bit."""

    nets: Sequence[Net]
    head: Head
    rows: Rows
    label: str | None
    class_names: list[str] | None

    def __post_init__(self) -> None:
        shape = self.nets[0].blobs[self.head.blob].shape
        if shape[:1] != (self.rows.batch_size,):
            raise CaffeError(
                f"Blob '{self.head.blob}' has shape {shape}, not a row for each of the {self.rows.batch_size} records "
                "of a batch. Choose another with --blob."
            )
        self.columns = prod(shape[1:])
        if not self.head.gives_probabilities or not self.label or prod(self.rows.shapes[self.label][1:]) != 1:
            self.label = None

    def share(self, worker: int, workers: int) -> range:
        """The batches of one among several workers."""
        return range(self.rows.batches * worker // workers, self.rows.batches * (worker + 1) // workers)

    def run(self, batches: range, progress: Callable[[int], object] | None = None) -> Part:
        """`progress` is told the number of images after each step."""
        rows, span = self.rows, self.rows.span(batches)
        require_room(4 * len(span) * self.columns + 24 * rows.passes)
        part = Part(
            np.empty((len(span), self.columns), np.float32), np.full(len(span), NO_LABEL), np.zeros((rows.passes, 3))
        )
        prefetcher = Prefetcher(rows)
        try:
            for batch in batches:
                own = rows.span(range(batch, batch + 1))
                place = slice(own.start - span.start, own.stop - span.start)
                total = np.zeros((len(own), self.columns))
                for turn in range(rows.passes):
                    step = batch * rows.passes + turn
                    inputs = dict(zip(rows.tops, prefetcher.get(step, 1), strict=True))
                    for net in self.nets:
                        net.passes = step
                        outputs = net.forward(
                            [self.head.blob], None, None, **{name: inputs[name] for name in net.inputs}
                        )
                        total += outputs[self.head.blob].reshape(-1, self.columns)[: len(own)]
                    if self.label and not turn:
                        part.labels[place] = self._checked_labels(inputs[self.label].ravel()[: len(own)], own)
                    if self.label:
                        part.totals[turn] += metrics.totals(total, part.labels[place])
                    if progress:
                        progress(len(own))
                self._refuse(~np.isfinite(total.sum(axis=1)), own, "gives NaN or infinity. Check it and the weights.")
                part.values[place] = total / (rows.passes * len(self.nets))
        finally:
            prefetcher.close()
        return part

    def join(self, parts: Sequence[Part]) -> Predictions:
        values = parts[0].values if len(parts) == 1 else np.concatenate([part.values for part in parts])
        labels = np.concatenate([part.labels for part in parts])
        is_labelled = labels.max() >= 0
        names_fit = self.class_names is not None and len(self.class_names) == self.columns
        return Predictions(
            values,
            self.rows.main.names(0, self.rows.count),
            self.class_names if names_fit else None,
            labels if is_labelled else None,
            list(map(metrics.Score.of_totals, np.sum([part.totals for part in parts], axis=0))) if is_labelled else [],
        )

    def _checked_labels(self, labels: np.ndarray, own: range) -> np.ndarray:
        labels = np.where(labels == self.head.ignored_label, NO_LABEL, labels)
        is_bad = (labels >= self.columns) | (labels < NO_LABEL) | (labels != np.floor(labels))
        problem = f"has the label {labels[is_bad.argmax()]:g}, but the classes are 0 to {self.columns - 1}. Correct it."
        self._refuse(is_bad, own, problem)
        return labels

    def _refuse(self, is_bad: np.ndarray, own: range, problem: str) -> None:
        if is_bad.any():
            feed = self.rows.main
            raise CaffeError(f"Record '{feed.names(own[is_bad.argmax()], 1)[0]}' of {feed.source} {problem}")
