"""What the float net's blobs hold, and the grids that suit them."""

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.samples import Batch, Probe
from pycaffe_lite.compress.quantise.structure import Group, Structure
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.integers import Grid
from pycaffe_lite.net.wiring import Value

_KEPT_VALUES = 2**16  # Of each blob.
_SHARES = np.geomspace(1, 1 / 16, 41)  # Of the whole range.
_NARROWEST_RANGE = 1e-12


def round_away(values: np.ndarray) -> np.ndarray:
    return np.trunc(values + np.copysign(0.5, values))


def grid_for(low: float, high: float, bits: int) -> Grid:
    """The grid from `low` to `high`, moved by less than a step so that zero is on it."""
    low = min(low, 0.0)
    high = max(high, 0.0, low + _NARROWEST_RANGE)
    ends = Grid(bits, 1, 0)
    zero = round_away(np.array(high * ends.lowest - low * ends.highest) / (high - low))
    return Grid(bits, float(np.float32((high - low) / (ends.highest - ends.lowest))), int(zero))


def _is_blank(batches: Sequence[np.ndarray]) -> bool:
    """Less a mean image, blank pictures are no longer flat, but they are still all alike."""
    first = batches[0]
    are_alike = sum(map(len, batches)) > 1 and all((batch == first[0]).all() for batch in batches)
    are_pictures = first.ndim == 4 and first[0, 0].size > 1
    return are_alike or (are_pictures and all((batch == batch[:, :, :1, :1]).all() for batch in batches))


class Calibration:
    def __init__(self, model: Model, structure: Structure, batches: Sequence[Batch]) -> None:
        ends = [value for unit in structure.units for value in (*unit.head.bottoms, unit.output)]
        shown = [value for value, group in structure.groups.items() if value in group.shown]
        values = sorted({*ends, *shown}, key=lambda value: (value.producer, value.name))
        self._kept: dict[Value, list[np.ndarray]] = {value: [] for value in values}
        self._ends: dict[Value, list[float]] = {value: [] for value in values}
        self._grids: dict[tuple[Group, int], Grid] = {}
        self.means: dict[Value, np.ndarray] = {}  # Over the records.
        rng = np.random.default_rng(0)
        probe = Probe(model, structure.nodes, values, batches[0])
        if all(_is_blank([batch[name] for batch in batches]) for name in probe.input_names):
            raise CaffeError(f"{model.source}: the data to calibrate on is blank, or one record repeated. Check it.")
        self.weights = probe.net.read_weights()  # In their true shapes, which old files do not keep.
        for arrays in probe.run(batches):
            for value, array in zip(values, arrays, strict=True):
                if array.ndim < 2 or not array.size:
                    raise CaffeError(f"{model.source}: '{value.name}' has no channels, so it cannot be quantised.")
                self._ends[value] += [float(array.min()), float(array.max())]
                if not np.isfinite(self._ends[value][-2:]).all():
                    raise CaffeError(f"{model.source}: '{value.name}' is not finite. Check the weights and the data.")
                self._kept[value].append(array.ravel()[rng.integers(array.size, size=_KEPT_VALUES // len(batches) + 1)])
                self.means[value] = self.means.get(value, 0) + array.mean(0) / len(batches)

    def grid(self, group: Group, bits: int) -> Grid:
        if (group, bits) not in self._grids:
            self._grids[group, bits] = self._best_grid(group, bits)
        return self._grids[group, bits]

    def _best_grid(self, group: Group, bits: int) -> Grid:
        """Few bits are better spent on common values than on the rare large ones, except in a net's scores."""
        ends = [end for value in group.shown for end in self._ends[value]]
        low, high = min(ends), max(ends)
        if bits > 8 or not group.readers:
            return grid_for(low, high, bits)
        kept = np.concatenate([part for value in self._kept if value in group.shown for part in self._kept[value]])

        def squared_error(grid: Grid) -> float:
            steps = np.clip(np.rint(kept / grid.scale), grid.lowest - grid.zero, grid.highest - grid.zero)
            return float(np.square(steps * grid.scale - kept).sum(dtype=np.float64))

        reaches = (max(-low, high) * _SHARES).tolist()
        return min((grid_for(max(low, -reach), min(high, reach), bits) for reach in reaches), key=squared_error)
