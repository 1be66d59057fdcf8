"""Writing so that whatever stands under a final name is whole."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.formats.scratch import Scratch


@contextmanager
def atomic_path(final: StrPath) -> Iterator[Path]:
    """Yield a path in a hidden folder beside `final`, at which the caller makes a file or a directory.

    On success it is flushed to disk and renamed to `final`; on failure it is removed. It keeps the suffix, since
    libraries choose a format by that. Missing folders are created. A file replaces an older file, but a directory
    never replaces one that holds something.
    """
    with reporting(final):
        target = Path(final)
        if target.is_char_device() or target.is_fifo():  # /dev/null or a pipe: a rename would destroy it
            yield target
            return
        suffix, target = target.suffix, Path(os.path.realpath(target))  # write through a link, not over it
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Scratch(target.parent, ".partial-", f"unfinished{suffix}")
        temporary = scratch.path
        try:
            yield temporary
            for written in [*temporary.rglob("*"), temporary]:
                _flush(written)
            temporary.replace(target)
            _flush(target.parent)
        finally:
            scratch.remove()


def write_bytes(path: StrPath, content: bytes) -> None:
    """Write a whole file, or nothing."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)


def check_writable(folder: StrPath) -> None:
    """Create `folder` and prove that it takes a file, before the work whose result goes there."""
    with reporting(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")


def check_output(path: StrPath, inputs: Iterable[StrPath | None] = ()) -> None:
    """Before long work: prove that a file can be written at `path`, and that it would replace none of `inputs`."""
    target = Path(path)
    if target.is_dir():
        raise CaffeError(f"Cannot write {path}: it is a folder. Name a file.")
    check_not_input(path, inputs)
    if target.is_file() or not target.exists():
        check_writable(target.parent)


def check_not_input(path: StrPath, inputs: Iterable[StrPath | None]) -> None:
    if Path(path).is_file() and any(other and Path(other).exists() and Path(path).samefile(other) for other in inputs):
        raise CaffeError(f"{path} is also an input, and was left as it is. Choose another name for the output.")


@contextmanager
def reporting(path: StrPath) -> Iterator[None]:
    """Turn a failure to write into an error that names `path`."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        raise CaffeError(f"Cannot write {path}: {cause}. Check the path, its permissions and free space.") from error


def _flush(path: Path) -> None:
    if path.is_dir():
        with suppress(OSError):  # Windows and some network file systems cannot sync a directory
            _sync(path, os.O_RDONLY)
    else:
        _sync(path, os.O_RDWR)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
