"""Caffe's layers. Importing a family registers its types.

This package is also pycaffe's `layers`: its modules are in lower case, and any other name writes a NetSpec's layer.
"""

from typing import Any

from pycaffe_lite.layers import (  # noqa: F401
    activations,
    arithmetic,
    binary,
    convolution,
    detection,
    indexing,
    integer,
    labels,
    layout,
    losses,
    net_spec,
    normalisation,
    output,
    pooling,
    python,
    recurrent,
    resampling,
    sources,
)


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name.islower():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return net_spec.layer_function(name)
