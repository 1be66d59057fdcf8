"""Ways out: a trained net as an ONNX model."""

from pycaffe_lite.export import integers  # noqa: F401
from pycaffe_lite.export.checked import Exported, export_onnx

__all__ = ["Exported", "export_onnx"]
