"""Nets in threads and in worker processes, and what a long-lived process is left with."""

import gc
import multiprocessing
import os
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.main import main
from pycaffe_lite.simd.threads import available_cores
from tests.nets import close, dense, inputs, layer, make, normal, write_images

FILTERS = 'convolution_param { num_output: 16 kernel_size: 3 weight_filler { type: "xavier" } }'
NET = inputs(x=(4, 8, 24, 24)) + layer("conv", "Convolution", "x", more=FILTERS) + dense("y", "conv", 3)
inherited = []


@pytest.fixture(autouse=True)
def three_threads():
    caffe.set_threads(3)
    yield
    caffe.set_threads(None)
    inherited.clear()


def result(net, seed):
    return net.forward(x=normal(4, 8, 24, 24, seed=seed))["y"]


def in_worker(seed):
    return result(inherited[0] if inherited else make(NET), seed), result(make(NET), seed)


@pytest.mark.parametrize("count", [1, 2])
def test_threads_get_their_own_results_from_one_net_or_two(count):
    nets = [make(NET) for _ in range(count)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: result(nets[seed % count], seed), range(200)))
    close(together, [result(nets[0], seed) for seed in range(200)])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_workers_run_nets_while_the_parent_is_running_one(method):
    net, done = make(NET), threading.Event()
    expected = [result(net, seed) for seed in range(4)]
    inherited.append(net)

    def keep_busy():
        while not done.is_set():
            result(net, 9)

    with ThreadPoolExecutor(1) as background:
        busy = background.submit(keep_busy)
        try:
            with multiprocessing.get_context(method).Pool(2) as pool:
                found = pool.map_async(in_worker, range(4)).get(300)
        finally:
            done.set()
        busy.result()
    close(found, list(zip(expected, expected, strict=True)))


def test_a_net_says_that_it_cannot_be_sent_to_a_worker():
    with pytest.raises(TypeError, match="read_weights"):
        pickle.dumps(make(NET))


def test_kernels_flush_denormals_and_python_keeps_them():
    tiny = np.full((64, 1024), 1e-39, np.float32)
    text = inputs(x=tiny.shape) + layer("y", "Power", "x", more="power_param { scale: 1e20 }")
    assert not make(text).forward(x=tiny)["y"].any()
    assert (tiny * np.float32(1e20) > 1e-20).all()


def test_memory_threads_and_files_level_off(folder):
    write_images("list", [0, 1, 2, 0])
    assert main(["convert_imageset", ".", "list", "db"]) == 0
    reader = layer("data", "Data", more='data_param { source: "db" batch_size: 2 }') + dense("y", "data", 3)
    net = make(NET)

    def usage_after(batch_sizes):
        for rows in batch_sizes:
            make(reader).forward()
            net.blobs["x"].reshape(rows, 8, 24, 24)
            net.forward()
        gc.collect()
        files = len(list(Path("/dev/fd").iterdir())) if os.name == "posix" else 0
        return np.array([tracemalloc.get_traced_memory()[0], threading.active_count(), files])

    usage_after([1, 2, 3])
    tracemalloc.start()
    try:
        first, second = usage_after([1, 2, 3]), usage_after([1, 2, 3] * 10)
    finally:
        tracemalloc.stop()
    assert (second - first <= [200_000, 0, 0]).all()


@pytest.mark.parametrize(
    "files", [{"cpu.max": "50000 100000"}, {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}]
)
def test_the_thread_count_follows_the_affinity_mask_and_a_quota(files, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 5, 9}, raising=False)
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu.max").write_text("max 100000")
    assert available_cores(tmp_path) == 3
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == 1
