"""From a kernel's Python to machine code on the card."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda import types

from pycaffe_lite.devices.cuda import cards
from pycaffe_lite.devices.cuda.store import remember

Recipe = Callable[..., Callable[..., None]]  # Makes a kernel, given the arguments that choose its variant.

_FEWEST_RESIDENT_THREADS = 384  # On a multiprocessor. This limits the registers that a kernel may take.


@cache
def load_kernel(card: int, recipe: Recipe, variant: tuple[Any, ...], signature: tuple[Any, ...], threads: int) -> Any:
    """A function that launches the kernel, in blocks of at most `threads`."""
    properties = cards.properties(card)
    capability = (properties["major"], properties["minor"])
    description = f"{capability} {recipe.__module__}.{recipe.__name__}{variant} {signature} {threads}"
    stored = remember(description, lambda: _compile(recipe(*variant), signature, capability, threads))
    name, _, code = stored.partition(b"\n")
    module = cupy.cuda.Module()
    module.load(code)
    return module.get_function(name.decode())


def _compile(kernel: Any, signature: tuple[Any, ...], capability: tuple[int, int], threads: int) -> bytes:
    """The kernel's name on one line, and then its code. A driver older than the compiler could not assemble it."""
    bounds = (threads, -(-_FEWEST_RESIDENT_THREADS // threads))
    ptx, _ = cuda.compile_ptx(kernel, types.void(*signature), cc=capability, launch_bounds=bounds)
    (name,) = re.findall(r"\.entry (\w+)", ptx)
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx.encode(), len(ptx), "kernel")
        nvjitlink.complete(linker)
        code = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, code)
    finally:
        nvjitlink.destroy(linker)
    return f"{name}\n".encode() + code
