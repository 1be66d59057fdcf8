"""Show whether resident memory stays flat through a long run. run.py sets the peak beside the peers'. Needs Linux."""

from itertools import pairwise

from harness import report
from harness.contender import OURS, Contender, Settings
from harness.options import find_workloads, make_parser


def main() -> None:
    parser = make_parser(__doc__, only=["train_"])
    parser.add_argument("--iterations", type=int, default=2000)
    options = parser.parse_args()
    marks = sorted({max(1, options.iterations // part) for part in (100, 10, 2, 1)})
    rows = []
    for workload in find_workloads(options):
        with Contender(OURS, workload, Settings(options.threads)) as ours:
            readings = []
            for done, mark in pairwise([0, *marks]):
                ours.ask("repeat", mark - done)
                readings.append(ours.checked().ask("memory"))
        cells = [*(reading.get("now_mb") for reading in readings), readings[-1].get("peak_mb")]
        rows.append([workload.name, *map(report.number, cells)])
    print(report.table(["Resident MB after iteration", *(f"{mark:,}" for mark in marks), "peak"], rows))


if __name__ == "__main__":
    main()
