"""pycaffe-lite predict"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pycaffe_lite.cli.command import argument, flag
from pycaffe_lite.cli.parsing import UsageError
from pycaffe_lite.cli.running import Phase, SharedCommand
from pycaffe_lite.errors import CaffeError

if TYPE_CHECKING:
    from pycaffe_lite.mpi.team import Team
    from pycaffe_lite.predict.job import Job, Part
    from pycaffe_lite.predict.predictions import Predictions

log = logging.getLogger(__name__)

_SHOWN_ROWS = 20


class Command(SharedCommand):
    """Predict a row for each image, with the net's own preprocessing. Where there are labels, score the result.

    Examples:
      pycaffe-lite predict --model=train_valid.prototxt --weights=best.caffemodel cat.jpg dog.jpg
      pycaffe-lite predict --model=train_valid.prototxt --weights=a.caffemodel,b.caffemodel --passes=16 \\
          --outfile=submission.csv test/
    """

    images: list[str] = argument("Image files, or one folder, list or database. Default: the net's own data.", [])
    model: str = flag("The net's prototxt. The one for training will do.")
    weights: list[str] = flag("The trained weights. The outputs of several are averaged.")
    outfile: str | None = flag("The file to write: CSV, or an array if it ends in .npy.", None)
    format: Literal["named", "bare"] | None = flag(
        "A CSV file with named rows and columns, or the fork's with numbers alone. Default: bare with --label_number, "
        "--score_index or --iterations.",
        None,
    )
    top_k: int | None = flag("Give only this many of the likeliest classes.", None, minimum=1)
    passes: int = flag("How many randomly augmented passes to average.", 1, minimum=1)
    random_seed: int = flag("Decides the augmentation.", 0)
    blob: str | None = flag("The blob to write. Default: the probabilities of the main classifier.", None)
    score_index: int | None = flag("Choose by place among the outputs, in alphabetical order.", None, minimum=0)
    label_number: int | None = flag("How many values a row should have, as a check.", None, minimum=1)
    iterations: int | None = flag("Run this many batches, wrapping round, as the fork does.", None, minimum=1)
    classes: str | None = flag(
        "The class names: a file with one on each line, a sample submission or a database. Default: those packed "
        "with the net's data.",
        None,
    )
    root: str = flag("The folder that a list's names are under.", "")
    transform: str = flag('Settings that replace those of transform_param, as in "mirror: true".', "")
    batch_size: int | None = flag("Default: the data layer's.", None, minimum=1)
    curve: str | None = flag("Draw log loss and accuracy against passes in this picture.", None)
    confusion: str | None = flag("Draw the confusion matrix in this picture.", None)
    phase: Phase = flag("The net's phase.", "TEST")

    def run_on(self, team: "Team") -> None:
        from pycaffe_lite.data.packing import read_classes
        from pycaffe_lite.predict.predictor import Predictor
        from pycaffe_lite.proto import caffe_pb2

        if team.is_root:
            self._check_outputs()
        predictor = Predictor(
            self.model,
            self.weights,
            blob=self.blob,
            score_index=self.score_index,
            phase=caffe_pb2.Phase.Value(self.phase),
            stages=self.stage,
            level=self.level,
            transform=self.transform,
            class_names=read_classes(self.classes) if self.classes else None,
            device=self.device(team.local_rank, team.local_size),
        )
        with predictor.job(
            self.images or None,
            self.passes,
            seed=self.random_seed,
            root=self.root,
            batch_size=self.batch_size,
            iterations=self.iterations,
        ) as job:
            self._check_job(job)
            team.check_same((job.rows.count, job.columns), "their data or their net")
            parts = team.gather(self._compute(job, team))
            if not team.is_root:
                return
            predictions = job.join(parts)
        self._write(predictions)
        self._report(predictions)

    def _check_outputs(self) -> None:
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.predict import charts
        from pycaffe_lite.predict.files import is_array_file

        if self.top_k and (self.format or is_array_file(self.outfile or "")):
            raise UsageError("--top_k is a CSV format of its own. Leave out --format, and name a .csv file.")
        if self.outfile:
            check_output(self.outfile, [self.model, *self.weights, *self.images, self.classes])
        for picture in filter(None, (self.curve, self.confusion)):
            charts.check_picture(picture)

    def _check_job(self, job: "Job") -> None:
        from pycaffe_lite.formats.atomic import check_not_input

        if self.outfile:
            check_not_input(self.outfile, [feed.source for feed in job.rows.feeds])
        if self.label_number not in (None, job.columns):
            raise CaffeError(
                f"--label_number is {self.label_number}, but '{job.head.blob}' has {job.columns} value(s) a row. "
                "Correct it or --score_index, or leave both out."
            )
        if (self.curve or self.confusion) and not (job.label and job.rows.main.labelled):
            raise CaffeError("--curve and --confusion need labelled data, and an output of class probabilities.")
        if job.rows.count != (records := job.rows.main.records):
            log.warning(
                "--iterations gives %d rows for %d records. Leave it out for one each.", job.rows.count, records
            )

    def _compute(self, job: "Job", team: "Team") -> "Part":
        from tqdm import tqdm

        batches = job.share(team.rank, team.size)
        total = len(job.rows.span(batches)) * job.rows.passes
        with tqdm(total=total, unit=" images", disable=None if team.is_root else True, leave=False) as bar:
            return job.run(batches, bar.update)

    def _write(self, predictions: "Predictions") -> None:
        if self.outfile:
            as_the_fork = (self.label_number, self.score_index, self.iterations) != (None, None, None)
            bare = as_the_fork if self.format is None else self.format == "bare"
            predictions.save(self.outfile, bare=bare, top_k=self.top_k)
            log.info("Wrote %d rows to %s.", len(predictions.values), self.outfile)
        elif self.top_k or predictions.labels is None:
            shown = slice(None if self.top_k else _SHOWN_ROWS)
            for name, top in zip(predictions.row_names[shown], predictions.top(self.top_k or 3), strict=False):
                print(f"{name}: {', '.join(f'{label} {value:.3f}' for label, value in top)}")
            if not self.top_k and len(predictions.values) > _SHOWN_ROWS:
                log.warning("Those are the first of %d rows. For all, give --outfile.", len(predictions.values))

    def _report(self, predictions: "Predictions") -> None:
        from pycaffe_lite.predict import charts

        for passes, score in enumerate(predictions.curve, 1):
            if passes.bit_count() == 1 or passes == len(predictions.curve):
                log.info("%d pass%s over %d rows: %s", passes, "es" * (passes > 1), score.rows, score)
        if self.curve:
            charts.draw_passes(predictions.curve, Path(self.curve))
        if self.confusion:
            charts.draw_confusion(predictions, Path(self.confusion))
