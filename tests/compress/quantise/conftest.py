from dataclasses import replace

import numpy as np
import pytest

from pycaffe_lite.compress.model import Model
from pycaffe_lite.formats.prototxt import parse_net
from tests.nets import inputs, layer


def conv(name, bottom, outputs, more="kernel_size: 1", kind="Convolution"):
    return layer(name, kind, bottom, more=f"convolution_param {{ num_output: {outputs} {more} }}")


def in_place(blob, *kinds):
    return "".join(layer(f"{blob}_{kind}", kind, blob, blob) for kind in kinds)


def pool(name, bottom, more):
    return layer(name, "Pooling", bottom, more=f"pooling_param {{ {more} }}")


EVERYTHING = [
    inputs(data=(4, 3, 12, 12)),
    conv("stem", "data", 8, "kernel_size: 3 pad: 1") + in_place("stem", "BatchNorm", "Scale", "ReLU"),
    conv("depthwise", "stem", 8, "kernel_size: 3 pad: 1", "ConvolutionDepthwise") + in_place("depthwise", "ReLU6"),
    conv("grouped", "depthwise", 8, "kernel_size: 1 group: 4 bias_term: false") + layer("normalised", "BN", "grouped"),
    layer("sum", "Eltwise", "stem normalised", more="eltwise_param { coeff: [0.5, 1] }") + in_place("sum", "ReLU"),
    conv("wide", "sum", 16) + layer("halves", "Slice", "wide", "a b"),
    layer("maxout", "Eltwise", "a b", more="eltwise_param { operation: MAX }"),
    conv("side", "sum", 8) + in_place("side", "PReLU") + layer("joined", "Concat", "maxout side"),
    pool("largest", "joined", "kernel_size: 2 stride: 2") + in_place("largest", "ReLU"),
    pool("mean", "largest", "pool: AVE kernel_size: 3 stride: 2") + layer("flat", "Flatten", "mean"),
    layer("scores", "InnerProduct", "flat", more="inner_product_param { num_output: 5 transpose: true }"),
]


def with_random_weights(text):
    model, rng = Model(parse_net(text)), np.random.default_rng(0)

    def values(blob):
        if len(blob.shape) == 1:
            return rng.uniform(0.4, 1, blob.shape).astype(np.float32)
        return (rng.standard_normal(blob.shape) * (min(blob.shape[0], 8) / blob.count) ** 0.5).astype(np.float32)

    weights = {name: list(map(values, blobs)) for name, blobs in model.build().params.items()}
    for spec in model.net.layer:
        if spec.type == "BN":
            spec.bn_param.moving_average = True
    return replace(model, weights=weights)


@pytest.fixture(scope="session")
def model():
    return with_random_weights("".join(EVERYTHING))


@pytest.fixture(scope="session")
def images():
    return np.random.default_rng(1).standard_normal((32, 3, 12, 12)).astype(np.float32)
