"""Log loss and accuracy. A negative label marks a row that has none."""

from dataclasses import dataclass

import numpy as np

_CLIP = 1e-15  # Kaggle's


@dataclass(frozen=True)
class Score:
    log_loss: float
    accuracy: float
    rows: int

    @classmethod
    def of_totals(cls, totals: np.ndarray) -> "Score":
        loss, hits, rows = totals.tolist()
        return cls(loss / rows, hits / rows, round(rows))

    def __str__(self) -> str:
        return f"log loss = {self.log_loss:.4f}, accuracy = {self.accuracy:.4f}"


def score(probabilities: np.ndarray, labels: np.ndarray) -> Score:
    """Score rows of class probabilities as Kaggle does: renormalised, and clipped at 1e-15."""
    return Score.of_totals(totals(np.asarray(probabilities), np.asarray(labels)))


def totals(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the summed loss, the hits and the count of the labelled rows. Those of several batches add up."""
    known = labels >= 0
    probabilities, labels = probabilities[known], labels[known].astype(np.int64)
    hits = np.count_nonzero(probabilities.argmax(axis=1) == labels)
    return np.array([losses(true_shares(probabilities, labels)).sum(), hits, len(labels)])


def true_shares(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the share of each row that its label has."""
    own = probabilities[np.arange(len(labels)), labels]
    return own / np.maximum(probabilities.sum(axis=1, dtype=np.float64), np.finfo(np.float64).tiny)


def losses(shares: np.ndarray) -> np.ndarray:
    return -np.log(np.clip(shares, _CLIP, 1 - _CLIP))


def confusion(probabilities: np.ndarray, labels: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Count the rows of each true class (down) by their likeliest class (across), for all classes or for some."""
    classes = np.arange(probabilities.shape[1]) if classes is None else classes
    guesses = probabilities.argmax(axis=1)
    return np.array([np.bincount(guesses[labels == one], minlength=probabilities.shape[1])[classes] for one in classes])
