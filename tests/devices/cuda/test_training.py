"""Whole nets and solvers on the GPU, against the CPU."""

import logging
from pathlib import Path

import numpy as np
import pytest

from pycaffe_lite.cli.main import main
from pycaffe_lite.compress.quantise import quantise
from pycaffe_lite.devices.selection import choose_device
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.solver.solver import Solver
from tests.compress.quantise.conftest import EVERYTHING, with_random_weights
from tests.nets import Gain, close, dense, inputs, layer, make, normal, python_layer


def convolution(name, bottom):
    options = 'num_output: 16 kernel_size: 3 pad: 1 bias_term: false weight_filler { type: "msra" }'
    return layer(name, "Convolution", bottom, more=f"convolution_param {{ {options} }}")


NET = (
    inputs(data=(16, 3, 16, 16), label=(16,))
    + convolution("first", "data")
    + layer("norm", "BatchNorm", "first")
    + layer("bend", "TanH", "norm")
    + convolution("second", "bend")
    + layer("pool", "Pooling", "second", more="pooling_param { pool: AVE kernel_size: 3 stride: 2 }")
    + layer("drop", "Dropout", "pool")
    + dense("scores", "drop", 5)
    + layer("loss", "SoftmaxWithLoss", "scores label")
)


def trained(device, steps, state=None, net=NET, rule="SGD"):
    Path("net.prototxt").write_text(net)
    Path("solver.prototxt").write_text(
        f'net: "net.prototxt" type: "{rule}" base_lr: 0.01 momentum: 0.9 random_seed: 3 snapshot_prefix: "run"'
    )
    solver = Solver("solver.prototxt", device=device)
    if state:
        solver.restore(state)
    for _ in range(steps):
        solver.net.blobs["data"].data[...] = normal(16, 3, 16, 16, seed=solver.iter)
        solver.net.blobs["label"].data[...] = np.arange(16) % 5
        solver.step(1)
    solver.snapshot()
    return np.concatenate([blob.data.ravel() for blobs in solver.net.params.values() for blob in blobs])


def test_a_resumed_run_is_bit_identical(gpu, folder):
    trained(gpu, 3)
    np.testing.assert_array_equal(trained(gpu, 3, "run_iter_3.solverstate"), trained(gpu, 6))


def test_snapshots_move_between_the_cpu_and_the_gpu(gpu, folder):
    cpu = choose_device(None)
    trained(cpu, 2)
    trained(gpu, 2, "run_iter_2.solverstate")
    close(trained(cpu, 2, "run_iter_4.solverstate"), trained(cpu, 6))


def test_muon_with_smoothed_labels_matches_the_cpu(gpu, folder):
    net = NET.replace('"SoftmaxWithLoss"', '"SoftmaxWithLoss" softmax_param { label_smoothing: 0.1 }')
    close(*(trained(device, 3, net=net, rule="Muon") for device in (gpu, choose_device(None))))


@pytest.mark.parametrize("kind", ["BinaryConv", "ABCConv"])
def test_binary_layers_train_as_on_the_cpu(gpu, folder, kind):
    net = NET.replace('"second" type: "Convolution"', f'"second" type: "{kind}"')
    close(*(trained(device, 1, net=net) for device in (gpu, choose_device(None))))


def test_an_integer_model_gives_the_same_integers(gpu):
    model, images = with_random_weights("".join(EVERYTHING)), normal(4, 3, 12, 12)
    integer = quantise(model, data=images)
    scores = (integer.build(device=device).forward(data=images)["scores"] for device in (gpu, choose_device(None)))
    np.testing.assert_array_equal(*scores)


def test_a_python_layer_runs_on_the_cpu_and_is_reported(gpu, caplog):
    text = inputs(x=(4, 6)) + dense("a", "x", 5) + python_layer("gain", Gain, "a") + dense("b", "gain", 3)
    with caplog.at_level(logging.INFO):
        close(*(make(text, device=device).forward(x=normal(4, 6))["b"] for device in (gpu, choose_device(None))))
    assert caplog.text.count("on the CPU: gain.") == 1


def test_too_much_memory_is_an_error(gpu):
    with pytest.raises(CaffeError, match="Lower the batch size"):
        gpu.allocate(1 << 40)


def test_tf32_is_close_but_only_on_request(gpu):
    text = inputs(x=(256, 512)) + dense("y", "x", 256)
    devices = choose_device(None), type(gpu)(0, tf32=False), type(gpu)(0, tf32=True)
    want, strict, rough = (make(text, device=device).forward(x=normal(256, 512))["y"] for device in devices)
    close(strict, want)
    np.testing.assert_allclose(rough, want, atol=5e-3)


def test_device_query(gpu, capsys):
    assert main(["device_query", "--gpu", "0"]) == 0
    assert gpu.name.removeprefix("GPU 0 (").removesuffix(")") in capsys.readouterr().out
    assert main(["device_query", "--gpu", "99"]) == 1
    assert "no GPU 99" in capsys.readouterr().err
