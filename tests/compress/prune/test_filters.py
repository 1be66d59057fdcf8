from dataclasses import replace

import numpy as np
import pytest

from pycaffe_lite import TEST, TRAIN, CaffeError, Net
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune import prune
from pycaffe_lite.formats.prototxt import parse_net
from pycaffe_lite.formats.upgrading import additions
from pycaffe_lite.net.deploy import with_inputs
from pycaffe_lite.net.summary import summarise
from tests.nets import dense, inputs, layer, normal

IMAGE = inputs(data=(2, 3, 8, 8))


def conv(name, bottom, size, options="kernel_size: 3 pad: 1", kind="Convolution", more=""):
    return layer(name, kind, bottom, more=f"convolution_param {{ num_output: {size} {options} }} {more}")


def block(name, bottom, size, options="kernel_size: 3 pad: 1"):
    scale = layer(f"{name}/scale", "Scale", name, name, "scale_param { bias_term: true }")
    norm = layer(f"{name}/norm", "BatchNorm", name, name)
    return conv(name, bottom, size, options) + norm + scale + layer(f"{name}/relu", "ReLU", name, name)


def pool(name, bottom, options="kernel_size: 2 stride: 2"):
    return layer(name, "Pooling", bottom, more=f"pooling_param {{ {options} }}")


def maxout(name):
    return (
        layer(f"{name}/norm", "BN", name, name, "bn_param { moving_average: true }")
        + layer(f"{name}/slice", "Slice", name, f"{name}/0 {name}/1")
        + layer(f"{name}/max", "Eltwise", f"{name}/0 {name}/1", more="eltwise_param { operation: MAX }")
    )


NETS = {
    "vgg": block("a", "data", 8)
    + conv("b", "a", 6)
    + layer("b/prelu", "PReLU", "b", "b")
    + pool("p", "b")
    + dense("c", "p", 10)
    + layer("drop", "Dropout", "c", "c")
    + dense("out", "c", 4),
    "resnet": block("a", "data", 8)
    + block("b", "a", 6)
    + block("c", "b", 8)
    + layer("sum", "Eltwise", "a c")
    + block("skip", "sum", 12, "kernel_size: 1 stride: 2")
    + block("d", "sum", 12, "kernel_size: 3 pad: 1 stride: 2")
    + layer("sum2", "Eltwise", "skip d")
    + dense("out", "sum2", 4),
    "mobilenet": block("a", "data", 8)
    + block("b", "a", 8, "kernel_size: 3 group: 8")
    + conv("c", "b", 6, "kernel_size: 1")
    + conv("d", "c", 12, "kernel_size: 3", "ConvolutionDepthwise")
    + pool("p", "d", "pool: AVE global_pooling: true")
    + conv("out", "p", 4, "kernel_size: 1"),
    "unet": conv("a", "data", 6)
    + pool("p", "a")
    + conv("b", "p", 8, "kernel_size: 3")
    + conv("up", "b", 4, "kernel_size: 2 stride: 2", "Deconvolution")
    + conv("up2", "up", 4, "kernel_size: 2 group: 4", "Deconvolution")
    + layer("crop", "Crop", "a up2", more="crop_param { offset: 1 }")
    + layer("both", "Concat", "up2 crop")
    + conv("out", "both", 2),
    "maxout": conv("a", "data", 12)
    + maxout("a")
    + conv("b", "a/max", 8)
    + maxout("b")
    + conv("c", "a/max", 6)
    + layer("both", "Concat", "b/max data c")
    + layer("flat", "Flatten", "both")
    + dense("d", "flat", 8)
    + maxout("d")
    + dense("out", "d/max", 3),
    "densenet": conv("a", "data", 4)
    + conv("b", "a", 6)
    + layer("both", "Concat", "a b")
    + layer("norm", "BatchNorm", "both")
    + conv("out", "norm", 2),
    "gate": conv("a", "data", 8)
    + pool("p", "a", "global_pooling: true")
    + dense("b", "p", 4)
    + dense("c", "b", 8)
    + layer("gate", "Sigmoid", "c")
    + layer("gated", "Scale", "a gate", more="scale_param { axis: 0 }")
    + layer("flat", "Reshape", "gated", more="reshape_param { shape { dim: [0, 512] } }")
    + layer("d", "InnerProduct", "flat", more="inner_product_param { num_output: 6 transpose: true }")
    + dense("out", "d", 3),
    "slices": conv("a", "data", 12)
    + layer("cut", "Slice", "a", "x y z", "slice_param { slice_point: [2, 6] }")
    + conv("b", "y", 4)
    + layer("both", "Concat", "z b x")
    + conv("out", "both", 2),
    "shared": conv("a", "data", 6, more='param { name: "w" }')
    + conv("b", "data", 6, more='param { name: "w" }')
    + conv("c", "a", 4)
    + layer("both", "Concat", "b c")
    + dense("out", "both", 3),
}


def randomised(model):
    """With weights that keep the activations near 1, and with positive vectors, as variances must be."""
    rng, net = np.random.default_rng(0), model.build()
    for blob in (blob for blobs in net.params.values() for blob in blobs):
        is_filter = len(blob.shape) > 1
        values = rng.standard_normal(blob.shape, np.float32) if is_filter else rng.uniform(0.5, 1, blob.shape)
        blob.data[...] = values / np.sqrt(blob.count / blob.shape[0]) if is_filter else values
    return replace(model, weights=net.read_weights())


def model_of(text):
    return randomised(Model(parse_net(IMAGE + text)))


def masked(model, kept):
    """The original, with a mask after each pruned layer and after each layer that could bring its channels back."""
    net, weights, masks = model.edited(), dict(model.weights), {}
    blobs = model.build().blobs
    del net.layer[:]
    for spec in model.net.layer:
        net.layer.append(spec)
        follows = spec.type in ("BatchNorm", "BN", "Scale", "Pooling") and len(spec.bottom) == 1
        mask = kept.get(spec.name, masks.get(spec.bottom[0]) if follows else None)
        if spec.type == "Concat":
            mask = np.concatenate([masks.get(name, np.ones(blobs[name].shape[1])) for name in spec.bottom])
        if mask is not None:
            masks[spec.top[0]], weights[f"{spec.name}/mask"] = mask, [mask.astype(np.float32)]
            net.layer.add(name=f"{spec.name}/mask", type="Scale", bottom=spec.top, top=spec.top)
    return replace(model, net=net, weights=weights)


def outputs(model):
    net = model.build()
    return net.forward(**{name: normal(*net.blobs[name].shape) for name in net.inputs})


def work(model):
    return sum(row.multiply_adds for row in summarise(model.build()))


def assert_equals_the_masked_original(model, pruning):
    expected, unmasked = outputs(masked(model, pruning.kept)), outputs(model)
    for name, actual in outputs(pruning.model).items():
        tolerance = 1e-4 * np.abs(expected[name]).max()
        np.testing.assert_allclose(actual, expected[name], atol=tolerance)
        assert np.abs(actual - unmasked[name]).max() > 10 * tolerance


@pytest.mark.parametrize("name", NETS)
def test_a_pruned_model_equals_the_masked_original(name, tmp_path):
    model = model_of(NETS[name])
    pruning = prune(model, "fpgm", 0.5)
    saved = Model.load(*pruning.model.save(tmp_path / "small"))
    assert_equals_the_masked_original(model, replace(pruning, model=saved))
    assert list(pruning.left) == ["out"]
    assert [*pruning.kept, "out"] == [name for name, blobs in model.weights.items() if blobs[0].ndim > 1]
    assert all(mask.mean() == 0.5 for mask in pruning.kept.values())
    assert additions(saved.net) == additions(model.net)


@pytest.mark.parametrize(
    ("file", "shapes"),
    [
        ("models/resnet20_cifar10/net", {}),
        ("fork/vgg_googlenet_maxout_48x48_test", {"data_fine": (2, 1, 48, 48), "data_hdf5": (2, 9)}),
    ],
)
def test_real_nets(shared, file, shapes):
    net = Model.load(shared / "real_files" / f"{file}.prototxt").net
    for spec in net.layer:
        if spec.type == "BN":
            spec.bn_param.moving_average = True  # Statistics of a batch of two would magnify rounding.
    model = randomised(Model(with_inputs(net, shapes, file)))
    assert_equals_the_masked_original(model, prune(model, "l1", 0.3))


def test_each_criterion_removes_its_own_choice():
    net = parse_net(inputs(x=(1, 2)) + dense("a", "x", 5) + dense("out", "a", 1))
    rows = np.array([[3, 0], [2, 2], [6, 7], [5, 5], [9, 9]], np.float32)
    model = Model(net, {"a": [rows, np.zeros(5)], "out": [np.ones((1, 5)), np.zeros(1)]})
    removed = {method: np.argmin(prune(model, method, 0.2).kept["a"]) for method in ("l1", "l2", "fpgm")}
    assert removed == {"l1": 0, "l2": 1, "fpgm": 3}


def test_a_target_in_operations_is_met_in_whole_vectors():
    model = model_of(conv("a", "data", 32) + conv("b", "a", 60) + conv("c", "b", 16) + dense("out", "c", 3))
    for share in 0.1, 0.4, 0.7:
        pruning = prune(model, "l2", operations=share)
        assert share <= 1 - work(pruning.model) / work(model) < share + 0.2
        assert all(mask.sum() % 8 == 0 for mask in pruning.kept.values())
    assert work(prune(model, "l2", operations=0.95).model) <= 0.05 * work(model)
    assert [mask.sum() for mask in prune(model, "l2", 0.45, multiple=16).kept.values()] == [16, 32]
    assert [mask.sum() for mask in prune(model, "l2", 0.999).kept.values()] == [1, 1, 1]
    with pytest.raises(CaffeError, match="At most 99"):
        prune(model, "l2", operations=0.9999)


def test_it_says_which_layers_it_left():
    model = model_of(
        conv("a", "data", 4)
        + layer("norm", "LRN", "a")
        + conv("b", "norm", 4)
        + conv("c", "b", 8, "kernel_size: 1 group: 2")
        + conv("d", "c", 3)
        + layer("sum", "Eltwise", "d data")
        + conv("e", "sum", 4)
        + conv("aside", "e", 2, more='include { stage: "other" }')
        + conv("f", "e", 4)
        + dense("out", "f", 2)
    )
    pruning = prune(model, "l1", 0.5)
    assert_equals_the_masked_original(model, pruning)
    assert list(pruning.kept) == ["f"]
    causes = {"a": "'norm' (LRN)", "b": "'c' (grouped", "c": "grouped", "d": "'input'", "e": "'aside'", "out": "output"}
    assert pruning.left.keys() == causes.keys()
    assert all(cause in pruning.left[name] and cause in str(pruning) for name, cause in causes.items())


def test_a_head_that_only_trains_is_pruned_too():
    text = conv("a", "data", 4) + dense("side", "a", 2, "include { phase: TRAIN }") + dense("out", "a", 2)
    net = parse_net(IMAGE + text)
    pruned = prune(Model(net, Net(net, TRAIN, seed=0).read_weights()), "l1", 0.5).model
    assert pruned.build(TRAIN).params["side"][0].shape == pruned.build(TEST).params["out"][0].shape == (2, 128)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("fgpm", 0.5), {}, "fpgm"),
        (("l1", 40), {}, "between 0 and 1"),
        (("l1", float("nan")), {}, "between 0 and 1"),
        (("l1",), {}, "either"),
        (("l1", 0.5), {"operations": 0.5}, "either"),
        (("snip",), {"operations": 0.5}, "Give only a ratio"),
        (("snip", 0.5), {}, "no data layer or no loss"),
        (("l1", 0.5), {}, "no filter that can be removed. The channels of 'out' are outputs"),
    ],
)
def test_mistakes(arguments, options, message):
    with pytest.raises(CaffeError, match=message):
        prune(model_of(dense("out", "data", 2)), *arguments, **options)
