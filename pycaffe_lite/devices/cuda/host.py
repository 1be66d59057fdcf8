"""Run a primitive that has no GPU kernel on the CPU, between two parts of a program."""

from pycaffe_lite.devices.cpu import CpuDevice
from pycaffe_lite.devices.cuda.launches import Launch
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.plan import Plan
from pycaffe_lite.graph.steps import Apply
from pycaffe_lite.graph.tensor import Tensor


def on_host(step: Apply, gpu: Device) -> Launch:
    cpu = CpuDevice()
    inputs = [cpu.new_view(view.shape) for view in step.inputs]
    result = Tensor(step.op, [fn.source(view) for view in inputs], step.output.shape)
    plan = Plan(cpu, [[result]])

    def start() -> None:
        for view, copy in zip(step.inputs, inputs, strict=True):
            gpu.download(view, cpu.host_array(copy))
        plan.run()
        gpu.upload(step.output, cpu.host_array(plan.view(result)))

    return Launch(type(step.op).__name__, start, step.inputs, [step.output], on_host=True)
