"""Memory as a plan sees it: buffers that get an address late, and strided views of them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

Shape = tuple[int, ...]
Order = tuple[int, ...]  # Axes from the outermost in memory to the innermost.


@dataclass(eq=False, slots=True)
class Buffer:
    """A run of 32-bit words. Without `storage` it is temporary, and the plan finds it a place."""

    size: int
    storage: Any = None  # A flat float32 array of the device.
    # Set when the contents change only between runs, and rarely: whoever must then ask the plan to refresh.
    owner: Hashable | None = None
    filled: int | None = None  # How many words hold anything, if not all. It only guides where the buffer is put.


def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1) if ndim > 2 else tuple(range(ndim))


@dataclass(frozen=True, slots=True)
class View:
    """An array inside a buffer. Axes are in Caffe's order; strides are in words, and 0 on axes of length 1."""

    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape, order: Order | None = None, buffer: Buffer | None = None, offset: int = 0) -> View:
        """Lay `shape` out without gaps, in C order unless `order` says otherwise."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = step if shape[axis] > 1 else 0
            step *= shape[axis]
        return View(buffer or Buffer(step), shape, tuple(strides), offset)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def order(self) -> Order:
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -(self.strides[axis] or 1 << 62)))

    def is_dense(self, order: Order | None = None) -> bool:
        return self.strides == View.dense(self.shape, order).strides

    def distinct(self) -> View:
        """The view without the axes along which it repeats."""
        return replace(self, shape=tuple(n if step else 1 for n, step in zip(self.shape, self.strides, strict=True)))

    def narrow(self, axis: int, start: int, length: int) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] if length > 1 else 0
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def transpose(self, axes: Sequence[int]) -> View:
        return View(self.buffer, tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes), self.offset)

    def broadcast(self, shape: Shape) -> View:
        return View(self.buffer, shape, (0,) * (len(shape) - len(self.shape)) + self.strides, self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in C order under another shape, or None if that takes a copy."""
        if 0 in shape:
            return View.dense(shape, buffer=self.buffer)
        runs = [(length, stride) for length, (stride,) in collapse(self.shape, [self.strides])]
        strides, (left, step) = [], (1, 0)
        for length in reversed(shape):
            if length > 1 and left == 1 and runs:
                left, step = runs.pop()
            if left % length:
                return None
            strides.append(step if length > 1 else 0)
            left, step = left // length, step * length
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def pixel_pitch(self) -> int | None:
        """The distance between pixels, if all the pixels of the batch are evenly spaced."""
        axes = (0, *range(2, len(self.shape)))
        runs = collapse([self.shape[a] for a in axes], [[self.strides[a] for a in axes]])
        return None if len(runs) > 1 else runs[0][1][0] if runs else 0


def collapse(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, tuple[int, ...]]]:
    """Merge neighbouring axes that every array walks as one; return each axis's length and its stride in each array."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if length == 1:
            continue
        if axes and all(outer == inner * length for outer, inner in zip(axes[-1][1], steps, strict=True)):
            axes[-1] = (axes[-1][0] * length, steps)
        else:
            axes.append((length, steps))
    return axes
