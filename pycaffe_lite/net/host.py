"""A layer that runs in Python, with its blobs."""

from pycaffe_lite.layers.base import HostLayer
from pycaffe_lite.layers.sources import FeedLayer
from pycaffe_lite.net.blob import Blob
from pycaffe_lite.net.draws import Draws
from pycaffe_lite.net.wiring import Node


class HostStage:
    def __init__(self, node: Node, blobs: dict[str, Blob]) -> None:
        assert isinstance(node.layer, HostLayer)
        self.node, self.layer = node, node.layer
        self.bottoms = [blobs[value.name] for value in node.bottoms]
        self.tops = [blobs[value.name] for value in node.tops]

    def forward(self, draws: Draws, rows: int | None) -> None:
        layer = self.layer
        layer.passes = draws.current
        for top in self.tops:
            if top not in self.bottoms:
                top.values.pending = None  # What a later layer made of it in place.
        if isinstance(layer, FeedLayer):
            layer.stride = draws.stride
        with self.node.blamed():
            layer.reshape(self.bottoms, self.tops)
            layer.forward(self.bottoms, self.tops)
        if rows is not None and isinstance(layer, FeedLayer):
            for top in self.tops:
                top.reshape(min(rows, top.shape[0]), *top.shape[1:])

    def loss(self) -> float:
        weighted = zip(self.node.tops, self.tops, strict=True)
        return sum(value.loss_weight * float(top.data.sum()) for value, top in weighted if value.loss_weight)
