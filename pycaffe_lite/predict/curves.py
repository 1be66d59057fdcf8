"""The curves of training runs, from their metrics files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.tables import read_table
from pycaffe_lite.predict.charts import chart
from pycaffe_lite.solver.metrics import COLUMNS

_TOTAL, _RATE, _TRAIN = "total_loss", "lr", "train"
_PANELS_A_ROW = 3
_MAX_PANELS = 24


class Curve(NamedTuple):
    run: str
    net: str
    name: str
    iterations: np.ndarray
    values: np.ndarray

    def best(self) -> tuple[int, float] | None:
        """The iteration and the value of a test's best result: the lowest of a loss, the highest of anything else."""
        finite = np.flatnonzero(np.isfinite(self.values))
        if self.net == _TRAIN or not finite.size:
            return None
        at = finite[(np.argmin if "loss" in self.name.lower() else np.argmax)(self.values[finite])]
        return int(self.iterations[at]), float(self.values[at])


def read_curves(paths: Sequence[StrPath]) -> list[Curve]:
    runs = [Path(path).stem.removesuffix("_metrics") for path in paths]
    runs = runs if len(set(runs)) == len(runs) else list(map(str, paths))
    return [curve for path, run in zip(paths, runs, strict=True) for curve in _read_run(path, run)]


def _read_run(path: StrPath, run: str) -> list[Curve]:
    table = read_table(path, "metrics")
    header = [cell.lower() for cell in table.header or ()]
    if not set(COLUMNS) <= set(header):
        raise CaffeError(
            f"{path} lacks the columns {', '.join(COLUMNS)}. Give the PREFIX_metrics.csv of a training run."
        )
    iteration, net, name, value = map(header.index, COLUMNS)
    points: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)
    for *key, (x, y) in zip(table.texts(net), table.texts(name), table.numbers([iteration, value]), strict=True):
        points[key[0], key[1]][x] = y
    return [Curve(run, net, name, *np.array(sorted(pairs.items())).T) for (net, name), pairs in points.items()]


def by_panel(curves: Sequence[Curve], names: Sequence[str] = ()) -> dict[str, list[Curve]]:
    """Group the curves of `names`. The default is all, but for a lone loss, which the smoothed total repeats."""
    panels: dict[str, list[Curve]] = defaultdict(list)
    for curve in curves:
        panels[curve.name].append(curve)
    for name in names:
        if name not in panels:
            raise CaffeError(
                f"There is no metric '{name}'.{did_you_mean(name, panels) or f' Choose from {[*panels]}.'}"
            )
    losses = [name for name in panels if "loss" in name.lower() and name != _TOTAL]
    repeated = losses if len(losses) == 1 and _TOTAL in panels else []
    chosen = names or sorted((name for name in panels if name not in repeated), key=lambda name: name == _RATE)
    if len(chosen) > _MAX_PANELS:
        raise CaffeError(f"There are {len(chosen)} metrics. Choose at most {_MAX_PANELS} with --metric.")
    return {name: panels[name] for name in chosen}


def draw_curves(panels: Mapping[str, Sequence[Curve]], path: StrPath) -> None:
    """Draw a panel for each metric, with each test's best result marked."""
    across = min(len(panels), _PANELS_A_ROW)
    down = -(-len(panels) // across)
    runs = list(dict.fromkeys(curve.run for curves in panels.values() for curve in curves))
    with chart(path, max(3.8 * across, 6), 3.2 * down) as figure:
        for number, (name, curves) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(down, across, number, title=name, xlabel="Iteration")
            _draw_panel(axes, curves, runs)


def _draw_panel(axes: Any, curves: Sequence[Curve], runs: list[str]) -> None:
    has_tests = any(curve.net != _TRAIN for curve in curves)
    nets = [_TRAIN, *sorted({curve.net for curve in curves} - {_TRAIN})]
    lines, labels = [], []
    for curve in curves:
        colour = f"C{runs.index(curve.run) if len(runs) > 1 else nets.index(curve.net)}"
        style = {"alpha": 0.45, "linewidth": 1} if curve.net == _TRAIN and has_tests else {}
        lines += axes.plot(curve.iterations, curve.values, color=colour, **style)
        labels.append(f"{curve.run} {curve.net}" if len(runs) > 1 else curve.net)
        if best := curve.best():
            axes.plot(*best, "o", color=colour, markeredgecolor="black")
            labels[-1] += f": best {best[1]:.4g} at {best[0]:,}"
    if len(curves) > 1 or has_tests:
        axes.legend(lines, labels, fontsize=8)
    axes.locator_params(axis="x", nbins=5)
    values = np.concatenate([curve.values for curve in curves])
    values = values[np.isfinite(values)]
    if "loss" in curves[0].name.lower() and values.size:  # The first iterations would flatten the rest.
        low, usual = values.min(), np.percentile(values, 85)
        if low < usual and values.max() > (top := usual + 1.5 * (usual - low)):
            axes.set_ylim(low - 0.05 * (top - low), top)
