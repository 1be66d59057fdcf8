"""One engine on one net. Requests come as lines of JSON on stdin, the job first, and each gets a line in answer.

A `drive_*` module's `load(job)` returns two functions. `call()` does one training step or one forward pass, and may
return before a GPU has finished. `result()` waits for it, and returns the loss or the outputs in the order of the job.
"""

import importlib
import json
import math
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

CHECKED_STEPS = 3  # the later losses depend on the gradients and on the update
SHORTEST_SAMPLE = {"cpu": 0.002, "gpu": 0.03}  # seconds; calls are grouped until the clock and the wait cost nothing


class Worker:
    def __init__(self, job: dict) -> None:
        self.job = job
        self.call, self.result = importlib.import_module("harness." + job["driver"]).load(job)
        self.calls_per_sample = 1

    def warm_up(self, path: str) -> None:
        """Save the first results to `path`, for comparison between engines."""
        results = []
        for _ in range(CHECKED_STEPS if self.job["training"] else 1):
            self.call()
            results += [np.array(array, np.float32).ravel() for array in self.result()]
        np.save(path, np.concatenate(results))

    def sample(self, seconds: float) -> list:
        """Return the seconds that a call took, for each of the samples that fit in the time."""
        deadline, samples = time.perf_counter() + seconds, []
        shortest = SHORTEST_SAMPLE["gpu" if self.job["gpu"] else "cpu"]
        while not samples or time.perf_counter() < deadline:
            samples.append(self.repeat(self.calls_per_sample) / self.calls_per_sample)
            self.calls_per_sample = math.ceil(shortest / samples[-1])
        if not all(np.isfinite(array).all() for array in self.result()):
            raise ArithmeticError("the results are no longer finite")
        return samples

    def repeat(self, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.call()
        if self.job["gpu"]:
            self.result()
        return time.perf_counter() - start

    def memory(self) -> dict:
        """Return the peak and present resident megabytes, where the system tells them."""
        status = Path("/proc/self/status")  # getrusage would count the parent's peak too
        sizes = re.findall(r"Vm(HWM|RSS):\s*(\d+) kB", status.read_text() if status.exists() else "")
        return {"peak_mb" if kind == "HWM" else "now_mb": int(size) / 1024 for kind, size in sizes}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # some engines print
    worker = Worker(json.loads(sys.stdin.readline()))
    print("null", file=answers, flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
