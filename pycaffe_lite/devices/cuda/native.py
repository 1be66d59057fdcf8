"""NVIDIA's C interfaces, for what CuPy lacks: cuDNN, cuBLAS inside a graph, and a graph's edges."""

from ctypes import byref, c_float, c_void_p
from typing import Any

from pycaffe_lite.devices.cuda.cards import library
from pycaffe_lite.devices.cuda.launches import address
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.view import View

ONE, ZERO = byref(c_float(1)), byref(c_float(0))


class LibraryError(CaffeError):
    pass


class Library:
    def __init__(self, name: str, prefix: str | None = None) -> None:
        self._name, self._functions = prefix or name, library(name)

    def __call__(self, function: str, *arguments: Any) -> None:
        """Call a function, named without the library's prefix. A View is passed as its address."""
        converted = (c_void_p(address(value)) if isinstance(value, View) else value for value in arguments)
        if status := getattr(self._functions, self._name + function)(*converted):
            raise LibraryError(f"{self._name}{function} failed with status {status}.")

    def create(self, function: str) -> c_void_p:
        handle = c_void_p()
        self(function, byref(handle))
        return handle
