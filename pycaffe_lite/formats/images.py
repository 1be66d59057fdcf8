"""Image files as 8-bit arrays of height x width x channels, grey or BGR. Every image is read by these rules:

an EXIF rotation is applied, deeper samples are scaled to 0..255, and transparency is laid over white.
"""

import functools
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.atomic import write_bytes
from pycaffe_lite.formats.paths import StrPath, read_bytes
from pycaffe_lite.limits import MAX_IMAGE_BYTES, MAX_IMAGE_PIXELS

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
    | {".tif", ".tiff", ".webp"}
)

_JPEG, _PNG, _TIFF = b"\xff\xd8", b"\x89PNG", (b"II", b"MM")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_HAS_ALPHA = 24, 25, 4
_PIXEL_LIMIT_VARIABLE = "OPENCV_IO_MAX_IMAGE_PIXELS"


@functools.cache
def opencv() -> Any:
    """Import OpenCV, without its own threads, which would fight ours, and without its log."""
    # OpenCV reads its limit once, as it loads. That covers the formats whose headers are not checked here.
    ours = _PIXEL_LIMIT_VARIABLE not in os.environ
    os.environ.setdefault(_PIXEL_LIMIT_VARIABLE, str(MAX_IMAGE_PIXELS))
    try:
        import cv2
    finally:
        if ours:
            os.environ.pop(_PIXEL_LIMIT_VARIABLE, None)
    cv2.setNumThreads(0)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2


def read_image_bytes(path: StrPath) -> bytes:
    """Read an image file without decoding it."""
    return read_bytes(path, "image", MAX_IMAGE_BYTES)


def read_image(path: StrPath, channels: int | None = None) -> np.ndarray:
    """Read an image file as 1 channel, 3 channels, or by default whichever it has."""
    return decode_image(read_image_bytes(path), channels, os.fspath(path))


def decode_image(content: bytes, channels: int | None = None, name: str = "The image") -> np.ndarray:
    """Decode an image file's bytes, as `read_image` does."""
    cv2 = opencv()
    height, width = _declared_size(content)
    if height * width > MAX_IMAGE_PIXELS:
        raise _too_large(f"{name} ({width} x {height})")
    mode = {1: cv2.IMREAD_GRAYSCALE, 3: cv2.IMREAD_COLOR, None: cv2.IMREAD_ANYCOLOR}[channels]
    try:
        if content.startswith(_JPEG) or _is_plain_png(content):
            image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
        else:
            image = _decode_and_flatten(content, mode)
    except cv2.error as error:
        if "CV_IO_MAX_IMAGE" in str(error):
            raise _too_large(name) from error
        image = None
    if image is None:
        raise CaffeError(f"{name} is not an image, or is damaged or cut off. Replace it or leave it out.")
    return with_channels(image, channels)


def with_channels(image: np.ndarray, channels: int | None) -> np.ndarray:
    """Give an image its channel axis, and convert between grey and BGR where `channels` asks for it."""
    if image.ndim == 2:
        image = image[:, :, None]
    if (image.shape[2], channels) == (1, 3):
        return image.repeat(3, axis=2)
    if (image.shape[2], channels) == (3, 1):
        return opencv().cvtColor(image, opencv().COLOR_BGR2GRAY)[:, :, None]
    return image


def resize_image(image: np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
    """Stretch to (height, width) as Caffe does, bilinearly, so that models trained there see the same pixels."""
    if size is None or image.shape[:2] == size:
        return image
    if size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise _too_large(f"A size of {size[1]} x {size[0]}")
    return opencv().resize(image, size[::-1]).reshape(*size, -1)


def encode_image(image: np.ndarray, suffix: str, quality: int | None = None) -> bytes:
    """Return the bytes of an image file of the type that `suffix` names. `quality` is for JPEG."""
    cv2 = opencv()
    try:
        done, content = cv2.imencode(suffix, image, [] if quality is None else [cv2.IMWRITE_JPEG_QUALITY, quality])
    except cv2.error:
        done = False
    if not done:
        raise CaffeError(f"Cannot write this image as '{suffix}'. Use .png or .jpg.")
    return content.tobytes()


def write_image(path: StrPath, image: np.ndarray) -> None:
    """Write an image file, of the type that its name ends in."""
    write_bytes(path, encode_image(image, Path(path).suffix))


def _too_large(subject: str) -> CaffeError:
    return CaffeError(f"{subject} is past the limit of {MAX_IMAGE_PIXELS:,} pixels an image. Make it smaller.")


def _declared_size(content: bytes) -> tuple[int, int]:
    """Return (height, width) from a PNG's or a JPEG's header, and zeros for anything else."""
    if content.startswith(_PNG) and len(content) > _PNG_COLOUR_TYPE:
        return struct.unpack_from(">II", content, 16)[::-1]
    at = 2 if content.startswith(_JPEG) else len(content)
    while at + 9 <= len(content) and content[at] == 0xFF:
        if content[at + 1] in _JPEG_FRAME_MARKERS:
            return struct.unpack_from(">HH", content, at + 5)
        at += 1 if content[at + 1] == 0xFF else 2 + (content[at + 2] << 8) + content[at + 3]
    return 0, 0


def _is_plain_png(content: bytes) -> bool:
    return (
        content.startswith(_PNG)
        and len(content) > _PNG_COLOUR_TYPE
        and content[_PNG_DEPTH] <= 8
        and not content[_PNG_COLOUR_TYPE] & _PNG_HAS_ALPHA
        and _png_transparency(content) < 0
    )


def _png_transparency(content: bytes) -> int:
    return content.find(b"tRNS", 0, content.find(b"IDAT"))


def _decode_and_flatten(content: bytes, mode: int) -> np.ndarray | None:
    """Decode an image that may be deep or transparent, both of which OpenCV's usual modes drop."""
    cv2 = opencv()
    image, kinds, metadata = cv2.imdecodeWithMetadata(np.frombuffer(content, np.uint8), flags=cv2.IMREAD_UNCHANGED)
    if image is None:
        return None
    image = with_channels(image, None)
    if content.startswith(_PNG) and image.shape[2] == 1 and (at := _png_transparency(content)) >= 0:
        # OpenCV ignores the transparent level of a grey PNG.
        white = np.iinfo(image.dtype).max
        image[image == int.from_bytes(content[at + 4 : at + 6]) * white // (2 ** content[_PNG_DEPTH] - 1)] = white
    if image.dtype != np.uint8 or image.shape[2] in (2, 4):
        image = _flatten(image, premultiplied=content.startswith(_TIFF) and image.dtype == np.uint8)
    for kind, exif in zip(np.ravel(kinds), metadata, strict=False):
        if kind == cv2.IMAGE_METADATA_EXIF:  # OpenCV turns an image only as it decodes in a usual mode
            return cv2.imdecode(cv2.imencodeWithMetadata(".png", image, [kind], [exif])[1], mode)
    return image


def _flatten(image: np.ndarray, premultiplied: bool) -> np.ndarray:
    white = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    values = np.nan_to_num(image.astype(np.float32) / np.float32(white)).clip(0, 1)
    if values.shape[2] in (2, 4):
        colour, alpha = values[:, :, :-1], values[:, :, -1:]
        values = (colour if premultiplied else colour * alpha) + (1 - alpha)
    return np.rint(values.clip(0, 1) * 255).astype(np.uint8)
