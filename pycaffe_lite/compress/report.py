"""What a model costs and scores, before and after."""

import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from pycaffe_lite.compress.model import Model
from pycaffe_lite.data.feed import FEED_TYPES
from pycaffe_lite.formats.columns import in_columns
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.specs import input_layer
from pycaffe_lite.net.summary import summarise
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.predict.predictor import Predictor
from pycaffe_lite.proto import caffe_pb2

_SECONDS, _FEWEST_PASSES = 0.5, 5


@dataclass(frozen=True)
class Figures:
    bytes: int  # Of the weights file.
    multiply_adds: int  # For one record.
    seconds: float  # For one forward pass of a batch, without reading the data.
    batch_size: int
    accuracy: float | None  # None if the net has no labelled TEST data of its own.
    records: int  # That the accuracy is over.


@dataclass(frozen=True)
class Report:
    before: Figures
    after: Figures

    def __str__(self) -> str:
        before, after = self.before, self.after
        rows = [
            ("", "Before", "After", ""),
            _row("Weights file (bytes)", before.bytes, after.bytes, "{:,}".format),
            _row("Multiply-adds a record", before.multiply_adds, after.multiply_adds, "{:,}".format),
            _row(
                f"Time for a batch of {after.batch_size} (ms)",
                before.seconds,
                after.seconds,
                lambda s: f"{s * 1e3:.3f}",
            ),
        ]
        if before.accuracy is not None and after.accuracy is not None:
            change = f"{100 * (after.accuracy - before.accuracy):+.2f} points"
            rows.append(
                (f"Accuracy on {after.records:,} records", f"{before.accuracy:.2%}", f"{after.accuracy:.2%}", change)
            )
        else:
            rows.append(("Accuracy", "-", "-", "the net has no labelled TEST data"))
        return in_columns(rows, "<>><")


def compare(before: Model, after: Model) -> Report:
    return Report(*measure([before, after]))


def measure(models: Sequence[Model]) -> list[Figures]:
    """The models are timed in turn, pass by pass, so that a busy machine slows them alike."""
    nets = [_on_one_batch(model) for model in models]
    figures = []
    for model, net, seconds in zip(models, nets, _median_seconds(nets), strict=True):
        batch_size = (next(iter(net.blobs.values())).shape or (1,))[0]
        multiply_adds = sum(layer.multiply_adds for layer in summarise(net)) // batch_size
        figures.append(Figures(file_size(model), multiply_adds, seconds, batch_size, *accuracy(model)))
    return figures


def file_size(model: Model) -> int:
    with tempfile.TemporaryDirectory() as folder:
        model.save_weights(path := Path(folder, "weights.caffemodel"))
        return path.stat().st_size


def accuracy(model: Model) -> tuple[float | None, int]:
    """On each record of the net's own TEST data, and how many there are."""
    net = model.build()
    classifies = any(layer.type in ("Accuracy", "SoftmaxWithLoss") for layer in model.net.layer)
    if net.inputs or not net.feeds or not classifies:
        return None, 0
    predictions = Predictor(model.net, net.read_weights()).predict()
    return (None, 0) if predictions.labels is None else (predictions.score.accuracy, predictions.score.rows)


def _on_one_batch(model: Model) -> Net:
    """The TEST net with inputs in place of its data layers, filled with their first batch."""
    whole, layers = model.build(), select_layers(model.net, caffe_pb2.TEST)
    sources = [top for feed in whole.feeds for top in feed.spec.top]
    batch = whole.forward(sources) if sources else {}
    for index, layer in enumerate(layers):
        if layer.type in FEED_TYPES:
            layers[index] = input_layer(layer.name, {top: batch[top].shape for top in layer.top})
    net = replace(model, net=caffe_pb2.NetParameter(state=model.net.state, layer=layers)).build()
    for name in sources:
        net.blobs[name].data[...] = batch[name]
    net.forward()  # The first pass compiles.
    return net


def _median_seconds(nets: Sequence[Net]) -> list[float]:
    samples: list[list[float]] = [[] for _ in nets]
    end = time.perf_counter() + _SECONDS * len(nets)
    while len(samples[0]) < _FEWEST_PASSES or time.perf_counter() < end:
        for net, own in zip(nets, samples, strict=True):
            start = time.perf_counter()
            net.forward()
            own.append(time.perf_counter() - start)
    return list(map(median, samples))


def _row(label: str, before: float, after: float, show: Callable[[float], str]) -> tuple[str, str, str, str]:
    if before == after or not (before and after):
        return label, show(before), show(after), ""
    return (
        label,
        show(before),
        show(after),
        f"{max(before / after, after / before):.2f}x {'less' if after < before else 'more'}",
    )
