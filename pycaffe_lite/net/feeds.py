"""What a net knows about the files that its rows come from."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from pycaffe_lite.data.feed import Feed
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import GraphLayer
from pycaffe_lite.layers.sources import FeedLayer
from pycaffe_lite.net.tracing import LabelCheck
from pycaffe_lite.net.wiring import Node, Value

logger = logging.getLogger(__name__)

Origins = dict[Value, list[FeedLayer]]


def trace_rows(nodes: Sequence[Node], shapes: Mapping[Value, Shape]) -> Origins:
    """Find the data layers behind each value's rows, and refuse rows that would drift apart."""
    origins: Origins = {}
    for node in nodes:
        groups = [origins[value] for value in node.bottoms if origins[value]]
        lengths = [shapes[value][0] for value in node.bottoms if origins[value]]
        stacks_rows = bool(node.tops) and shapes[node.tops[0]][:1] == (sum(lengths),)
        if isinstance(node.layer, GraphLayer) and node.tops and len(set(lengths)) == 1 and not stacks_rows:
            for ours, theirs in combinations(groups, 2):
                _check_in_step(node, [layer.feed for layer in ours], [layer.feed for layer in theirs])
        found = [node.layer] if isinstance(node.layer, FeedLayer) else [layer for group in groups for layer in group]
        origins |= {top: list(dict.fromkeys(found)) if shapes[top] else [] for top in node.tops}
    return origins


def _check_in_step(node: Node, ours: list[Feed], theirs: list[Feed]) -> None:
    one, other = ours[0], theirs[0]
    if {feed.records for feed in ours}.isdisjoint(feed.records for feed in theirs):
        raise node.error(
            f"it pairs the rows of {one.source} ({one.records:,} records) with those of {other.source} "
            f"({other.records:,}), which would drift apart. Rebuild them from the same list."
        )
    start = np.arange(one.batch_size)
    if len(ours) == len(theirs) == 1 and not np.array_equal(one.order.positions(start), other.order.positions(start)):
        logger.warning(
            "Layer '%s' pairs the rows of %s and %s, which are read in different orders. "
            "If rows belong together, give both the same shuffle and rand_skip.",
            *(node.name, one.source, other.source),
        )


def bad_label(check: LabelCheck, labels: np.ndarray, origins: Origins) -> CaffeError | None:
    """The error for the first label that has no class."""
    labels = labels.reshape(-1)
    is_good = (labels >= 0) & (labels < check.classes) & (np.floor(labels) == labels) | (labels == check.ignored)
    if is_good.all():
        return None
    first = int(np.argmin(is_good))
    row = first * check.rows // labels.size
    place = f"row {row} of the batch"
    layers = origins[check.node.bottoms[min(1, len(check.node.bottoms) - 1)]]
    if len(layers) == 1 and check.rows <= (feed := layers[0].feed).batch_size:
        place = f"record '{feed.names(layers[0].passes * feed.batch_size + row, 1)[0]}' of {feed.source}"
    return check.node.error(
        f"{place} has the label {labels[first]:g}, but the {check.classes} classes are 0 to {check.classes - 1}. "
        "Number the labels from 0, raise num_output, or set ignore_label."
    )
