"""Making `import caffe` resolve to this package, with no package of that name installed."""

import os
import sys
from pathlib import Path

import pycaffe_lite
from pycaffe_lite.proto import caffe_pb2


def install_as_caffe(children: bool = False) -> None:
    """From now on `import caffe` gives pycaffe-lite: in this process, and with `children` in those that it starts."""
    # Left to itself, Python would look for a submodule in the package's folder, and load a second copy of it.
    modules = {name: getattr(pycaffe_lite, name) for name in pycaffe_lite._MODULES}
    modules |= dict.fromkeys(["_caffe", "pycaffe"], pycaffe_lite)
    vars(pycaffe_lite).update(modules)
    sys.modules.update({f"caffe.{name}": module for name, module in modules.items()})
    sys.modules.update({"caffe": pycaffe_lite, "caffe.proto.caffe_pb2": caffe_pb2})
    if children:
        folder = str(Path(__file__).with_name("path"))
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
