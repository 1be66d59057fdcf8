"""Working folders that do not pile up: a later process removes those whose owner was killed."""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_LOCK_FILE = "lock"


class Scratch:
    """A new folder in `parent`, in which the caller may create `path`. Its owner holds a lock, which a kill frees."""

    def __init__(self, parent: Path, prefix: str, name: str, mode: int = 0o777) -> None:
        _sweep(parent, prefix)
        # Not mkdtemp: on Windows, a file that is moved out of its private folder stays private.
        self._folder = parent / f"{prefix}{secrets.token_hex(6)}"
        self._folder.mkdir(mode)
        self.path = self._folder / name
        try:
            self._descriptor = os.open(self._folder / _LOCK_FILE, os.O_RDWR | os.O_CREAT)
        except OSError:
            self._folder.rmdir()
            raise
        with suppress(OSError):  # On a file system without locks, the folder is never swept.
            _lock(self._descriptor)
            os.ftruncate(self._descriptor, 1)  # Only from now on does a free lock mean that the owner has gone.

    def remove(self) -> None:
        _remove(self._folder, self._descriptor)


@cache  # Once in a process, since the folder may be large.
def _sweep(parent: Path, prefix: str) -> None:
    for folder in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # Someone else's.
            if not folder.is_symlink() and (folder / _LOCK_FILE).stat().st_size == 1:
                descriptor = os.open(folder / _LOCK_FILE, os.O_RDWR)
                try:
                    _lock(descriptor)
                except OSError:
                    os.close(descriptor)
                else:
                    _remove(folder, descriptor)


def _remove(folder: Path, descriptor: int) -> None:
    """The lock goes last, so that a removal which is cut short can be finished."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.name != _LOCK_FILE:
                path.unlink()
    os.close(descriptor)
    shutil.rmtree(folder, ignore_errors=True)


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
