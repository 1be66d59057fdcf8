"""Each operation of the tensor graph as ONNX operators. A new operation registers itself with `translate`."""

from collections import Counter
from functools import singledispatch
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.export.builder import Axes, Builder
from pycaffe_lite.export.idioms import Native, end_pads
from pycaffe_lite.export.tracing import Graph
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.fusion import operands
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape

BATCH = "N"
_COMPARISONS = {"gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}


class Translation(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__([*graph.inputs, *graph.outputs])
        self.graph = graph
        self.readers = Counter([*graph.outputs.values(), *(x for tensor in graph.tensors for x in operands(tensor))])
        # A net that works in place on its input has an output of the same name, which ONNX forbids.
        self.output_names = [f"{name}_out" if name in graph.inputs else name for name in graph.outputs]

    def run(self) -> Any:
        graph, values = self.graph, {tensor: name for name, tensor in self.graph.inputs.items()}
        for tensor in graph.tensors:
            self.scope = tensor.origin
            if tensor in graph.constants:
                values[tensor] = self.constant(graph.constants[tensor], kind="blob")
            elif tensor not in values:
                values[tensor] = translate(tensor.op, self, tensor, *(values[x] for x in operands(tensor)))
        inputs = {name: self._axes(tensor.shape) for name, tensor in graph.inputs.items()}
        outputs = [(values[tensor], self._axes(tensor.shape)) for tensor in graph.outputs.values()]
        return self.model(graph.name, inputs, dict(zip(self.output_names, outputs, strict=True)))

    def grows(self, length: int) -> bool:
        """Whether this length depends on the batch."""
        return bool(self.graph.batch and length and length % self.graph.batch == 0)

    def _axes(self, shape: Shape) -> Axes:
        batch = self.graph.batch or 1
        return [n if not self.grows(n) else BATCH if n == batch else f"{n // batch}*{BATCH}" for n in shape]


@singledispatch
def translate(op: ops.Op, to: Translation, tensor: Tensor, *inputs: str) -> str:
    """Add the nodes that compute `tensor` from the values of its operands, and return its value."""
    raise CaffeError(f"Layer '{tensor.origin}' uses the operation {type(op).__name__}, which ONNX export lacks.")


@translate.register
def _native(op: Native, to: Translation, tensor: Tensor, *inputs: str) -> str:
    return to.node(op.kind, *inputs, **op.attributes)


@translate.register
def _scalar(op: ops.Scalar, to: Translation, tensor: Tensor) -> str:
    return to.constant(op.value, np.float32)


@translate.register
def _table(op: ops.Table, to: Translation, tensor: Tensor) -> str:
    return to.constant(op.values)


@translate.register
def _elementwise(op: ops.Elementwise, to: Translation, tensor: Tensor, *inputs: str) -> str:
    types, first = to.onnx.TensorProto, operands(tensor)[0]
    if op.function == "copy":
        return inputs[0] if first.shape == tensor.shape else _expand(to, inputs[0], first.shape, tensor.shape)
    if op.function in _COMPARISONS:
        return to.node("Cast", to.node(_COMPARISONS[op.function], *inputs), to=types.FLOAT)
    if op.function == "where":
        is_mask = isinstance(first.op, ops.Elementwise) and first.op.function in _COMPARISONS
        cast = to.producers.get(inputs[0]) if is_mask else None
        return to.node("Where", cast.input[0] if cast else to.node("Cast", inputs[0], to=types.BOOL), *inputs[1:])
    if op.function in ("add", "mul") and to.readers[first] == 1 and _absorbed(to, tensor, op.function, *inputs):
        return inputs[0]
    return to.node(op.function.title(), *inputs)


def _expand(to: Translation, value: str, have: Shape, want: Shape) -> str:
    have = (1,) * (len(want) - len(have)) + have
    lengths = [1 if old == new else new for old, new in zip(have, want, strict=True)]
    rows = [length // (to.graph.batch or 1) * to.grows(length) for length in lengths]
    shape = to.integers([0 if count else length for length, count in zip(lengths, rows, strict=True)])
    if any(rows):
        batch = to.node("Shape", next(iter(to.graph.inputs)), end=1)
        shape = to.node("Add", to.node("Mul", batch, to.integers(rows)), shape)
    return to.node("Expand", value, shape)


def _absorbed(to: Translation, tensor: Tensor, function: str, value: str, operand: str) -> bool:
    """Fold a shift or a factor for each channel, such as a bias or a BatchNorm, into the product that made `value`."""
    node, numbers, first = to.producers.get(value), to.constants.get(operand), operands(tensor)[0]
    if node is None or numbers is None or node.op_type not in ("Conv", "ConvTranspose", "Gemm"):
        return False
    while isinstance(first.op, ops.Elementwise):  # Each step since the product shares its node.
        first = operands(first)[0]
        if to.readers[first] != 1:
            return False
    per_channel = (1, tensor.shape[1], *(1,) * (tensor.ndim - 2))
    if first.shape != tensor.shape or (numbers.size > 1 and numbers.shape != per_channel):
        return False
    vector = np.broadcast_to(numbers.reshape(-1), tensor.shape[1])
    filters, bias = to.constants.get(node.input[1]), to.constants[node.input[2]] if node.input[2:] else None
    if function == "add":
        bias = vector if bias is None else bias + vector
    elif filters is not None and isinstance(first.op, ops.Convolve):
        node.input[1] = to.constant(filters * vector.reshape(-1, *(1,) * (filters.ndim - 1)), kind="weights")
        bias = None if bias is None else bias * vector
    else:
        return False
    node.input[2:] = [] if bias is None else [to.constant(bias, kind="bias")]
    return True


@translate.register
def _reduce(op: ops.Reduce, to: Translation, tensor: Tensor, x: str) -> str:
    axes = [axis for axis, length in enumerate(tensor.inputs[0].shape) if length != tensor.shape[axis]]
    return to.node("ReduceSum", x, to.integers(axes)) if op.how == "sum" else to.node("ReduceMax", x, axes=axes)


@translate.register
def _reshape(op: ops.Reshape, to: Translation, tensor: Tensor, x: str) -> str:
    if tensor.ndim == 2 and tensor.inputs[0].shape[:1] == tensor.shape[:1]:
        return to.node("Flatten", x)
    return to.node("Reshape", x, to.integers([-1 if to.grows(length) else length for length in tensor.shape]))


@translate.register
def _transpose(op: ops.Transpose, to: Translation, tensor: Tensor, x: str) -> str:
    return to.node("Transpose", x, perm=op.axes)


@translate.register
def _narrow(op: ops.Narrow, to: Translation, tensor: Tensor, x: str) -> str:
    return to.node("Slice", x, *(to.integers([n]) for n in (op.start, op.start + tensor.shape[op.axis], op.axis)))


@translate.register
def _concat(op: ops.Concat, to: Translation, tensor: Tensor, *parts: str) -> str:
    return to.node("Concat", *parts, axis=op.axis)


def _window(window: ops.Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "dilations": window.dilation}


def _pads(window: ops.Window, x: Shape, y: Shape) -> list[int]:
    return [*window.pad, *(pad + extra for pad, extra in zip(window.pad, end_pads(window, x, y), strict=True))]


@translate.register
def _convolve(op: ops.Convolve, to: Translation, tensor: Tensor, x: str, filters: str) -> str:
    if not op.window.kernel:
        return to.node("Gemm", x, filters, transB=1)
    pads = _pads(op.window, tensor.inputs[0].shape, tensor.shape)
    return to.node("Conv", x, filters, pads=pads, group=op.groups, **_window(op.window))


@translate.register
def _convolve_transposed(op: ops.ConvolveTransposed, to: Translation, tensor: Tensor, y: str, filters: str) -> str:
    if not op.window.kernel:
        return to.node("Gemm", y, filters)
    pads = _pads(op.window, tensor.shape, tensor.inputs[0].shape)
    return to.node("ConvTranspose", y, filters, pads=pads, group=op.groups, **_window(op.window))


@translate.register
def _max_pool(op: ops.MaxPool, to: Translation, tensor: Tensor, x: str) -> str:
    window, shape = op.window, tensor.inputs[0].shape
    # ONNX has no window that starts past the edge. Those give 0.
    sides = zip(tensor.shape[2:], shape[2:], window.pad, window.stride, strict=True)
    empty = [max(count - (length + pad - 1) // stride - 1, 0) for count, length, pad, stride in sides]
    inside = tuple(map(int, np.subtract(tensor.shape, (0, 0, *empty))))
    y = to.node("MaxPool", x, pads=_pads(window, shape, inside), kernel_shape=window.kernel, strides=window.stride)
    return to.node("Pad", y, to.integers([0] * (tensor.ndim + 2) + empty)) if any(empty) else y
