import numpy as np
import pytest

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune import prune
from pycaffe_lite.compress.quantise import quantise
from pycaffe_lite.formats.prototxt import parse_net
from tests.nets import dense, images, layer, write_images


@pytest.mark.parametrize(("method", "ratio"), [("fpgm", 0.5), ("snip", 0.9)])
def test_the_savings_multiply(folder, method, ratio):
    write_images("train", [0, 1, 2, 3] * 2)
    text = images("train", 8, more="transform_param { scale: 0.01 }") + dense("a", "data", 256)
    text += layer("relu", "ReLU", "a", "a") + dense("b", "a", 32) + layer("loss", "SoftmaxWithLoss", "b label")
    model = Model(parse_net(text))
    model = Model(model.net, model.build().read_weights())
    pruned = Model.load(*prune(model, method, ratio).model.save("pruned"))
    both = Model.load(*quantise(pruned).save("both"))
    whole = quantise(model).save("whole")[1].stat().st_size
    assert both.files[1].stat().st_size < 0.7 * min(pruned.files[1].stat().st_size, whole)
    assert not both.arrays()["a"][0][pruned.arrays()["a"][0] == 0].any()
    expected, actual = (one.build().forward(["b"])["b"] for one in (pruned, both))
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max())
