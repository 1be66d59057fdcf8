import sys

import pytest

import pycaffe_lite


@pytest.fixture
def caffe(monkeypatch, tmp_path):
    """`import caffe`, for one test, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    pycaffe_lite.install_as_caffe()
    yield sys.modules["caffe"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "caffe"]:
        del sys.modules[name]
