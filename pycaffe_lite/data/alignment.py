"""Finds the object on a plain background, and the box around it that lies along its long axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pycaffe_lite.formats.images import opencv

_BACKGROUND_TOLERANCE = 12  # levels of 255, which is above the ringing of a good JPEG


class Outlines(NamedTuple):
    """The objects' convex hulls, end to end, and each one's `axis`.

    That is a complex number. Its angle is twice the long axis's, and its length runs from 0 for a disc to 1 for a line.
    """

    points: np.ndarray
    counts: np.ndarray
    axis: np.ndarray


class Boxes(NamedTuple):
    """`to_image` takes a point of a box, measured from its corner, to the image. `sides` is (width, height) x boxes."""

    to_image: np.ndarray
    sides: np.ndarray


def find_outlines(images: Sequence[np.ndarray], background: float) -> Outlines:
    """An object is whatever differs from `background`. A blank image is taken whole."""
    cv2 = opencv()
    low, high = (background - _BACKGROUND_TOLERANCE,) * 4, (background + _BACKGROUND_TOLERANCE,) * 4
    hulls, axes = [], []
    for image in images:
        mask = cv2.bitwise_not(cv2.inRange(image, low, high))
        moments = cv2.moments(mask)
        if moments["m00"]:
            contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            hulls.append(cv2.convexHull(np.concatenate(contours)).reshape(-1, 2))
        else:
            hulls.append(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (np.array(mask.shape[::-1]) - 1))
        spread = moments["mu20"] + moments["mu02"]
        axes.append(complex(moments["mu20"] - moments["mu02"], 2 * moments["mu11"]) / (spread or 1))
    points = np.concatenate(hulls) + 0.5
    return Outlines(points[:, 0] + 1j * points[:, 1], np.array(list(map(len, hulls))), np.array(axes))


def fit_boxes(outlines: Outlines, jitter: float, numbers: np.ndarray) -> Boxes:
    """Each axis is first moved by up to `jitter`, which turns a round object anywhere and a thin one hardly at all."""
    axis = outlines.axis + jitter * np.sqrt(numbers[0]) * np.exp(2j * np.pi * numbers[1])
    turn = np.exp(0.5j * np.angle(axis))
    turned = outlines.points / np.repeat(turn, outlines.counts)
    points, starts = np.array([turned.real, turned.imag]), np.cumsum(outlines.counts) - outlines.counts
    low, high = np.minimum.reduceat(points, starts, axis=1) - 0.5, np.maximum.reduceat(points, starts, axis=1) + 0.5
    columns = np.stack([turn, 1j * turn, turn * (low[0] + 1j * low[1])], axis=1)
    return Boxes(np.stack([columns.real, columns.imag, np.broadcast_to([0, 0, 1], columns.shape)], axis=1), high - low)
