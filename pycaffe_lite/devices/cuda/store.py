"""Compiled kernels and measured choices, kept in the per-user cache."""

import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pycaffe_lite.kernels import random
from pycaffe_lite.simd import cache as files


@cache
def _folder() -> Path:
    digest = hashlib.sha256(version("numba-cuda").encode())
    for path in [*sorted(Path(__file__).parent.glob("kernels/*.py")), Path(random.__file__)]:
        digest.update(path.read_bytes())
    return files.root() / f"cuda-{digest.hexdigest()[:16]}"


def remember(description: str, make: Callable[[], bytes]) -> bytes:
    """What was made before for this description, or else what `make` makes now."""
    path = _folder() / hashlib.sha256(description.encode()).hexdigest()[:32]
    if (content := files.read(path)) is None:
        made = make()
        content = files.read(path) or made  # Another process may have been quicker, and both must use one choice.
        files.write(path, content)
    return content
