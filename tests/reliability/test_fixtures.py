"""Compressed models that version 0.1 wrote must keep their meaning. tests/formats and tests/data hold the others."""

from pathlib import Path

import numpy as np

import pycaffe_lite as caffe
from pycaffe_lite.formats.weights import read_weights
from tests.nets import close, inputs, layer, make

FIXTURES = Path(__file__).parents[1] / "fixtures" / "compressed"
BINARY = (
    inputs(x=(2, 4, 3, 3))
    + layer("a", "BinaryConv", "x", more="convolution_param { num_output: 6 kernel_size: 2 }")
    + layer("b", "ABCInnerProduct", "a", more="inner_product_param { num_output: 5 }")
)


def waves(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2 + 1).reshape(shape).astype(np.float32)


def latent_net():
    net = make(BINARY)
    net.copy_from({name: [waves(*blob.shape) for blob in blobs] for name, blobs in net.params.items()})
    return net


def test_a_packed_model_gives_the_outputs_of_its_latent_weights():
    packed = caffe.Net(FIXTURES / "v1_packed.prototxt", FIXTURES / "v1_packed.caffemodel", caffe.TEST)
    x = waves(2, 4, 3, 3)
    expected = latent_net().forward(["a"], x=x)
    assert expected["b"].std() > 0.1
    for name, values in packed.forward(["a"], x=x).items():
        close(values, expected[name])


def test_sparse_weights_come_back_with_their_zeros():
    (weights,) = read_weights(FIXTURES / "v1_sparse.caffemodel")["a"]
    close(weights, waves(6, 20) * (waves(6, 20) > 0.8))


def test_an_integer_model_gives_the_scores_that_it_gave():
    net = caffe.Net(FIXTURES / "v1_integer.prototxt", FIXTURES / "v1_integer.caffemodel", caffe.TEST)
    scores = net.forward(data=waves(4, 3, 12, 12))["scores"]
    np.testing.assert_array_equal(scores, np.load(FIXTURES / "v1_integer_scores.npy"))
