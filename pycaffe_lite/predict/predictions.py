"""A table of predictions."""

from dataclasses import dataclass, field

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.predict import files, metrics


@dataclass
class Predictions:
    """`values` has a row for each of `names`. `curve` holds the score after 1, 2, 3... passes."""

    values: np.ndarray
    names: list[str] | None = None
    class_names: list[str] | None = None
    labels: np.ndarray | None = None
    curve: list[metrics.Score] = field(default_factory=list)
    source: str = "the predictions"

    @classmethod
    def read(cls, path: StrPath) -> "Predictions":
        """Read a named or a bare CSV file, or a .npy file."""
        return cls(*files.read_predictions(path), source=str(path))

    @property
    def score(self) -> metrics.Score:
        return metrics.score(*self.labelled_rows())

    def labelled_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the labels of the rows that have one."""
        if self.labels is None or self.labels.max() < 0:
            raise CaffeError("There are no labels to score by, or the output is not class probabilities.")
        return self.values[self.labels >= 0], self.labels[self.labels >= 0]

    @property
    def column_names(self) -> list[str]:
        return self.class_names or [str(number) for number in range(self.values.shape[1])]

    @property
    def row_names(self) -> list[str]:
        return self.names or [str(number) for number in range(len(self.values))]

    def top(self, count: int = 1) -> list[list[tuple[str, float]]]:
        """Return each row's likeliest classes, with their values."""
        names = self.column_names
        return [[(names[at], float(row[at])) for at in np.argsort(-row, kind="stable")[:count]] for row in self.values]

    def save(self, path: StrPath, *, bare: bool = False, top_k: int | None = None) -> None:
        """Write a CSV file with named rows and columns, or with none if `bare`. A name in .npy gives an array."""
        if files.is_array_file(path):
            files.write_array(path, self.values)
        elif top_k:
            files.write_top(path, self.row_names, self.top(top_k))
        elif bare:
            files.write_values(path, self.values)
        else:
            files.write_values(path, self.values, self.row_names, self.column_names)
