"""Layers that users write in Python."""

import importlib
from collections.abc import Sequence
from typing import Any

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.layers.base import Blobs, HostLayer
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import require
from pycaffe_lite.proto import caffe_pb2


class Layer:
    """The base class of Python layers, as in pycaffe.

    It is apart from the engine's own classes, so that a subclass may use any other attribute name.
    """

    type = "Python"
    param_str: str
    phase: int
    blobs: Any  # The learnt blobs. `setup` makes them with `self.blobs.add_blob(*shape)`.

    def __init__(self, layer_param: caffe_pb2.LayerParameter | None = None) -> None:
        """The attributes are set after this, and before `setup`."""

    def setup(self, bottom: Any, top: Any) -> None:
        """Called once."""

    def reshape(self, bottom: Any, top: Any) -> None:
        """Give the tops their shapes. Called before every `forward`."""

    def forward(self, bottom: Any, top: Any) -> None:
        """Fill the data of the tops."""

    def backward(self, top: Any, propagate_down: Sequence[bool], bottom: Any) -> None:
        """Fill the diffs of the bottoms for which `propagate_down` is true, and add to those of `blobs`."""


@register()
class Python(HostLayer):
    """Runs the class `layer`, a subclass of `pycaffe_lite.Layer`, from `module`, which must be on the Python path.

    Loading such a net imports the module and so runs its code: load only nets that you trust.
    """

    bottoms = tops = (0, None)
    options = ("python_param",)

    def __init__(self, spec: caffe_pb2.LayerParameter, phase: int) -> None:
        super().__init__(spec, phase)
        self.instance = _find_class(spec.python_param.module, spec.python_param.layer)(spec)
        self.instance.param_str, self.instance.phase = spec.python_param.param_str, phase

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.instance.blobs = self.blobs
        self.instance.setup(bottom, top)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.instance.reshape(bottom, top)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self.instance.forward(bottom, top)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        self.instance.backward(top, propagate_down, bottom)


def _find_class(module_name: str, name: str) -> type[Layer]:
    require(name and all(module_name.split(".")), "python_param needs the names of a module and of a layer in it.")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise CaffeError(f"cannot import '{module_name}' ({error}). Add its folder to PYTHONPATH.") from error
    found = vars(module).get(name)
    require(found is not None, f"the module '{module_name}' has no '{name}'.{did_you_mean(name, vars(module))}")
    if not (isinstance(found, type) and issubclass(found, Layer)):
        raise CaffeError(f"{module_name}.{name} is not a subclass of pycaffe_lite.Layer, so it is not run.")
    return found
