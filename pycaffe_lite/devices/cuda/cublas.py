"""Matrix products, and the convolutions that are nothing more."""

from collections.abc import Iterator
from ctypes import c_longlong, c_size_t, c_void_p
from math import prod
from typing import Any

from pycaffe_lite.devices.cuda.launches import Launch
from pycaffe_lite.devices.cuda.maps import as_dense
from pycaffe_lite.devices.cuda.native import ONE, ZERO, Library
from pycaffe_lite.devices.cuda.product import Methods, Product
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.view import View

_DEFAULT_MATH, _TF32_MATH = 0, 3
_WORKSPACE_WORDS = 1 << 20


class Cublas:
    def __init__(self, stream: int, tf32: bool) -> None:
        self._call = Library("cublas")
        self._handle = self._call.create("Create_v2")
        self._call("SetStream_v2", self._handle, c_void_p(stream))
        self._call("SetMathMode", self._handle, _TF32_MATH if tf32 else _DEFAULT_MATH)

    def multiply(self, a: View, b: View, result: View) -> Launch:
        """`result` = `a` @ `b`, for batches of dense matrices. `a` and `b` may be transposed."""
        batch, rows, columns = result.shape
        workspace = View.dense((_WORKSPACE_WORDS,))  # Its own, since products may run side by side.
        # cuBLAS stores by columns, so it is asked for the transpose: b' a'.
        (flip_b, *left), (flip_a, *right), (_, *target) = map(_matrix, (b, a, result))

        def start() -> None:
            self._call("SetWorkspace_v2", self._handle, workspace, c_size_t(4 * workspace.size))
            sizes = (flip_b, flip_a, columns, rows, a.shape[2])
            self._call("SgemmStridedBatched", self._handle, *sizes, ONE, *left, *right, ZERO, *target, batch)

        return Launch("cublas", start, [a, b], [result, workspace])

    def methods(self, product: Product) -> Methods:
        """An inner product, a filter of one tap, and a filter as large as the image are all one matrix product."""
        window, size = product.op.window, product.x.shape[2:]
        is_pointwise = prod(window.kernel) == prod(window.stride) == 1
        is_whole = window.kernel == size and prod(window.dilation) == 1
        is_plain = product.op.groups == 1 and product.is_exact and not any(window.pad)
        return {"cublas": lambda: self._lower(product)} if is_plain and (is_pointwise or is_whole) else {}

    def _lower(self, product: Product) -> Iterator[Launch]:
        matrices = []
        for view, rows in ((product.x, product.pixels), (product.w, product.w.shape[0]), (product.y, product.pixels)):
            dense = yield from as_dense(view)
            matrices.append(View.dense((1, rows, view.size // rows), buffer=dense.buffer, offset=dense.offset))
        x, w, y = matrices
        if isinstance(product.op, ops.Convolve):
            yield self.multiply(x, w.transpose((0, 2, 1)), y)
        elif isinstance(product.op, ops.ConvolveTransposed):
            yield self.multiply(y, w, x)
        else:
            yield self.multiply(y.transpose((0, 2, 1)), x, w)


def _matrix(view: View) -> tuple[Any, ...]:
    """Whether it is transposed; then the matrix, its pitch and the distance to the next, as cuBLAS takes them."""
    _, rows, columns = view.shape
    is_transposed = view.strides[2] > 1
    return int(is_transposed), view, rows if is_transposed else columns, c_longlong(rows * columns)
