"""Log lines on stderr, with glog's prefix, which Caffe's log parsers expect."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from datetime import datetime


class _GlogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        when = datetime.fromtimestamp(record.created)
        prefix = f"{record.levelname[0]}{when:%m%d %H:%M:%S.%f} {os.getpid():5d} {record.filename}:{record.lineno}]"
        # Through tqdm, so that a progress bar stays below the lines. A closed log must not end a long run.
        with contextlib.suppress(OSError):
            tqdm.write(f"{prefix} {record.getMessage()}", file=sys.stderr)


@contextlib.contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Show the package's notices while a command runs."""
    logger, handler = logging.getLogger("pycaffe_lite"), _GlogHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
