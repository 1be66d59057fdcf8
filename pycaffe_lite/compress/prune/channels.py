"""Which channels of a net must stay or go together. Each channel has a number, and linked numbers form a unit."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

Numbers = np.ndarray  # One for each index of a blob's second axis, or of one axis of a layer's weights.


@dataclass(frozen=True, eq=False)
class Group:
    """Units that run through the same blobs, so that any of them could go in place of any other."""

    units: np.ndarray
    layers: list[str]  # Whose filters make them.


class Channels:
    def __init__(self) -> None:
        self.cuts: dict[tuple[str, int], dict[int, Numbers]] = defaultdict(dict)  # By layer and blob, then by axis.
        self.filters: dict[str, tuple[int, Numbers]] = {}  # The axis of each layer's filters, and what they make.
        self.blobs: list[Numbers] = []
        self._parents: list[int] = []
        self._shared: dict[Hashable, Numbers] = {}
        self._pins: list[tuple[Numbers, str]] = []

    def new(self, count: int) -> Numbers:
        start = len(self._parents)
        self._parents.extend(range(start, start + count))
        return np.arange(start, start + count)

    def link(self, first: Numbers, *others: Numbers) -> Numbers:
        for other in others:
            for one, another in zip(first.tolist(), other.tolist(), strict=True):
                self._parents[self._unit(another)] = self._unit(one)
        return first

    def share(self, key: Hashable, numbers: Numbers) -> None:
        """Link all that are given under one key."""
        self.link(self._shared.setdefault(key, numbers), numbers)

    def pin(self, numbers: Numbers, reason: str) -> None:
        """These must stay. `reason` completes the sentence "Its channels ..."."""
        self._pins.append((numbers, reason))

    def units(self) -> np.ndarray:
        """The unit of each number."""
        return np.array([self._unit(number) for number in range(len(self._parents))], int)

    def groups(self) -> tuple[list[Group], dict[str, str]]:
        """The units that may go, and why each layer that has others must keep them."""
        units = self.units()
        pinned = {unit: reason for numbers, reason in reversed(self._pins) for unit in units[numbers].tolist()}
        makers: dict[int, list[str]] = defaultdict(list)
        left: dict[str, str] = {}
        for layer, (_, numbers) in self.filters.items():
            for unit in dict.fromkeys(units[numbers].tolist()):
                if unit in pinned:
                    left.setdefault(layer, pinned[unit])
                else:
                    makers[unit].append(layer)
        routes: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for blob, numbers in enumerate(self.blobs):
            for unit, count in Counter(units[numbers].tolist()).items():
                routes[unit].append((blob, count))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for unit in makers:
            alike[tuple(routes[unit])].append(unit)
        return [Group(np.array(members), makers[members[0]]) for members in alike.values()], left

    def _unit(self, number: int) -> int:
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number
