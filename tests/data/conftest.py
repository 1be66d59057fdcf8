import numpy as np
import pytest
from google.protobuf.text_format import Parse

from pycaffe_lite.formats.images import encode_image
from pycaffe_lite.proto import caffe_pb2


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """In the working directory, images/N.png and list.txt: 24 colour images of 10 x 12, with label N % 3."""
    monkeypatch.chdir(tmp_path)
    images = np.random.default_rng(0).integers(0, 256, (24, 10, 12, 3), np.uint8)
    (tmp_path / "images").mkdir()
    for number, image in enumerate(images):
        (tmp_path / f"images/{number}.png").write_bytes(encode_image(image, ".png"))
    (tmp_path / "list.txt").write_text("".join(f"{number}.png {number % 3}\n" for number in range(24)))
    return images


@pytest.fixture
def layer():
    def layer(kind, settings, transform="", tops=("data", "label"), name="input"):
        field = {"ImageData": "image_data_param", "HDF5Data": "hdf5_data_param"}.get(kind, "data_param")
        text = f"{field} {{ {settings} }} transform_param {{ {transform} }}"
        return Parse(text, caffe_pb2.LayerParameter(name=name, type=kind, top=tops))

    return layer
