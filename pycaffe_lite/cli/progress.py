"""The progress bar of a training run. It shows only on a terminal."""

from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from pycaffe_lite.solver.observers import Observer
from pycaffe_lite.solver.solver import Solver

_FORMAT = "{percentage:3.0f}% |{bar}| {n}/{total}{desc}, {remaining} left"


class _Bar(tqdm, Observer):
    solver: Solver | None = None

    @property
    def format_dict(self) -> dict[str, object]:
        fields = super().format_dict
        if self.solver is not None and fields["rate"]:
            images = fields["rate"] * self.solver.rows_an_iteration
            fields["prefix"] = f", loss {self.solver.smoothed_loss:.4g}, {images:,.0f} images/s"
        return fields

    def on_iteration(self, solver: Solver) -> None:
        self.solver = solver
        self.update()


@contextmanager
def showing_progress(solver: Solver) -> Iterator[None]:
    layout = {"bar_format": _FORMAT, "smoothing": 0.05, "leave": False, "dynamic_ncols": True}
    with (
        _Bar(
            total=solver.param.max_iter, initial=solver.iter, disable=None if solver.team.is_root else True, **layout
        ) as bar,
        solver.observed_by([bar]),
    ):
        yield
