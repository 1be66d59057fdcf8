"""What an integer model's layers hold, for those who build their own, and how far each is from the float model."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.conversion import Conversion
from pycaffe_lite.compress.quantise.folding import bias_shifts
from pycaffe_lite.compress.quantise.samples import Batch, Probe
from pycaffe_lite.compress.quantise.structure import inference_nodes
from pycaffe_lite.formats import atomic
from pycaffe_lite.formats.columns import in_columns
from pycaffe_lite.formats.compact import as_array
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.tables import as_text
from pycaffe_lite.layers.integer import IntegerLayer, IntegerProduct, grid_of

_COLUMNS = (
    *("in_scale", "in_zeropoint", "w_scale", "bq", "b_scale", "subq", "slope"),
    *("out_scale", "out_zeropoint", "out_min", "out_max"),
)
ENDINGS = ("_factors.npz", "_factors.csv", "_layers.csv")


def factors(model: Model) -> dict[str, dict[str, np.ndarray]]:
    """By layer. Scales are float64, which holds the product of two float32 exactly."""
    found = {}
    for layer in (node.layer for node in inference_nodes(model) if isinstance(node.layer, IntegerLayer)):
        sources, (grid, low, high) = layer.sources(), layer.result()
        own = {
            "in_scale": np.squeeze([source.scale for source in sources]),
            "in_zeropoint": np.squeeze([source.zero for source in sources]),
            **{"out_scale": grid.scale, "out_zeropoint": grid.zero, "out_min": low, "out_max": high},
        }
        if isinstance(layer, IntegerProduct):
            filters, bias, scales, *slopes = map(as_array, model.weights[layer.spec.name])
            shifts, scales = bias_shifts(bias, layer.spec.integer_param.bias_bits), scales.astype(np.float64)
            wq = filters.astype(np.int8 if layer.spec.integer_param.weight_bits <= 8 else np.int16)
            own |= {"wq": wq, "w_scale": scales, "bq": bias.astype(np.int64) >> shifts}
            own |= {"b_scale": sources[0].scale * scales * 2.0**shifts}
            own |= {"subq": sources[0].zero * wq.reshape(len(wq), -1).sum(1, dtype=np.int64)}
            own |= {"slope": slopes[0].astype(np.float64) if slopes else np.ones(len(wq))}
        found[layer.spec.name] = {name: np.asarray(value) for name, value in own.items()}
    return found


@dataclass(frozen=True)
class LayerError:
    layer: str
    type: str
    weight_bits: int | None
    input_bits: int
    output_bits: int
    relative_error: float  # The norm of the difference over that of the float blob.
    largest_error: float


def layer_errors(conversion: Conversion, model: Model, batches: Sequence[Batch]) -> list[LayerError]:
    """Each model runs from the input, so a layer's error includes those before it."""
    structure, nodes = conversion.structure, inference_nodes(model)
    names = {unit.name for unit in structure.units}
    own = [node for node in nodes if isinstance(node.layer, IntegerLayer) and node.name in names]
    wanted = Probe(conversion.model, structure.nodes, [unit.output for unit in structure.units], batches[0])
    got = Probe(model, nodes, [node.tops[0] for node in own], batches[0])
    sums, largest = np.zeros((len(own), 2)), np.zeros(len(own))
    for pair in zip(wanted.run(batches), got.run(batches), strict=True):
        for at, (unit, node, floats, rounded) in enumerate(zip(structure.units, own, *pair, strict=True)):
            if unit.output not in structure.groups[unit.output].shown:  # What is below the grid loses to a maximum.
                grid = grid_of(node.layer.spec.integer_param.output)
                floats = np.maximum(floats, (grid.lowest - grid.zero) * grid.scale)
            difference = np.abs(rounded - floats)
            sums[at] += [np.square(array).sum(dtype=np.float64) for array in (difference, floats)]
            largest[at] = max(largest[at], difference.max())
    rows = []
    for node, (error, size), worst in zip(own, sums, largest, strict=True):
        spec, options = node.layer.spec, node.layer.spec.integer_param
        bits = options.weight_bits if isinstance(node.layer, IntegerProduct) else None
        widths = bits, max(grid.bits for grid in options.input), options.output.bits
        rows.append(LayerError(spec.name, spec.type, *widths, float(np.sqrt(error / (size or 1))), float(worst)))
    return rows


def write_factors(model: Model, errors: Sequence[LayerError], prefix: StrPath) -> list[Path]:
    archive, channels, layers = paths = [Path(os.fspath(prefix) + ending) for ending in ENDINGS]
    found = factors(model)
    arrays = {f"{layer}/{name}": array for layer, own in found.items() for name, array in own.items()}
    arrays |= {f"{row.layer}/relative_error": np.asarray(row.relative_error) for row in errors}
    with atomic.atomic_path(archive) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
    _write_table(channels, ["layer", "channel", *_COLUMNS, "wq"], _channel_rows(found))
    _write_table(layers, [field.name for field in fields(LayerError)], map(astuple, errors))
    return paths


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with atomic.atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([as_text(layer), *cells] for layer, *cells in rows)


def _channel_rows(found: dict[str, dict[str, np.ndarray]]) -> Iterator[list[object]]:
    """A row for each filter, whose weights run on to the right. A sum or an average has a row for each input."""
    for layer, own in found.items():
        count = len(own["wq"]) if "wq" in own else own["in_scale"].size
        columns = [np.broadcast_to(own.get(name, ""), count).tolist() for name in _COLUMNS]
        for channel, cells in enumerate(zip(*columns, strict=True)):
            yield [layer, channel, *cells, *(own["wq"][channel].ravel().tolist() if "wq" in own else ())]


def describe(errors: Sequence[LayerError]) -> str:
    rows = [
        (row.layer, row.weight_bits or "", row.input_bits, row.output_bits, f"{row.relative_error:.2%}")
        for row in errors
    ]
    return in_columns([("Layer", "Weights", "Input", "Output", "Error"), *rows], "<>>>>")
