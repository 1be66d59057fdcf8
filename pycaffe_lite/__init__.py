"""Caffe, rebuilt in Python on numba. `import pycaffe_lite as caffe` gives pycaffe's names."""

import importlib
from typing import Any

TRAIN, TEST = 0, 1

# Each name is imported when it is first used, so that the command line starts at once.
_NAMES = {
    "errors": ["CaffeError"],
    "devices.selection": ["set_device", "set_mode_cpu", "set_mode_gpu"],
    "simd.threads": ["set_threads"],
    "layers.python": ["Layer"],
    "layers.registry": ["layer_type_list"],
    "net.draws": ["set_random_seed"],
    "net.blob": ["Blob"],
    "net.net": ["Net"],
    "predict.predictor": ["Predictor"],
    "predict.predictions": ["Predictions"],
    "mpi.world": ["mpi_team"],
    "solver.solver": ["Solver", "get_solver"],
    "solver.classes": ["SGDSolver", "NesterovSolver", "AdaGradSolver", "RMSPropSolver", "AdaDeltaSolver", "AdamSolver"],
    "layers.net_spec": ["NetSpec", "params", "to_proto"],
    "compat.alias": ["install_as_caffe"],
    "compat.classifier": ["Classifier"],
    "compat.detector": ["Detector"],
    "compat.runtime": ["Timer", "has_nccl", "init_log", "log", "solver_count", "solver_rank"],
    "export": ["export_onnx"],
}
_MODULES = {"proto": "proto", "layers": "layers", "net_spec": "layers.net_spec"}
_MODULES |= {name: f"compat.{name}" for name in ("classifier", "coord_map", "detector", "draw", "io")}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

__all__ = ["TEST", "TRAIN"]
__all__ += [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        value = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    elif name in _MODULES:
        value = importlib.import_module(f"{__name__}.{_MODULES[name]}")
    elif name == "__version__":
        value = importlib.import_module("importlib.metadata").version("pycaffe-lite")
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
