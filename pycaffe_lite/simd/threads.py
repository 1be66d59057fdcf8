"""How many threads the kernels use."""

import contextlib
import math
import os
from pathlib import Path

from pycaffe_lite.errors import CaffeError

MAX_THREADS = 1024
_chosen: int | None = None


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on; None or 0 means every core that this process may use."""
    global _chosen
    if count and not 0 < count <= MAX_THREADS:
        raise CaffeError(f"The number of threads must be from 1 to {MAX_THREADS}, not {count}.")
    _chosen = count or None


def thread_count() -> int:
    global _chosen
    if _chosen is None:
        _chosen = available_cores()
    return _chosen


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that the affinity mask and a container's CPU quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return min(cores, MAX_THREADS)
