"""The rows to predict, pass after pass, from one or more feeds in step."""

from dataclasses import dataclass

import numpy as np

from pycaffe_lite.data.feed import Feed, ImageFeed
from pycaffe_lite.errors import CaffeError


@dataclass
class Rows:
    """Step `s` is pass `s % passes` of batch `s // passes`.

    A batch has all its passes in a run, so its images are decoded once and nothing is kept between batches. A row's
    augmentation depends on the seed, its number and the pass: not on the batch size, nor on how many passes follow.
    """

    feeds: list[Feed]
    tops: list[str]  # Of all the feeds, end to end.
    passes: int
    iterations: int | None = None

    def __post_init__(self) -> None:
        self.main = next((feed for feed in self.feeds if isinstance(feed, ImageFeed)), self.feeds[0])
        self.batch_size, records = self.main.batch_size, self.main.records
        for feed in self.feeds:
            if feed.records != records:
                raise CaffeError(
                    f"{feed.source} has {feed.records:,} records and {self.main.source} has {records:,}, but their "
                    "rows go together. Rebuild them from the same list."
                )
        self.count = self.iterations * self.batch_size if self.iterations else records
        self.batches = -(-self.count // self.batch_size)
        self._samples_a_pass = -(-self.count // records) * records

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return dict(zip(self.tops, (shape for feed in self.feeds for shape in feed.shapes), strict=True))

    def batch(self, step: int) -> list[np.ndarray]:
        """The last batch is filled up from the start."""
        batch, turn = divmod(step, self.passes)
        draw = turn * self._samples_a_pass + batch * self.batch_size
        return [array for feed in self.feeds for array in feed.batch(draw)]

    def span(self, batches: range) -> range:
        """The rows of a run of batches."""
        return range(self.count)[batches.start * self.batch_size : batches.stop * self.batch_size]
