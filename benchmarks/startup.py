"""Time a new process up to the end of its first training step, with an empty compile cache and with a full one."""

import statistics
import subprocess
import sys
import tempfile
import time

from harness import report
from harness.contender import Settings, environment
from harness.options import find_workloads, make_parser

PROGRAM = """
import sys, pycaffe_lite as caffe
caffe.set_threads(int(sys.argv[2]))
caffe.get_solver(sys.argv[1]).step(1)
print("stepped", flush=True)
"""
WARM_RUNS = 5


def seconds_to_first_step(solver: str, threads: int, cache: str) -> float:
    variables = environment(Settings(threads)) | {"PYCAFFE_LITE_CACHE": cache}
    command, start = [sys.executable, "-c", PROGRAM, solver, str(threads)], time.perf_counter()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        if "stepped\n" not in process.stdout:
            sys.exit(f"Training failed on {solver}.")
        return time.perf_counter() - start


def main() -> None:
    options = make_parser(__doc__, only=["train_lenet"]).parse_args()
    rows = []
    for workload in filter(lambda workload: workload.training, find_workloads(options)):
        solver = workload.job()["solver"]
        with tempfile.TemporaryDirectory() as cache:
            cold, *warm = (seconds_to_first_step(solver, options.threads, cache) for _ in range(1 + WARM_RUNS))
        rows.append([workload.name, report.number(cold), report.number(statistics.median(warm))])
    print(report.table(["Seconds to the first step", "cold cache", "warm cache"], rows))


if __name__ == "__main__":
    main()
