import gc
import logging
import threading
import weakref

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.net import program, segment
from tests.nets import Gain, close, dense, images, inputs, layer, make, normal, python_layer, write_images

MLP = inputs(data=(2, 4)) + dense("a", "data", 4) + layer("relu", "ReLU", "a", "a") + dense("out", "a", 3)
LOSS = layer("loss", "EuclideanLoss", "out target")


def mlp(net, x):
    (w1, b1), (w2, b2) = net.read_weights().values()
    return np.maximum(x @ w1.T + b1, 0) @ w2.T + b2


@pytest.fixture
def plans(monkeypatch):
    """A weak reference to each plan that a net makes."""
    made, plan = [], program.Plan

    def recording(*args, **options):
        made.append(weakref.ref(result := plan(*args, **options)))
        return result

    monkeypatch.setattr(program, "Plan", recording)
    return made


def test_every_form_of_the_constructor_loads_the_weights(folder):
    (folder / "net.prototxt").write_text(MLP)
    trained, x = make(MLP), normal(2, 4)
    trained.save("w.caffemodel")
    for net in (
        caffe.Net("net.prototxt", "w.caffemodel", caffe.TEST),
        caffe.Net(folder / "net.prototxt", caffe.TRAIN, weights=folder / "w.caffemodel"),
        caffe.Net(network_file="net.prototxt", phase=caffe.TEST, level=0, stages=[], weights=trained.read_weights()),
    ):
        close(net.forward(data=x)["out"], mlp(trained, x))


def test_hdf5_weights_come_back_whatever_the_name(folder):
    pytest.importorskip("h5py")
    first, second = make(MLP, seed=1), make(MLP, seed=2)
    first.save_hdf5("weights")
    second.load_hdf5("weights")
    assert (folder / "weights").read_bytes().startswith(b"\x89HDF")
    assert np.array_equal(first.params["out"][0].data, second.params["out"][0].data)


def test_introspection():
    net = make(inputs(target=(2, 3)) + MLP + LOSS, caffe.TRAIN)
    assert list(net.blobs) == ["target", "data", "a", "out", "loss"]
    assert (net.inputs, net.outputs) == (["target", "data"], ["loss"])
    assert (net.bottom_names["loss"], net.top_names["relu"]) == (["out", "target"], ["a"])
    assert [(one.type, len(one.blobs)) for one in net.layers[2:4]] == [("InnerProduct", 2), ("ReLU", 0)]
    assert net.layer_dict["a"].blobs[0] is net.params["a"][0]
    assert (net.blob_loss_weights["loss"], net.blobs["loss"].diff) == (1, 1)
    blob = net.blobs["out"]
    assert (blob.shape, blob.count, blob.num, blob.channels, blob.height, blob.width) == ((2, 3), 6, 2, 3, 1, 1)


def test_stages_and_levels_choose_the_layers():
    text = MLP + layer("s", "Sigmoid", "out", more='include { stage: "x" min_level: 1 }')
    assert make(text, stages=["x"], level=1).outputs == ["s"]
    assert make(text, stages=["x"]).outputs == make(text, level=1).outputs == ["out"]


def test_results_that_are_kept_keep_their_values():
    net = make(MLP)
    results = [net.forward(data=normal(2, 4, seed=seed))["out"] for seed in range(2)]
    for seed, result in enumerate(results):
        close(result, mlp(net, normal(2, 4, seed=seed)))


def test_printing_shapes_plans_nothing_and_keeps_nothing(plans):
    net = make(MLP)
    assert [blob.data.shape for blob in net.blobs.values()] == [(2, 4), (2, 4), (2, 3)]
    assert not plans
    net.forward()
    assert [value.name for value in net.engine._passes[-1].program.results] == ["out"]
    assert "whole" not in vars(net.engine.parameters.diffs)


def test_looking_at_every_blob_replans_a_few_times_only(plans):
    net = make(inputs(x0=(2, 4)) + "".join(dense(f"x{n + 1}", f"x{n}", 4) for n in range(10)))
    for _ in range(2):
        net.forward(x0=normal(2, 4))
        assert all(blob.data.any() for blob in net.blobs.values())
    assert len(plans) == 4


def test_reshaping_again_and_again_levels_off_and_a_dropped_net_is_freed(plans, monkeypatch):
    monkeypatch.setattr(segment, "_CACHED_PROGRAMS", 4)
    gc.disable()
    try:
        net = make(MLP)
        for rows in range(1, 12):
            net.blobs["data"].reshape(rows, 4)
            close(net.forward(data=normal(rows, 4))["out"], mlp(net, normal(rows, 4)))
        assert sum(plan() is not None for plan in plans) <= 4
        del net
        assert not any(plan() for plan in plans)
    finally:
        gc.enable()


def test_dropped_nets_leave_no_threads(folder):
    write_images("list", [0, 1, 2, 0])
    make(images("list")).forward()
    threads = threading.active_count()
    for _ in range(5):
        make(images("list")).forward()
    assert threading.active_count() <= threads


def test_a_look_has_no_side_effects():
    text = MLP.replace('type: "ReLU"', 'type: "BatchNorm"') + layer("drop", "Dropout", "out")
    text += layer("sum", "Reduction", "drop", more="reduction_param { operation: SUMSQ } loss_weight: 1")
    watched, alone = make(text, caffe.TRAIN), make(text, caffe.TRAIN)
    for seed in range(2):
        for net in (watched, alone):
            total = net.forward(data=normal(2, 4, seed=seed))["sum"]
            net.backward()
        close((watched.blobs["drop"].data ** 2).sum(), total)
        close(watched.blobs["drop"].diff, 2 * watched.blobs["drop"].data)
    for name in ("relu", "out"):
        close(watched.params[name][0].data, alone.params[name][0].data)
        close(watched.params[name][0].diff, alone.params[name][0].diff)


def test_random_numbers_follow_the_pass_and_never_repeat():
    net = make(inputs(data=(8, 8)) + layer("same", "Power", "data") + layer("drop", "Dropout", "same"), caffe.TRAIN)
    net.blobs["data"].data[...] = 1
    masks = [net.forward()["drop"], net.forward()["drop"], *(net.forward(start="drop")["drop"] for _ in range(2))]
    assert len({mask.tobytes() for mask in masks}) == 4
    net.passes = 1
    net.forward(end="same")
    assert np.array_equal(net.forward(start="drop")["drop"], masks[1])


def test_a_partial_pass_skips_no_batch_and_workers_take_turns(folder):
    write_images("list", range(8))
    net = make(images("list", 2) + dense("out", "data", 2))
    net.forward()
    net.forward(start="out")
    assert net.forward()["label"].tolist() == [2, 3]
    net.passes, net.pass_stride = 1, 2
    assert [net.forward()["label"].tolist() for _ in range(2)] == [[2, 3], [6, 7]]


@pytest.mark.parametrize("end", ["a", "relu"])
def test_deep_dream_climbs_the_gradient_of_an_inner_blob(end):
    net = make("force_backward: true\n" + MLP)
    (w, b), source, target = net.read_weights()["a"], net.blobs["data"], net.blobs["a"]
    for rows in (2, 2, 3):
        source.reshape(rows, 4)
        source.data[...] = x = normal(rows, 4, seed=rows)
        net.forward(end=end)
        target.diff[:] = target.data
        net.backward(start=end)
        close(source.diff, np.maximum(x @ w.T + b, 0 if end == "relu" else -np.inf) @ w)


def test_gradients_add_up_across_a_python_layer():
    def net_with(gain):
        head = inputs(data=(2, 4), target=(2, 4)) + dense("a", "data", 4)
        return make(head + gain + layer("out", "Eltwise", "a gain") + LOSS, caffe.TRAIN)

    ours = net_with(python_layer("gain", Gain, "a"))
    plain = net_with(layer("gain", "Scale", "a", more="scale_param { num_axes: 0 filler { value: 2 } }"))
    for net in (ours, plain):
        for gain in (2, 3):
            net.params["gain"][0].data[...] *= gain / 2
            net.forward(data=normal(2, 4), target=normal(2, 4, seed=1))
            net.backward()
    assert isinstance(ours.layer_dict["gain"], Gain)
    close(ours.blobs["a"].diff, plain.blobs["a"].diff)
    for name in ("a", "gain"):
        close(ours.params[name][0].diff.ravel(), plain.params[name][0].diff.ravel())
    ours.clear_param_diffs()
    assert not ours.params["a"][0].diff.any()


def test_a_recurrent_layer_remembers_the_last_pass():
    options = 'recurrent_param { num_output: 3 weight_filler { type: "xavier" } }'
    long, short = (
        make(inputs(x=(steps, 1, 2), cont=(steps, 1)) + layer("h", "RNN", "x cont", more=options)) for steps in (2, 1)
    )
    x, cont = normal(2, 1, 2), np.array([[0], [1]])
    short.forward(x=x[:1], cont=cont[:1])
    close(short.forward(x=x[1:], cont=cont[1:])["h"], long.forward(x=x, cont=cont)["h"][1:])


def test_all_rows_come_back_and_no_more():
    net, x, seeds = make("force_backward: true\n" + MLP), normal(5, 4), normal(5, 3)
    close(net.forward_all(data=x)["out"], mlp(net, x))
    outputs, diffs = net.forward_backward_all(blobs=["a"], data=x, out=seeds)
    (w1, _), (w2, _) = net.read_weights().values()
    close(diffs["data"], (seeds @ w2 * (outputs["a"] > 0)) @ w1)


def test_memory_data_takes_arrays():
    options = "memory_data_param { batch_size: 2 channels: 1 height: 1 width: 1 }"
    net = make(layer("m", "MemoryData", "", "data label", options))
    net.set_input_arrays(normal(4, 1, 1, 1), np.arange(4))
    assert [net.forward()["label"].tolist() for _ in range(3)] == [[0, 1], [2, 3], [0, 1]]


def test_the_random_seed_makes_nets_reproducible_but_not_alike():
    def two_nets():
        caffe.set_random_seed(5)
        return [make(MLP, seed=None).params["a"][0].data.tobytes() for _ in range(2)]

    assert two_nets() == two_nets()
    assert len(set(two_nets())) == 2


def test_fresh_layers_are_named(caplog):
    with caplog.at_level(logging.WARNING):
        make(MLP.replace('"out"', '"new"'), weights=make(MLP).read_weights())
    assert "'new' got no weights" in caplog.text


def test_two_nets_run_in_two_threads():
    nets, results = [make(MLP, seed=seed) for seed in range(2)], {}

    def work(net):
        results[net] = [net.forward(data=normal(2, 4, seed=seed))["out"] for seed in range(50)]

    threads = [threading.Thread(target=work, args=[net]) for net in nets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for net in nets:
        close(results[net], [mlp(net, normal(2, 4, seed=seed)) for seed in range(50)])
