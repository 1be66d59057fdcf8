import cv2
import numpy as np
import pytest
from google.protobuf.text_format import Parse
from numpy.testing import assert_allclose

from pycaffe_lite.data.alignment import find_outlines, fit_boxes
from pycaffe_lite.data.feed import open_images
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.proto import caffe_pb2

JITTER = (
    "align: true multiscale: true align_jitter: 0.3 min_scaling_factor: 1 max_scaling_factor: 1 angle_interval: 360 "
    "max_shearing_ratio: 0 max_perspective_ratio: 0"
)


def ellipse(length, width, degrees):
    return cv2.ellipse(np.full((200, 220), 255, np.uint8), ((120, 90), (length, width), degrees), 0, -1)


def feed(settings, images):
    text = f'type: "CompactData" top: ["data", "label", "size"] transform_param {{ crop_h: 40 crop_w: 60 {settings} }}'
    data, _, sizes = open_images(Parse(text, caffe_pb2.LayerParameter()), 0, 0, images, len(images)).batch(0)
    return data[:, 0] < 128, sizes


@pytest.mark.parametrize("length", [45, 160])
@pytest.mark.parametrize(
    ("settings", "height"),
    [("", 40), ("keep_aspect_ratio: true", 20), ("keep_aspect_ratio: true aspect_ratio_slack: 1.5", 30)],
)
def test_an_object_at_any_angle_lies_level_and_fills_the_frame(length, settings, height):
    ink, sizes = feed("align: true " + settings, [ellipse(length, length / 3, angle) for angle in range(0, 180, 25)])
    y, x = np.indices((40, 60)) + 0.5
    expected = np.hypot((y - 20) / (height / 2), (x - 30) / 30) < 1
    assert ((ink & expected).sum((1, 2)) / (ink | expected).sum((1, 2))).min() > 0.86
    assert_allclose(sizes, np.broadcast_to([200, 220, length / 3, length], (8, 4)), atol=2.5)


def test_jitter_turns_round_objects_most():
    def degrees(width):
        boxes = fit_boxes(
            find_outlines([ellipse(100, width, 0)] * 200, 255), 0.3, np.random.default_rng(0).random((2, 200))
        )
        return np.abs(np.rad2deg(np.arcsin(boxes.to_image[:, 1, 0]))).max()

    assert degrees(100) > 80
    assert degrees(20) == pytest.approx(np.rad2deg(np.arcsin(0.3 / (24 / 26))) / 2, abs=1)
    _, sizes = feed(JITTER, [ellipse(100, 20, 40)] * 20)
    assert 20 < sizes[:, 2].mean() < 24 < sizes[:, 2].max() < 29


def test_a_blank_image_is_taken_whole():
    ink, sizes = feed("align: true", [np.full((10, 30), 255, np.uint8), np.full((1, 1), 0, np.uint8)])
    assert not ink[0].any()
    assert_allclose(sizes, [[10, 30, 10, 30], [1, 1, 1, 1]])


def test_slack_below_one_is_refused():
    with pytest.raises(CaffeError, match="aspect_ratio_slack"):
        feed("keep_aspect_ratio: true aspect_ratio_slack: 0.5", [ellipse(9, 9, 0)])
