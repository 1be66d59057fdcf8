"""Time training on several MPI ranks against rank 0 alone, in turns. Run: mpiexec -n 2 python benchmarks/ranks.py"""

import time
from statistics import median

import numpy as np

import pycaffe_lite as caffe
from harness import drive_pycaffe, report
from harness.options import add_timing_options, find_workloads, make_parser
from pycaffe_lite.mpi.team import ALONE, Team


def seconds(work, repeats: int) -> list[float]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return times


def stepper(job: dict, team: Team):
    solver = caffe.Solver(job["solver"], team=team)
    step, _ = drive_pycaffe.drive(job, solver.net, solver)
    seconds(step, 2)
    return step, solver.net.engine.parameters.diffs.size


def measure(job: dict, team: Team, budget: float, rounds: int) -> list[str]:
    (together, size), (alone, _) = stepper(job, team), stepper(job, ALONE)
    step_seconds = max(team.exchange(seconds(alone, 1)[0]))
    repeats = max(round(budget / rounds / step_seconds), 1)
    one, many = [], []
    for _ in range(rounds):
        if team.is_root:
            one += seconds(alone, repeats)
        else:
            time.sleep(repeats * step_seconds)  # A rank that waits in MPI would spin.
        team.exchange(None)
        many += seconds(together, repeats)
    gradients = np.zeros(size, np.float32)
    exchange = median(seconds(lambda: team.add_up(gradients), 20))
    if not team.is_root:
        return []
    cells = [gradients.nbytes / 1e6, exchange * 1e3, median(one) * 1e3, median(many) * 1e3]
    return [*map(report.number, cells), f"{team.size * median(one) / median(many):.2f}x"]


def main() -> None:
    parser = make_parser(__doc__, only=["train_"])
    add_timing_options(parser)
    parser.set_defaults(threads=1)
    options = parser.parse_args()
    with caffe.mpi_team(options.threads) as team:
        rows = [
            [workload.name, *measure(workload.job(), team, options.seconds, options.rounds)]
            for workload in find_workloads(options)
            if workload.training
        ]
        if team.is_root:
            header = [
                "Net",
                "Gradient, MB",
                "All-reduce, ms",
                "1 rank, ms",
                f"{team.size} ranks, ms",
                "Images a second",
            ]
            print(report.table(header, rows))


if __name__ == "__main__":
    main()
