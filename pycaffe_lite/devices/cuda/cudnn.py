"""Two-dimensional convolutions by cuDNN."""

import weakref
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p
from functools import partial
from typing import Any

from pycaffe_lite.devices.cuda.launches import Launch
from pycaffe_lite.devices.cuda.maps import as_dense
from pycaffe_lite.devices.cuda.native import ONE, ZERO, Library, LibraryError
from pycaffe_lite.devices.cuda.product import Methods, Product
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.view import View

_FLOAT, _CHANNELS_LAST, _CROSS_CORRELATION = 0, 1, 1
_TF32_MATH, _FLOAT32_MATH = 0, 3
_MOST_WORKSPACE_BYTES = 1 << 30

# The function, the order of its operands, and its algorithms that give the same result at every run.
_FUNCTIONS: dict[type, tuple[str, str, dict[str, int]]] = {
    ops.Convolve: ("Forward", "xwy", {"implicit": 0, "indexed": 1, "winograd": 6, "nonfused": 7}),
    ops.ConvolveTransposed: ("BackwardData", "wyx", {"implicit": 1, "winograd": 4, "nonfused": 5}),
    ops.FilterGradient: ("BackwardFilter", "xyw", {"implicit": 1, "nonfused": 5}),
}


def _function(op: ops.Filtering) -> tuple[str, str, dict[str, int]]:
    return next(function for kind, function in _FUNCTIONS.items() if isinstance(op, kind))


class Cudnn:
    def __init__(self, stream: int, tf32: bool) -> None:
        self._call = Library("cudnn")
        self._handle = self._call.create("Create")
        self._call("SetStream", self._handle, c_void_p(stream))
        self._math = _TF32_MATH if tf32 else _FLOAT32_MATH

    def methods(self, product: Product) -> Methods:
        """Lowering one raises LibraryError if cuDNN refuses it."""
        if len(product.x.shape) != 4 or not product.is_exact:
            return {}
        algorithms = _function(product.op)[2]
        return {f"cudnn {name}": partial(self._lower, product, number) for name, number in algorithms.items()}

    def _lower(self, product: Product, algorithm: int) -> Iterator[Launch]:
        function, order, _ = _function(product.op)
        described = _Descriptors(self._call, product, self._math)
        first, second, result = (getattr(described, name) for name in order)
        size = c_size_t()
        query = f"GetConvolution{function}WorkspaceSize"
        self._call(query, self._handle, first, second, described.convolution, result, algorithm, byref(size))
        if size.value > _MOST_WORKSPACE_BYTES:
            raise LibraryError(f"cuDNN asks for {size.value:,} bytes of workspace.")
        a = yield from as_dense(getattr(product, order[0]))
        b = yield from as_dense(getattr(product, order[1]))
        output, workspace = getattr(product, order[2]), View.dense((size.value // 4 + 1,))

        def start() -> None:
            arguments = (first, a, second, b, described.convolution, algorithm, workspace, size, ZERO, result, output)
            self._call(f"Convolution{function}", self._handle, ONE, *arguments)

        yield Launch("cudnn", start, [a, b], [output, workspace])


class _Descriptors:
    def __init__(self, call: Library, product: Product, math: int) -> None:
        def describe(kind: str, setter: str, *settings: Any) -> c_void_p:
            descriptor = call.create(f"Create{kind}Descriptor")
            weakref.finalize(self, call, f"Destroy{kind}Descriptor", descriptor)
            call(f"Set{kind}{setter}Descriptor", descriptor, *settings)
            return descriptor

        window = product.op.window
        self.x, self.y = (describe("Tensor", "4d", _CHANNELS_LAST, _FLOAT, *v.shape) for v in (product.x, product.y))
        self.w = describe("Filter", "4d", _FLOAT, _CHANNELS_LAST, *product.w.shape)
        geometry = (*window.pad, *window.stride, *window.dilation)
        self.convolution = describe("Convolution", "2d", *geometry, _CROSS_CORRELATION, _FLOAT)
        call("SetConvolutionGroupCount", self.convolution, product.op.groups)
        call("SetConvolutionMathType", self.convolution, math)
