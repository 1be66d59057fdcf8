"""The CPU's memory, and which lowering each step takes."""

from collections.abc import Iterator, Sequence

import numpy as np

from pycaffe_lite.devices.cpu import bits, blocks, calls, costs, integer_convolution, integers, windows
from pycaffe_lite.devices.cpu.filter_gradient import filter_gradient
from pycaffe_lite.devices.cpu.maps import lower_map
from pycaffe_lite.devices.cpu.operands import Sink, filters_for
from pycaffe_lite.devices.cpu.tables import Sweep
from pycaffe_lite.devices.cpu.winograd import convolve_winograd
from pycaffe_lite.graph import ops
from pycaffe_lite.graph.device import Call, Device, Program
from pycaffe_lite.graph.integers import Dequantise, IntegerConvolve, Integral
from pycaffe_lite.graph.steps import Apply, Map, Step
from pycaffe_lite.graph.view import Order, View, channels_last
from pycaffe_lite.kernels.random import fill_uniform
from pycaffe_lite.simd import memory
from pycaffe_lite.simd.target import Target, host
from pycaffe_lite.simd.threads import thread_count


class CpuDevice(Device):
    name = "CPU"
    fuses_epilogues = True

    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host()

    @property
    def threads(self) -> int:
        return thread_count()

    def allocate(self, size: int) -> np.ndarray:
        return memory.allocate(size)

    def host_array(self, view: View) -> np.ndarray:
        strides = tuple(4 * stride for stride in view.strides)
        return np.ndarray(view.shape, np.float32, view.buffer.storage, 4 * view.offset if view.size else 0, strides)

    def upload(self, target: View, values: np.ndarray) -> None:
        self.host_array(target)[...] = values

    def download(self, source: View, out: np.ndarray) -> None:
        out[...] = self.host_array(source)

    def result_order(self, op: ops.Primitive, ndim: int) -> Order:
        return (*range(2, ndim), 1, 0) if isinstance(op, ops.FilterGradient) else channels_last(ndim)

    def link(self, launches: Sequence[Call]) -> Program:
        return calls.link(launches)

    def lower(self, step: Step) -> Iterator[Call]:
        if isinstance(step, Map):
            yield from lower_map(step, self.target)
            return
        fused = None
        if any(view.size == 0 for view in (*step.inputs, step.output)):
            yield from lower_map(Map.fill(step.output, 0), self.target)
        elif isinstance(step.op, ops.FilterGradient):
            yield from self._filter_gradient(step.op, *step.inputs, dw=step.output)
        elif isinstance(step.op, IntegerConvolve):
            yield from integer_convolution.convolve(step.op, step, self.target)
        elif isinstance(step.op, Integral):
            yield from integers.lower(step.op, step, self.target)
        elif isinstance(step.op, ops.Uniform):
            size, tasks = step.output.size, calls.task_count(3 * step.output.size)
            stream = (step.op.stream + 2**63) % 2**64 - 2**63
            arguments = {"key": step.inputs[0], "stream": stream, "out": calls.Out(step.output)}
            yield calls.invoke(fill_uniform, tasks, size=size, tasks=tasks, **arguments)
        else:
            can_interleave = type(step.op) is ops.Convolve and step.op.groups == 1
            fused = step.epilogue and Sink.fusing(step.epilogue, step.output, 2 if can_interleave else 1)
            yield from self._tiled(step, fused or Sink.storing(step.output))
        if step.epilogue and not fused:
            yield from lower_map(step.epilogue, self.target)

    def _tiled(self, step: Apply, sink: Sink) -> Iterator[Call]:
        x, *others = step.inputs
        size, result_size = x.shape[2:], step.output.shape[2:]
        match step.op:
            case ops.ConvolveSigns(window, groups) if bits.suits_bits(others[0], groups):
                sweep = Sweep.forward(window, size, result_size)
                filters = filters_for(others[0], groups, sweep, transposed=False)
                yield from bits.convolve_signs(x, filters, sweep, sink, self.target)
            case ops.Convolve(window, groups):
                sweep, w = Sweep.forward(window, size, result_size), others[0]
                if groups == 1 and (side := blocks.side_in_blocks(x, w, sweep, self.target)):
                    yield from blocks.convolve_in_blocks(x, w, sweep, side, sink, self.target)
                else:
                    yield from self._convolve(x, filters_for(w, groups, sweep, transposed=False), sweep, sink)
            case ops.ConvolveTransposed(window, groups):
                for sweep in Sweep.backward(window, size, result_size):
                    yield from self._convolve(x, filters_for(others[0], groups, sweep, transposed=True), sweep, sink)
            case ops.MaxPool(window):
                yield from windows.max_pool(x, Sweep.forward(window, size, result_size), sink, self.target)
            case ops.MaxPoolGradient(window):
                sweep = Sweep.forward(window, size, others[0].shape[2:])
                yield from windows.max_pool_gradient(x, others[0], sweep, sink, self.target)
            case Dequantise():
                yield from integers.dequantise(step.op, x, sink, self.target)
            case _:
                raise NotImplementedError(f"The CPU has no kernel for {step.op}")

    def _convolve(self, x: View, filters: View, sweep: Sweep, sink: Sink) -> Iterator[Call]:
        groups, *_, inputs, outputs = filters.shape
        if groups > 1 and inputs == outputs == 1:
            return windows.convolve_depthwise(x, filters, sweep, sink, costs.fitted_to(self.target, groups))
        target = costs.fitted_to(self.target, outputs // sink.pattern.parts)
        if side := costs.winograd_side(target, sweep, x.shape[0], inputs, outputs):
            return convolve_winograd(x, filters, sweep, side, sink, target)
        return windows.convolve_directly(x, filters, sweep, sink, target)

    def _filter_gradient(self, op: ops.FilterGradient, *images: View, dw: View) -> Iterator[Call]:
        x, dy = images
        sweep = Sweep.forward(op.window, x.shape[2:], dy.shape[2:])
        if 1 < op.groups == x.shape[1] == dy.shape[1]:
            return windows.depthwise_filter_gradient(x, dy, sweep, dw, self.target)
        return filter_gradient(x, dy, sweep, op.groups, dw, self.target)
