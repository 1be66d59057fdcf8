"""Mixes the probabilities of several models, and chooses the mixture on labelled rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.predict.matching import aligned
from pycaffe_lite.predict.metrics import losses, true_shares
from pycaffe_lite.predict.predictions import Predictions

_STEPS = np.concatenate([np.geomspace(0.001, 0.04, 8), np.linspace(0.05, 0.95, 19)])
_MAX_ROUNDS = 200
_LEAST_GAIN = 1e-6
_TEMPERATURES = (0.1, 10.0)


def mixture_weights(weights: Sequence[float] | np.ndarray | None, count: int) -> np.ndarray:
    """Return the weights as shares of 1. By default they are equal."""
    shares = np.ones(count) if weights is None else np.array(weights, np.float64)
    if shares.shape != (count,) or not (np.isfinite(shares).all() and shares.min() >= 0 and shares.any()):
        raise CaffeError(f"The weights are {shares.tolist()}. Give {count}, none negative and not all 0.")
    return shares / shares.sum()


def fuse(
    tables: Sequence[Predictions], weights: Sequence[float] | np.ndarray | None = None, temperature: float = 1
) -> Predictions:
    """Return the weighted mean of the tables' renormalised rows, matched by name, at a `temperature`."""
    if not _TEMPERATURES[0] <= temperature <= _TEMPERATURES[1]:
        raise CaffeError("The temperature is {:g}. Give one from {:g} to {:g}.".format(temperature, *_TEMPERATURES))
    tables = aligned(tables)
    mixed = np.zeros(tables[0].values.shape)
    for table, weight in zip(tables, mixture_weights(weights, len(tables)), strict=True):
        mixed += table.values * (weight / table.values.sum(axis=1, keepdims=True, dtype=np.float64))
    return replace(tables[0], values=_tempered(mixed, temperature).astype(np.float32), source="the ensemble")


def greedy_weights(tables: Sequence[Predictions]) -> np.ndarray:
    """Start from the best table, and keep mixing in the one, at the weight, that lowers the log loss most.

    Each step dilutes the earlier ones, so what is returned is each table's share of the final mixture.
    """
    tables = aligned(tables)
    shares = np.array([true_shares(*table.labelled_rows()) for table in tables])
    weights = np.eye(len(tables))[losses(shares).mean(axis=1).argmin()]
    for _ in range(_MAX_ROUNDS):
        mixed = weights @ shares
        trials = np.array([losses(mixed + step * (shares - mixed)).mean(axis=1) for step in _STEPS])
        if trials.min() > losses(mixed).mean() - _LEAST_GAIN:
            break
        step, table = np.unravel_index(trials.argmin(), trials.shape)
        weights *= 1 - _STEPS[step]
        weights[table] += _STEPS[step]
    return weights


def best_temperature(table: Predictions) -> float:
    """Return the temperature with the lowest log loss. Above 1, it softens a model that is too sure."""
    values, labels = table.labelled_rows()
    with np.errstate(divide="ignore"):
        logs = np.log(values / values.max(axis=1, keepdims=True), dtype=np.float32)
    low, high = _TEMPERATURES
    while high / low > 1.0001:  # The loss has one minimum.
        trials = np.geomspace(low, high, 4)[1:3]
        lower, upper = (losses(true_shares(np.exp(logs / trial), labels)).mean() for trial in trials.tolist())
        low, high = (low, trials[1]) if lower < upper else (trials[0], high)
    return float(np.sqrt(low * high))


def _tempered(values: np.ndarray, temperature: float) -> np.ndarray:
    powers = np.power(values, 1 / temperature, dtype=np.float64)
    return powers / powers.sum(axis=1, keepdims=True)
