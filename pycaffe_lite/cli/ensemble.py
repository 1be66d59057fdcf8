"""pycaffe-lite ensemble"""

import logging
from typing import Literal

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.parsing import UsageError

log = logging.getLogger(__name__)


class Command(BaseCommand):
    """Score prediction files, and fuse them. Rows and columns are matched by name.

    Examples:
      pycaffe-lite ensemble a.csv b.csv --weights=2,1 --outfile=submission.csv
      pycaffe-lite ensemble a_valid.csv b_valid.csv --labels=valid_db --greedy --calibrate \\
          --apply=a_test.csv,b_test.csv --outfile=submission.csv
    """

    files: list[str] = argument("The predictions: CSV files, named or bare, or .npy files.")
    labels: str | None = flag("Their true classes: a list, class folders or a database.", None)
    weights: list[float] = flag("A weight for each file. Default: equal.", [])
    greedy: bool = flag("Choose the weights that give the lowest log loss, by greedy bagging.", False)
    temperature: float | None = flag("Soften the mixture (above 1) or sharpen it (below 1).", None)
    calibrate: bool = flag("Choose the temperature that gives the lowest log loss.", False)
    apply: list[str] = flag("Write the same mixture of these files, one for each of FILES, in their place.", [])
    outfile: str | None = flag("The file to write: CSV, or an array if it ends in .npy.", None)
    format: Literal["named", "bare"] | None = flag("The kind of CSV file. Default: named if the input is.", None)

    def run(self) -> None:
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.predict import ensemble, matching
        from pycaffe_lite.predict.predictions import Predictions

        self._check_flags()
        if self.outfile:
            check_output(self.outfile, [*self.files, *self.apply, self.labels])
        tables = matching.aligned([Predictions.read(path) for path in self.files])
        if self.labels:
            tables = matching.aligned([matching.labelled(tables[0], self.labels), *tables[1:]])
        weights = ensemble.greedy_weights(tables) if self.greedy else self.weights or None
        weights = ensemble.mixture_weights(weights, len(tables))
        temperature = 1 if self.temperature is None else self.temperature
        if self.calibrate:
            temperature = ensemble.best_temperature(ensemble.fuse(tables, weights))
        fused = ensemble.fuse(tables, weights, temperature)

        print("  weight" + ("  log loss  accuracy" if self.labels else ""))
        for weight, table in zip([*weights, 1], [*tables, fused], strict=True):
            score = f"{table.score.log_loss:10.4f}{table.score.accuracy:10.4f}" if self.labels else ""
            ending = f", at temperature {temperature:.4f}" if table is fused and temperature != 1 else ""
            print(f"{weight:8.4f}{score}  {table.source}{ending}")
        if self.outfile:
            if self.apply:
                fused = ensemble.fuse([Predictions.read(path) for path in self.apply], weights, temperature)
            fused.save(self.outfile, bare=self.format == "bare" if self.format else fused.names is None)
            log.info("Wrote %d rows to %s.", len(fused.values), self.outfile)

    def _check_flags(self) -> None:
        mistakes = {
            "Give --labels to score, or --outfile to fuse.": not (self.labels or self.outfile),
            "--greedy and --calibrate need --labels.": (self.greedy or self.calibrate) and not self.labels,
            "Give --weights or --greedy, not both.": self.weights and self.greedy,
            "Give --temperature or --calibrate, not both.": self.temperature is not None and self.calibrate,
            "--apply needs --outfile.": self.apply and not self.outfile,
            "--apply needs one file for each of FILES.": len(self.apply) not in (0, len(self.files)),
        }
        if mistake := next(filter(mistakes.get, mistakes), None):
            raise UsageError(mistake)
