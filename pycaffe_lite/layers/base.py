"""The two kinds of layer, and what they may ask of the net."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.proto import caffe_pb2

Filler = Callable[[Shape, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Weight:
    """One of a layer's blobs. The solver never touches one that is not `learnable`, whatever `lr_mult` says."""

    shape: Shape
    fill: Filler
    learnable: bool = True
    bound: float | None = None  # Each update clips the values to plus or minus this.
    optional: bool = False  # A weights file may end before this blob, which then keeps its values.


class Context(Protocol):
    """What the net offers a layer while it traces `forward`."""

    @property
    def weights(self) -> Sequence[Tensor]:
        """The layer's blobs, as `declare` listed them."""

    def uniform(self, shape: Shape) -> Tensor:
        """Numbers in [0, 1), new at each pass: a function of the seed, the layer, the phase and the draw."""

    def state(self, shape: Shape) -> Tensor:
        """The layer's memory between passes, which is no blob: zeros until `update` writes to it."""

    def update(self, weight: Tensor, value: Tensor) -> None:
        """Overwrite one of `weights`, or the `state`, at the end of each forward pass, as running statistics need."""

    def check_labels(self, labels: Tensor, classes: int, ignored: int | None) -> None:
        """Make the pass fail, naming the record, if a label is neither a whole number below `classes` nor `ignored`."""


class BaseLayer:
    """What the net knows about any layer."""

    bottoms: ClassVar[tuple[int, int | None]] = (1, 1)  # The fewest and the most.
    tops: ClassVar[tuple[int, int | None]] = (1, 1)
    options: ClassVar[tuple[str, ...]] = ()  # The `*_param` fields that it reads.
    is_loss: ClassVar[bool] = False  # If so, the first top may be unnamed, and its loss weight defaults to 1.

    def __init__(self, spec: caffe_pb2.LayerParameter, phase: int) -> None:
        self.spec = spec
        self.phase = phase

    @classmethod
    def variant(cls, spec: caffe_pb2.LayerParameter) -> type[BaseLayer]:
        """The class that carries out `spec`, for a type name that stands for more than one kind of layer."""
        return cls

    def declare(self, *bottoms: Shape) -> list[Weight]:
        """The layer's blobs, given the shapes of its bottoms. Called again after a reshape, which must keep them."""
        return []


class GraphLayer(BaseLayer, ABC):
    """A layer written as tensor arithmetic. Its backward pass, fusion and GPU form all follow from `forward`."""

    @abstractmethod
    def forward(self, net: Context, *args: Any, **kwargs: Any) -> Tensor | Sequence[Tensor]:
        """Return the tops, given the bottoms as positional tensors. Raise CaffeError if they do not fit the layer."""


class HostBlob(Protocol):
    """A blob as pycaffe shows it: contiguous NumPy arrays in Caffe's order."""

    @property
    def data(self) -> np.ndarray: ...

    @property
    def diff(self) -> np.ndarray: ...

    @property
    def shape(self) -> Sequence[int]: ...

    def reshape(self, *shape: int) -> None: ...


Blobs = Sequence[HostBlob]


class HostLayer(BaseLayer):
    """A layer that runs in Python between the compiled parts of a net, with the methods of a pycaffe Python layer.

    It is for work that reads files, has effects, or whose shapes depend on the data. It may reshape its tops in
    `forward`. `backward` overwrites the diffs of its bottoms, and adds to those of its `blobs`.
    """

    blobs: Blobs = ()  # Set by the net before `setup`, from `declare`.
    seed = 0  # Set by the net before `setup`.
    passes = 0  # How many passes came before this one; set by the net before `forward`.

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        """Called once."""

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        """Give the tops their shapes. Called before every `forward`."""

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        """Fill the tops."""

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """Fill the diffs of the bottoms for which `propagate_down` is true."""
