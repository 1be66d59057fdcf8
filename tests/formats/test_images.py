import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.images import decode_image, encode_image

NOISE = np.random.default_rng(0).integers(0, 256, (40, 30, 3), np.uint8)
TURN_CLOCKWISE = b"MM\0*\0\0\0\x08\0\x01" + struct.pack(">HHIHH", 0x112, 3, 1, 6, 0) + bytes(4)


def png(width, height, depth, colour_type, rows, **extra):
    chunks = {"IHDR": struct.pack(">IIBBxxx", width, height, depth, colour_type), **extra}
    chunks |= {"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    parts = (name.encode() + body for name, body in chunks.items())
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (png(3, 1, 16, 0, [struct.pack(">3H", 0, 100 * 257 + 200, 65535)]), [0, 101, 255]),
        (png(3, 1, 8, 4, [bytes([0, 0, 0, 51, 7, 255])]), [255, 204, 7]),
        (png(2, 1, 8, 6, [bytes([0, 0, 0, 0, 9, 9, 9, 255])]), [255, 9]),
        (png(2, 1, 8, 3, [bytes([0, 1])], PLTE=bytes([0, 0, 0, 9, 9, 9]), tRNS=b"\0"), [255, 9]),
        (png(2, 1, 8, 0, [bytes([4, 9])], tRNS=b"\0\x04"), [255, 9]),
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_deep_images_are_scaled_and_transparent_ones_lie_on_white(content, expected, channels):
    image = decode_image(content, channels)
    assert image.dtype == np.uint8
    assert image.transpose(2, 0, 1).tolist() == [[expected]] * channels


def test_colour_is_bgr():
    assert decode_image(png(1, 1, 8, 2, [bytes([1, 2, 3])])).tolist() == [[[3, 2, 1]]]


def test_exif_rotation_is_applied():
    plain = encode_image(NOISE, ".jpg")
    turned = (
        plain[:2] + b"\xff\xe1" + struct.pack(">H", 8 + len(TURN_CLOCKWISE)) + b"Exif\0\0" + TURN_CLOCKWISE + plain[2:]
    )
    np.testing.assert_array_equal(decode_image(turned), np.rot90(decode_image(plain), -1))
    for colour_type, row in ((0, [1, 2]), (4, [1, 255, 2, 255])):
        assert decode_image(png(2, 1, 8, colour_type, [bytes(row)], eXIf=TURN_CLOCKWISE), 1).tolist() == [[[1]], [[2]]]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_cut_off_file_is_an_error(suffix, share):
    content = encode_image(NOISE, suffix)
    assert decode_image(content).shape == NOISE.shape
    with pytest.raises(CaffeError, match="x is not an image"):
        decode_image(content[: int(len(content) * share)], name="x")


def test_the_pixel_limit_holds_in_a_process_that_loaded_the_layers_first():
    """OpenCV reads the limit as it loads."""
    program = "import pycaffe_lite.layers, pycaffe_lite.formats.images as m; m.decode_image(b'P5 20000 20000 255 ')"
    assert "past the limit" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_too_many_pixels_are_refused_from_the_header():
    jpeg = encode_image(NOISE, ".jpg").replace(struct.pack(">HH", 40, 30), struct.pack(">HH", 20000, 30000), 1)
    for content in (jpeg, png(30000, 20000, 8, 0, [b""]), b"P5 60000 60000 255\n"):
        with pytest.raises(CaffeError, match="past the limit"):
            decode_image(content)
