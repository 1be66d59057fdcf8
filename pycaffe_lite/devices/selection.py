"""Which device new nets run on. Devices are imported only when they are first asked for."""

import logging
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph.device import Device

logger = logging.getLogger(__name__)


@dataclass
class _Mode:
    """pycaffe's global mode."""

    uses_gpu: bool = False
    gpu: int = 0


_mode = _Mode()


def set_mode_cpu() -> None:
    """Make the nets and solvers created from now on run on the CPU."""
    _mode.uses_gpu = False


def set_mode_gpu() -> None:
    """Make the nets and solvers created from now on run on the GPU that `set_device` chose."""
    _mode.uses_gpu = True


def set_device(index: int) -> None:
    """Choose the GPU for `set_mode_gpu`."""
    _mode.gpu = index


def current_device() -> Device:
    return choose_device(_mode.gpu if _mode.uses_gpu else None)


@cache
def choose_device(gpu: int | None, /) -> Device:
    """The GPU with this number, or the CPU for None. With no usable GPU: one notice, and the CPU."""
    if gpu is None:
        from pycaffe_lite.devices.cpu import CpuDevice

        return CpuDevice()
    if obstacle := gpu_obstacle():
        logger.warning("Running on the CPU. %s", obstacle)
        return choose_device(None)
    from pycaffe_lite.devices.cuda.device import CudaDevice

    return CudaDevice(gpu)


def gpu_available() -> bool:
    return gpu_obstacle() is None


def gpu_count() -> int:
    if not gpu_available():
        return 0
    from pycaffe_lite.devices.cuda.cards import card_count

    return card_count()


@cache
def gpu_obstacle() -> str | None:
    """Why no GPU can be used, or None if one can."""
    if find_spec("cupy") is None or find_spec("numba_cuda") is None:
        return 'A GPU needs the cuda extra. In the pycaffe-lite folder, run: pip install ".[cuda]"'
    from pycaffe_lite.devices.cuda.cards import check_installation

    try:
        check_installation()
    except CaffeError as error:
        return str(error)
    return None
