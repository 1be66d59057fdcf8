"""pycaffe's private members, which know blobs and layers by number. Converters and visualisers use them."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from pycaffe_lite.net.blob import Blob


class Numbering:
    blobs: OrderedDict[str, Blob]
    blob_loss_weights: OrderedDict[str, float]
    inputs: list[str]
    outputs: list[str]
    _layers: list[Any]

    _blob_names = property(lambda self: list(self.blobs))
    _blobs = property(lambda self: list(self.blobs.values()))
    _blob_loss_weights = property(lambda self: list(self.blob_loss_weights.values()))
    _inputs = property(lambda self: self._numbers(self.inputs))
    _outputs = property(lambda self: self._numbers(self.outputs))

    def _bottom_ids(self, layer: int) -> list[int]:
        return self._numbers(self._layers[layer].spec.bottom)

    def _top_ids(self, layer: int) -> list[int]:
        return self._numbers(self._layers[layer].spec.top)

    def _numbers(self, names: Iterable[str]) -> list[int]:
        return list(map(self._blob_names.index, names))
