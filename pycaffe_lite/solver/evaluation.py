"""Score a net on its data, always from the first record."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.sources import FeedLayer
from pycaffe_lite.mpi.team import ALONE, Team
from pycaffe_lite.net.net import Net

BATCHES_WITHOUT_RECORDS = 50  # Caffe's default, for a source whose length is unknown.
MOST_VALUES_LISTED = 128

Outputs = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    """Each output and the loss, averaged over the batches."""

    outputs: dict[str, np.ndarray]
    loss: float
    coverage: str


def evaluate(
    net: Net,
    batches: int | None = None,
    on_batch: Callable[[int, Outputs], None] = lambda number, outputs: None,
    team: Team = ALONE,
) -> Evaluation:
    """Run `batches` batches, or else every record exactly once. The ranks of a team take turns."""
    if net.engine.states or not all(isinstance(node.layer, FeedLayer) for node in net.engine.nodes if node.is_source):
        team = ALONE  # A batch depends on those before it.
    feed = net.feeds[0].feed if net.feeds else None
    size = feed.batch_size if feed else 1
    for layer in net.feeds:
        if len(layer.spec.top) > 1 and not layer.feed.labelled:
            raise CaffeError(f"{layer.feed.source} has no labels, so it cannot be scored. Use predict, or add labels.")
    total = batches * size if batches else feed.records if feed else BATCHES_WITHOUT_RECORDS
    sums: dict[str, np.ndarray] = {}
    loss = 0.0
    net.passes, net.pass_stride = team.rank, team.size
    for number in range(team.rank, -(-total // size), team.size):
        rows = min(size, total - number * size)
        loss += rows * (net.engine.forward(net.engine.whole) if rows == size else _forward_short(net, rows))
        outputs = read_outputs(net)
        on_batch(number, outputs)
        _add(sums, {name: values.astype(np.float64) * rows for name, values in outputs.items()})
    parts, sums = team.exchange((loss, sums)), {}
    for _, part in parts:
        _add(sums, part)
    loss = sum(part for part, _ in parts)
    means = {name: np.asarray(values / total) for name, values in sums.items()}
    return Evaluation(means, loss / total, _coverage(total, feed.records) if feed else f"{total:,} batches")


def _add(sums: dict[str, np.ndarray], terms: Outputs) -> None:
    for name, term in terms.items():
        earlier = sums.get(name, np.zeros_like(term))
        sums[name] = earlier + term if earlier.shape == term.shape else np.asarray(_mean(earlier) + _mean(term))


def _forward_short(net: Net, rows: int) -> float:
    try:
        return net.engine.forward(net.engine.whole, rows)
    except CaffeError as error:
        raise CaffeError(
            f"{error}\nThis was in the last batch, of {rows} rows. For whole batches, set test_iter or --iterations."
        ) from error


def read_outputs(net: Net) -> dict[str, np.ndarray]:
    return {name: net.blobs[name].values.copy(net.blobs[name].shape) for name in net.outputs}


def scores(outputs: Outputs) -> Iterator[tuple[str, float]]:
    """Each value with its output's name. A large output gives only its mean."""
    for name, values in outputs.items():
        if values.size > MOST_VALUES_LISTED:
            yield name, _mean(values)
        else:
            yield from ((name, value) for value in values.reshape(-1).tolist())


def score_lines(net: Net, outputs: Outputs) -> Iterator[str]:
    """`name = value`, in Caffe's words."""
    for name, value in scores(outputs):
        if (size := outputs[name].size) > MOST_VALUES_LISTED:
            yield f"{name} = {value:g} (the mean of {size:,} values)"
        elif weight := net.blob_loss_weights[name]:
            yield f"{name} = {value:g} (* {weight:g} = {weight * value:g} loss)"
        else:
            yield f"{name} = {value:g}"


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else 0.0


def _coverage(seen: int, records: int) -> str:
    if seen < records:
        return f"the first {seen:,} of {records:,} records ({seen / records:.0%})"
    return f"all {records:,} records" + ("" if seen == records else f", {seen / records:.3g} times over")
