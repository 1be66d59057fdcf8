import copy
import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from pycaffe_lite import CaffeError
from pycaffe_lite.formats.images import encode_image, write_image
from tests.compat.record import answers


def test_answers_as_real_caffe_does(caffe):
    recorded, ours = np.load(Path(__file__).with_name("recorded.npz")), answers(caffe)
    assert {name for name, _ in ours} == set(recorded)
    for name, got in ours:
        want = recorded[name]
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-6 * np.abs(want).max(), err_msg=name, strict=True)


def test_every_way_of_importing_gives_one_copy(caffe):
    import caffe.io
    import caffe.proto.caffe_pb2 as dotted
    from caffe import layers as L
    from caffe._caffe import Net
    from caffe.classifier import Classifier
    from caffe.net_spec import Top
    from caffe.proto import caffe_pb2

    import pycaffe_lite
    from pycaffe_lite.layers import pooling

    assert caffe_pb2 is dotted is pycaffe_lite.proto.caffe_pb2
    assert (Net, Classifier, caffe.io) == (pycaffe_lite.Net, pycaffe_lite.Classifier, pycaffe_lite.io)
    assert isinstance(L.Pooling(L.Input()), Top) and L.pooling is pooling
    assert L.SomeForksLayer().to_proto().layer[0].type == "SomeForksLayer"


def test_a_spec_takes_what_python_2_and_numpy_give_it(caffe):
    top = caffe.layers.Deconvolution(num_output=8 / 2, kernel_size=np.array([3, 5]), stride=(2,), bias_term=0)
    options = top.to_proto().layer[0].convolution_param
    assert (options.num_output, options.kernel_size, options.stride, options.bias_term) == (4, [3, 5], [2], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"num_outputs": 1}, "Did you mean 'num_output'"), ({"num_output": 1.5}, "num_output .* cannot be 1.5")],
)
def test_a_spec_names_a_wrong_option(caffe, options, message):
    with pytest.raises(CaffeError, match=message):
        caffe.to_proto(caffe.layers.Convolution(**options))


def test_a_spec_may_be_deep_and_copied(caffe):
    n = caffe.NetSpec()
    top = n.data = caffe.layers.Input()
    assert copy.deepcopy(n).to_proto() == n.to_proto() and not hasattr(n, "end")
    for _ in range(1500):
        top = caffe.layers.ReLU(top)
    n.end = top
    assert [layer.name for layer in n.to_proto().layer[-2:]] == ["ReLU1499", "end"]


def test_a_transformer_leaves_its_image_alone_and_checks_its_mean(caffe):
    transformer, image = caffe.io.Transformer({"data": (1, 1, 2, 3)}), np.ones((2, 3, 1), np.float32)
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_mean("data", np.array([0.25]))
    assert np.array_equal(transformer.deprocess("data", transformer.preprocess("data", image)), image)
    assert (image == 1).all()
    with pytest.raises(ValueError, match=r"\(1, 4, 4\).*\(1, 2, 3\)"):
        transformer.set_mean("data", np.zeros((1, 4, 4)))


def test_an_image_may_come_from_a_stream(caffe):
    blue = encode_image(np.uint8([[[255, 0, 0]]]), ".png")
    assert caffe.io.load_image(io.BytesIO(blue)).tolist() == [[[0, 0, 1]]]


def test_a_detector_fills_the_context_outside_the_image_with_the_mean(caffe):
    Path("net.prototxt").write_text(
        str(caffe.layers.Flatten(caffe.layers.Input(shape={"dim": [1, 3, 8, 8]})).to_proto())
    )
    write_image("white.png", np.full((40, 40, 3), 255, np.uint8))
    detector = caffe.Detector("net.prototxt", {}, mean=np.full(3, 55), raw_scale=255, context_pad=2)
    corner, inside = detector.detect_windows([("white.png", [(0, 0, 15, 15), (12, 12, 27, 27)])])
    np.testing.assert_allclose(
        corner["prediction"].reshape(3, 8, 8)[0], np.pad(np.full((6, 6), 200), (2, 0)), atol=1e-4
    )
    np.testing.assert_allclose(inside["prediction"], 200, atol=1e-4)


def test_a_drawing_keeps_names_as_text_and_shows_shapes(caffe):
    pytest.importorskip("pygraphviz")
    n, name = caffe.NetSpec(), '<b>"a" & \\N {é}'
    n.data = caffe.layers.Input(shape={"dim": [1, 3, 9, 9]})
    n[name] = caffe.layers.Convolution(n.data, num_output=4, kernel_size=3, stride=2)
    n.relu = caffe.layers.ReLU(n[name], in_place=True)
    caffe.draw.draw_net_to_file(n.to_proto(), "net.svg")
    texts = {text.strip() for text in ElementTree.parse("net.svg").getroot().itertext()}
    assert {name, "Convolution 4, kernel 3, stride 2", "+ ReLU", "\N{MULTIPLICATION SIGN}".join("1444")} <= texts


def test_paths_may_be_bytes(caffe):
    top = caffe.layers.Bias(caffe.layers.Input(shape={"dim": [1, 2]}), filler={"type": "gaussian"})
    Path("net").write_text(str(top.to_proto()))
    first = caffe.Net(b"net", caffe.TEST)
    first.save("weights")
    np.testing.assert_equal(caffe.Net(b"net", b"weights", caffe.TEST).read_weights(), first.read_weights())
