import pytest

from pycaffe_lite.devices.selection import choose_device, gpu_obstacle


@pytest.fixture(autouse=True)
def gpu():
    if obstacle := gpu_obstacle():
        pytest.skip(obstacle)
    return choose_device(0)
