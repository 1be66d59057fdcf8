"""Caffe's layers. Importing a family registers its types."""

from pycaffe_lite.layers import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    detection,
    indexing,
    labels,
    layout,
    losses,
    normalisation,
    output,
    pooling,
    python,
    recurrent,
    resampling,
    sources,
)
