"""Refusing work that cannot fit in memory. The system grants far more than it has, and kills whoever then uses it."""

import gc
import math
import os
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from pycaffe_lite.errors import CaffeError

_Owner = TypeVar("_Owner")
_SMALL = 2**20  # Bytes that are not worth counting.
_claims: dict[object, int] = {}


@cache
def memory_bytes(system: Path = Path("/")) -> float:
    """The least of the machine's memory with its swap, and the limits of this process's control groups."""
    limits = [math.inf]  # Windows commits memory when it is asked for, and so refuses by itself.
    with suppress(AttributeError, ValueError, OSError):
        limits[0] = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        limits[0] += 1024 * int((system / "proc/meminfo").read_text().partition("SwapTotal:")[2].split("kB")[0])
    with suppress(OSError):
        for line in (system / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # Version 1, or 2.
            for folder in (own, *own.parents) if controllers in ("memory", "") else ():
                with suppress(OSError, ValueError):  # Not visible from this container, or "max".
                    limits.append(int((system / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return min(limits)


def require_room(size: int) -> None:
    """Raise unless `size` more bytes fit beside those that are claimed."""
    if size >= _SMALL and size + _claimed() > memory_bytes():
        gc.collect()  # Dropped nets may be waiting for it.
        if (total := size + _claimed()) > memory_bytes():
            raise too_large(total, f"only {memory_bytes() / 2**30:,.1f} GiB")


def claim(owner: _Owner, size: int) -> _Owner:
    """Count `size` bytes for as long as `owner` lives."""
    if size >= _SMALL:
        _claims[key := object()] = size
        weakref.finalize(owner, _claims.pop, key)
    return owner


def too_large(size: int, available: str = "less") -> CaffeError:
    return CaffeError(
        f"This needs at least {size / 2**30:,.1f} GiB of memory, and the process may use {available}. "
        "Lower the batch size, the image size or the layers' sizes."
    )


def _claimed() -> int:
    return sum(_claims.copy().values())
