from pathlib import Path

import pytest

import pycaffe_lite


@pytest.fixture(autouse=True)
def repeatable():
    """Nets without a seed still differ from each other, but alike in every run."""
    pycaffe_lite.set_random_seed(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's models, nets and data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
