"""Optional dependencies, imported when first needed."""

import importlib
from types import ModuleType

from pycaffe_lite.errors import CaffeError


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CaffeError(
            f"This needs {module}, which did not load ({error}). "
            f'In the pycaffe-lite folder, run: pip install ".[{extra}]"'
        ) from error
