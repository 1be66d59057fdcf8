"""The compile cache, as fresh processes meet it."""

import os
import subprocess
import sys
from pathlib import Path

from pycaffe_lite.simd.target import host, is_x86

ROOT = Path(__file__).parents[2]
PROGRAM = """
import ctypes
import numpy as np
from pycaffe_lite.simd.target import host
from pycaffe_lite.simd.vector import Words, microkernel

@microkernel
def double(code, *, x: Words):
    print("compiling")
    x.store(x.load() * 2.0)

x = np.ones(16, np.float32)
ctypes.CFUNCTYPE(None, ctypes.c_void_p)(double(host()))(x.ctypes.data)
print(int(x.sum()) - 16)
"""


def start(folder, **environment):
    environment = os.environ | {"PYCAFFE_LITE_CACHE": str(folder)} | environment
    return subprocess.Popen([sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True)


def words(process):
    return process.communicate()[0].split()


def test_concurrent_first_runs_then_a_hit_then_damage_then_another_cpu(tmp_path):
    lanes = str(host().lanes)
    assert [words(process)[-1] for process in [start(tmp_path), start(tmp_path)]] == [lanes] * 2
    assert words(start(tmp_path)) == [lanes]
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert words(start(tmp_path)) == ["compiling", lanes]
    if is_x86():
        assert words(start(tmp_path, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES="")) == ["compiling", "4"]


def test_a_folder_that_cannot_be_written_only_costs_time(tmp_path):
    (tmp_path / "file").touch()
    assert words(start(tmp_path / "file" / "cache")) == ["compiling", str(host().lanes)]


def test_a_warm_start_does_not_import_numba():
    program = """
import sys
from pycaffe_lite.devices.cpu import CpuDevice
from tests.plans import Bench
bench = Bench(CpuDevice())
bench.check([bench.random(5) + 1])
print("numba" in sys.modules)
"""
    outputs = [subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) for _ in range(2)]
    assert outputs[1].strip() == "False"
