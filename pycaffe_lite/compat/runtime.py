"""pycaffe's small helpers for logging and timing, and its answers for a single process."""

import logging
import time

_LEVELS = (logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # In glog's order.
_logger = logging.getLogger("pycaffe_lite")


def init_log(level: int = 0, stderr: bool = True) -> None:
    """Show the package's notices from a glog level on: 0 for all, 1 for warnings, 2 for errors."""
    _logger.setLevel(_LEVELS[min(level, len(_LEVELS) - 1)])
    if stderr and not _logger.hasHandlers():
        _logger.addHandler(logging.StreamHandler())


def log(message: str) -> None:
    _logger.info("%s", message)


def has_nccl() -> bool:
    return False


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


class Timer:
    """`ms` is the wall time from `start` to `stop`."""

    ms = _started = 0.0

    def start(self) -> None:
        self._started = time.perf_counter()

    def stop(self) -> None:
        self.ms = (time.perf_counter() - self._started) * 1000
