import logging

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import CaffeError
from tests.nets import dense, images, inputs, layer, make, normal, write_images

HEAD = inputs(data=(2, 4))
MLP = HEAD + dense("a", "data", 4) + dense("out", "a", 3)
SHARED = 'param { name: "w" %s }'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + dense("a", "dta", 4), "layer 'a'.*bottom 'dta'. Did you mean 'data'"),
        (MLP + layer("again", "ReLU", "data", "a"), "layer 'again'.*'a' is made twice"),
        (MLP + dense("a", "out", 2).replace('top: "a"', 'top: "b"'), "another layer with weights has this name"),
        (HEAD + layer("x", "Foo", "data") + layer("y", "Bar", "x"), "'Foo'.*'Bar'"),
        (MLP + layer("sum", "Eltwise", "a out"), r"layer 'sum' \(Eltwise\)"),
        (HEAD + dense("a", "data", 4, SHARED % "") + dense("b", "a", 3, SHARED % ""), r"\(3, 4\) here but \(4, 4\)"),
        (HEAD + dense("a", "data", 4, SHARED % "lr_mult: 1") + dense("b", "a", 4, SHARED % "lr_mult: 2"), "lr_mult"),
        (HEAD + dense("a", "data", 4, "param {} param {} param {}"), "3 param entries but 2"),
        (HEAD + dense("a", "data", 4, "loss_weight: [1, 1]"), "loss_weight once for each"),
        (HEAD + dense("a", "data", 4, "propagate_down: [true, true]"), "propagate_down once for each"),
        (HEAD + dense("a", "data", 4, "include {} exclude {}"), "both include and exclude"),
        (dense("a", "data", 4, "include { phase: TRAIN }"), "no layer for the TEST phase"),
        (inputs(data=(10**5, 10**4)) + dense("a", "data", 10**5), r"layer 'a'.*\(100000, 100000\)"),
        (inputs(data=(1, 10**5)) + dense("a", "data", 10**5), r"layer 'a'.*\(100000, 100000\)"),
    ],
)
def test_a_wrong_net_names_its_file_and_the_cause(folder, text, message):
    (folder / "net.prototxt").write_text(text)
    with pytest.raises(CaffeError, match=f"net.prototxt.*{message}".replace(".*", r"[\s\S]*")):
        caffe.Net("net.prototxt", caffe.TEST)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(date=normal(2, 4)), "the inputs of the net are"),
        (lambda net: net.forward(data=normal(3, 4)), r"shape \(2, 4\), but the array has \(3, 4\)"),
        (lambda net: net.forward(data=normal(4)), "reshape"),
        (lambda net: net.forward(end="ot"), "no layer 'ot'. Did you mean 'out'"),
        (lambda net: net.forward(blobs=["ot"]), "no blob 'ot'"),
        (lambda net: net.forward(start="out", end="a"), "comes after"),
        (lambda net: net.backward(), r"Call forward\(\) before"),
        (lambda net: net.blobs["data"].reshape(2, 5) or net.forward(), r"layer 'a'.*need weights"),
        (lambda net: net.blobs["data"].reshape(-1, 4), "negative"),
        (lambda net: net.params["a"][0].reshape(2, 8), "Change the layer"),
        (lambda net: net.set_input_arrays(0, 0), "MemoryData"),
    ],
)
def test_a_wrong_call_raises_and_the_net_goes_on(call, message):
    net = make("force_backward: true\n" + MLP)
    with pytest.raises(CaffeError, match=message):
        call(net)
    net.blobs["data"].reshape(2, 4)
    assert np.array_equal(net.forward(data=normal(2, 4))["out"], make(MLP).forward(data=normal(2, 4))["out"])


def test_weights_of_another_shape_change_nothing():
    net, other = make(MLP), make(HEAD + dense("a", "data", 4) + dense("out", "a", 5), seed=2)
    with pytest.raises(CaffeError, match=r"'out' has blobs 3x4, 3, but .* has 5x4, 5 .* rename it"):
        net.copy_from(other.read_weights())
    assert np.array_equal(net.params["a"][0].data, make(MLP).params["a"][0].data)


def test_weights_that_match_no_layer_are_refused(folder):
    make(HEAD + dense("other", "data", 4)).save("other.caffemodel")
    with pytest.raises(CaffeError, match=r"'a', 'out'.*other.caffemodel \('other'\)"):
        make(MLP, weights="other.caffemodel")


@pytest.mark.parametrize("label", [3, -1, 1.5, np.nan])
def test_a_label_with_no_class_is_refused(label):
    loss = layer("loss", "SoftmaxWithLoss", "out label", more="loss_param { ignore_label: 9 }")
    net = make(inputs(label=(2,)) + MLP + loss)
    assert net.forward(data=normal(2, 4), label=[9, 2])["loss"] > 0
    with pytest.raises(CaffeError, match=f"layer 'loss'.*row 1 of the batch has the label {label}"):
        net.forward(data=normal(2, 4), label=[9, label])


def test_a_bad_label_names_its_record(folder):
    write_images("list", [0, 1, 2, 0, 1, 7, 0, 1])
    net = make(images("list") + dense("out", "data", 3) + layer("accuracy", "Accuracy", "out label"))
    net.forward()
    with pytest.raises(CaffeError, match=r"record '.*list5.png' of list has the label 7"):
        net.forward()


def test_sources_whose_rows_meet_must_keep_in_step(folder, caplog):
    write_images("eight", range(8))
    write_images("six", range(6))
    sources = images("eight", tops="x") + images("six", tops="y")
    with pytest.raises(CaffeError, match=r"layer 'join'.*eight \(8 records\).*six \(6\)"):
        make(sources + dense("a", "x", 2) + dense("b", "y", 2) + layer("join", "Concat", "a b"))
    assert make(sources + layer("stack", "Concat", "x y", more="concat_param { axis: 0 }")).outputs == ["stack"]
    with caplog.at_level(logging.WARNING):
        make(images("eight", tops="x") + images("eight", 4, "shuffle: true", tops="y") + layer("s", "Eltwise", "x y"))
    assert "different orders" in caplog.text


def test_paths_are_found_beside_the_net(folder, monkeypatch):
    write_images("list", range(4))
    (folder / "net.prototxt").write_text(images("list"))
    monkeypatch.chdir(folder.parent)
    assert caffe.Net(folder / "net.prototxt", caffe.TEST).forward()["label"].tolist() == [0, 1, 2, 3]
