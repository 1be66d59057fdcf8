"""Compile once, keep the object code in a per-user folder, and load it.

Each function is one file, named for the sources, the libraries, the CPU and the specialisation, and renamed into place
whole. So upgrades, concurrent first runs and damaged files need no locks, and an unwritable folder only costs time.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import threading
import uuid
from collections.abc import Callable
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from pycaffe_lite.simd.target import Target, machine

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def root() -> Path:
    return Path(os.environ.get("PYCAFFE_LITE_CACHE") or platformdirs.user_cache_dir("pycaffe-lite", appauthor=False))


@functools.cache
def _folder() -> Path:
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(f"{llvmlite.__version__} {llvm.get_process_triple()}".encode())
    for path in sorted([*package.glob("simd/*.py"), *package.glob("kernels/*.py")]):
        digest.update(path.read_bytes())
    return root() / f"cpu-{digest.hexdigest()[:16]}"


@functools.cache
def _engine() -> llvm.ExecutionEngine:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine.__wrapped__("generic", ""))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # Never freed: threads may be in its code at exit.
    return engine


def load(target: Target, description: str, build: Callable[[str], llvm.ModuleRef]) -> int:
    """The address of a function. `build` makes a module that defines it under a given name, if it is not cached."""
    name = "k" + hashlib.sha256(f"{target} {description}".encode()).hexdigest()[:32]
    with _lock:
        engine = _engine()
        if not engine.get_function_address(name):
            code = read(_folder() / name)
            if code is None:
                code = machine(target.cpu, target.features).emit_object(build(name))
                write(_folder() / name, code)
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
        return int(engine.get_function_address(name))


def read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(uuid.uuid4().hex)
        partial.write_bytes(hashlib.sha256(code).digest() + code)
        partial.replace(path)
