"""What is too large is refused before the memory is taken."""

import struct
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from pycaffe_lite import CaffeError, capacity
from tests.nets import dense, images, inputs, layer, make, write_images

UNDER_A_CAP = """import resource, sys
from pycaffe_lite.cli.main import main
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
for line in sys.argv[1:]:
    assert main([*line.split(), "--threads=1"]) == 1"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"proc/self/cgroup": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": "5000"}, 5000),
        ({"proc/self/cgroup": "2:cpu:/a\n1:memory:/docker/a", "memory/memory.limit_in_bytes": "7000"}, 7000),
    ],
)
def test_a_containers_memory_limit_is_found(files, expected, tmp_path):
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert capacity.memory_bytes(tmp_path) == expected


def test_nets_that_the_system_would_grant_but_cannot_hold_are_refused(monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 100 * 2**20)
    monkeypatch.setattr(capacity, "_claims", {})
    text = inputs(x=(8, 2**19)) + layer("y", "ReLU", "x")  # The input, its copy and the output take 16 MiB each.
    first = make(text)
    first.forward()
    second = make(text)
    with pytest.raises(CaffeError, match=r"needs at least 0\.1 GiB"):
        second.forward()
    del first
    assert second.forward()["y"].shape == (8, 2**19)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Pooling", "pooling_param { kernel_size: 40000 stride: 40000 }", "Layer 'y'.*GiB"),
        ("Im2col", "convolution_param { kernel_size: 200 pad: 100 stride: 200 }", "layer 'y'.*GiB"),
        ("Upsample", "upsample_param { scale: 200 }", "Layer 'y'.*stride .* more than 16,384"),
    ],
)
def test_windows_whose_tables_would_be_huge_are_refused(kind, options, message, monkeypatch):
    monkeypatch.setattr(capacity, "memory_bytes", lambda: 2**30)
    with pytest.raises(CaffeError, match=message):
        make(inputs(x=(1, 1, 2, 2)) + layer("y", kind, "x", more=options)).forward()


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_commands_refuse_what_is_past_a_limit_under_a_memory_cap(folder):
    write_images("list", [0, 1])
    header = b"IHDR" + struct.pack(">IIBBBBB", 60000, 60000, 8, 0, 0, 0, 0)
    Path("huge.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + zlib.crc32(header).to_bytes(4))
    Path("huge_list").write_text("huge.png 0")
    with Path("huge_file").open("wb") as file:
        file.truncate(5 * 2**30)
    nets = {
        "blob": inputs(x=(2**20, 2**20)),
        "weights": inputs(x=(1, 40000)) + dense("y", "x", 40000),
        "batch": images("list", 2**31),
        "nested": "layer { " * 100_000,
        "small": images("list") + dense("y", "data", 2),
    }
    for name, text in nets.items():
        Path(name).write_text(text)
    expected = {
        "convert_imageset . huge_list db": "268,435,456 pixels",
        "convert_imageset . huge_file db": "4,294,967,296 bytes",
        "time --model=huge_file": "16,777,216 bytes",
        "test --model=small --weights=huge_file": "2,147,483,647 bytes",
        "time --model=blob": "the limit is 2,147,483,647",
        "time --model=weights": "at least 6.0 GiB",
        "time --model=batch": "past the limit",
        "time --model=nested": "line 1",
    }
    done = subprocess.run([sys.executable, "-c", UNDER_A_CAP, *expected], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for error, message in zip(done.stderr.split("Error: ")[1:], expected.values(), strict=True):
        assert message in error
