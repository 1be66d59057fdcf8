"""The CPU as a device: chooses kernels, layouts and block sizes for each step."""

from pycaffe_lite.devices.cpu.device import CpuDevice

__all__ = ["CpuDevice"]
