"""Filter pruning: rank each layer's filters, decide how many stay, and cut out the rest."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from pycaffe_lite.compress.prune.channels import Group
from pycaffe_lite.compress.prune.surgery import Surgery
from pycaffe_lite.errors import CaffeError

Criterion = Callable[[np.ndarray, np.random.Generator], np.ndarray]  # From a row for each filter to its score.


def distance_to_others(filters: np.ndarray) -> np.ndarray:
    """FPGM's score (He et al., 2019). The filters nearest to the geometric median have the lowest."""
    products = filters @ filters.T
    squares = np.diag(products)
    return np.sqrt(np.maximum(squares[:, None] + squares - 2 * products, 0)).sum(1)


CRITERIA: dict[str, Criterion] = {
    "l1": lambda filters, _: np.abs(filters).sum(1),
    "l2": lambda filters, _: np.linalg.norm(filters, axis=1),
    "fpgm": lambda filters, _: distance_to_others(filters),
    "random_filters": lambda filters, rng: rng.random(len(filters)),
}


class Ranking:
    """The units of each group, best first. A unit that spans layers has a vote of equal weight from each."""

    def __init__(self, surgery: Surgery, criterion: Criterion, seed: int) -> None:
        self._surgery, rng = surgery, np.random.default_rng(seed)
        totals = np.zeros(len(surgery.units))
        for name, (axis, numbers) in surgery.channels.filters.items():
            filters = np.moveaxis(np.asarray(surgery.weights[name][0], np.float64), axis, 0)
            scores = criterion(filters.reshape(len(numbers), -1), rng)
            np.add.at(totals, surgery.units[numbers], scores / (scores.mean() or 1))
        self._order = {group: group.units[np.argsort(-totals[group.units], kind="stable")] for group in surgery.groups}

    def keeping(self, counts: dict[Group, int]) -> np.ndarray:
        stays = np.ones(len(self._surgery.units), bool)
        for group, count in counts.items():
            stays[self._order[group][count:]] = False
        return stays[self._surgery.units]

    def by_ratio(self, ratio: float, multiple: int) -> np.ndarray:
        """Each group loses this share, as nearly as a whole multiple allows, and none is emptied."""

        def count(size: int) -> int:
            return min(_sizes(size, multiple), key=lambda allowed: abs(allowed - size * (1 - ratio)))

        return self.keeping({group: count(len(group.units)) for group in self._surgery.groups})

    def by_operations(self, share: float, multiple: int) -> np.ndarray:
        """Raise the ratio until this share of the work is gone, narrowing one group at a time.

        Of groups that are due at one ratio, those that tie fewer layers together go first, since they cost less
        accuracy. A width below `multiple` saves little time, so it waits until the others are four times as thin.
        """
        steps = sorted(
            (-(before + after) / len(group.units) / (4 if after < multiple else 1), len(group.layers), -number, after)
            for number, group in enumerate(self._surgery.groups)
            for before, after in pairwise(_sizes(len(group.units), multiple) + _below(len(group.units), multiple))
        )

        def after_steps(count: int) -> np.ndarray:
            return self.keeping({self._surgery.groups[-number]: width for *_, number, width in steps[:count]})

        def removed(count: int) -> float:
            return 1 - self._surgery.share_of_work(after_steps(count))

        needed = bisect_left(range(len(steps) + 1), share, key=removed)
        if needed > len(steps):
            raise CaffeError(
                f"At most {removed(len(steps)):.2%} of this net's operations can be removed, not {share:.2%}. "
                "Ask for less."
            )
        return after_steps(needed)


def _sizes(size: int, multiple: int) -> list[int]:
    """The widths that a group may have, from the widest down."""
    return [size, *range((size - 1) // multiple * multiple, 0, -multiple)]


def _below(size: int, multiple: int) -> list[int]:
    return list(range(min(size, multiple) - 1, 0, -1))
