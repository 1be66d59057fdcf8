"""Finding and reading the files that users name."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.proto import caffe_pb2

StrPath = str | os.PathLike[str]

# Every field with one of these names, in any message, names an input.
INPUT_FIELDS = frozenset({"source", "mean_file", "root_folder", "net", "train_net", "test_net", "weights"})


def resolve_path(path: StrPath, folder: StrPath | None) -> Path:
    """Look in the working directory, as Caffe does, and then in `folder`, that of the file which named `path`.

    Backslashes count as separators. A path that is found nowhere comes back as it was, for its reader to report.
    """
    spellings = [Path(path), Path(os.fspath(path).replace("\\", "/"))]
    beside = [] if folder is None else [Path(folder, spelling) for spelling in spellings]
    return next(filter(os.path.exists, spellings + beside), spellings[0])


def resolve_paths(message: caffe_pb2.NetParameter | caffe_pb2.SolverParameter, folder: StrPath | None) -> None:
    """Apply `resolve_path`, in place, to every input file that a net or a solver names."""

    def resolved(name: str, text: str) -> str:
        if name == "weights":  # Caffe takes several files in one string
            return ",".join(resolved("", part.strip()) for part in text.split(","))
        found = resolve_path(text, folder)
        if found == Path(text):
            return text
        return f"{found}{os.sep}" if text.endswith(("/", "\\")) else str(found)

    for part in walk(message):
        for field, value in part.ListFields():
            if field.name in INPUT_FIELDS and field.is_repeated:
                value[:] = [resolved(field.name, text) for text in value]
            elif field.name in INPUT_FIELDS:
                setattr(part, field.name, resolved(field.name, value))


def walk(message: caffe_pb2.NetParameter | caffe_pb2.SolverParameter) -> Iterator[Any]:
    """Yield `message` and every message inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from walk(child)


def read_bytes(path: StrPath, what: str, limit: int) -> bytes:
    """Read a whole file of at most `limit` bytes. `what` is its role, such as "net" or "weights"."""
    try:
        # Every image passes through here. Path objects, and the default buffer's probe for a terminal, double the time.
        with open(path, "rb", buffering=4096) as file:  # noqa: PTH123
            status = os.fstat(file.fileno())
            size = status.st_size
            wanted = size if stat.S_ISREG(status.st_mode) else limit + 1  # a pipe has no size
            content = b"" if size > limit else file.read(wanted)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise CaffeError(f"Cannot read the {what} file {path}: {cause}. Check the path.") from error
    if max(size, len(content)) > limit:
        raise CaffeError(f"{path} is larger than the limit of {limit:,} bytes for a {what} file. Check the path.")
    return content
