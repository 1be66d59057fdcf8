"""The anchor boxes and the decoding of SSD detectors."""

import logging
from collections.abc import Sequence
from math import isclose, isfinite, prod, sqrt
from typing import Any

import numpy as np

from pycaffe_lite.formats.images import opencv
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.layers.base import Blobs, Context, GraphLayer, HostLayer
from pycaffe_lite.layers.indexing import clear_diffs
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import checked_shape, image_size, per_side, positive, require
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)


_COLUMNS = 7
_SMALLEST_SIDE = 1e-7  # OpenCV takes two boxes with no area to be the same box, wherever they are.


@register()
class PriorBox(GraphLayer):
    """SSD's anchor boxes for each cell of the first bottom, as shares of the size of the second, the image.

    For each `min_size` there is a square, a square of side sqrt(`min_size` * `max_size`), and a box for each
    `aspect_ratio` and, with `flip`, its inverse. Sizes keep their fractions, as in OpenCV. The top is
    (1, 2, 4 * boxes): the corners, then their variances.
    """

    bottoms = (2, 2)
    options = ("prior_box_param",)

    def forward(self, net: Context, features: Tensor, image: Tensor) -> Tensor:
        options, cells = self.spec.prior_box_param, np.array(image_size(features.shape))
        sizes, variance = _box_sizes(options), list(options.variance) or [0.1]
        require(len(variance) in (1, 4), f"it has {len(variance)} variance values. Give 1 or 4.")
        checked_shape((2, *cells.tolist(), len(sizes), 4))
        side, step = np.array(per_side(options, "img", "img_size")), np.array(per_side(options, "step", "step"))
        side = side if side.all() else np.array(image_size(image.shape))
        step = step if step.all() else side / cells
        centres = (np.moveaxis(np.indices(cells.tolist()), 0, -1)[:, :, None] + options.offset) * step
        corners = np.concatenate([((centres + sign * sizes / 2) / side)[..., ::-1] for sign in (-1, 1)], axis=-1)
        corners = corners.clip(0, 1) if options.clip else corners
        return fn.table(np.stack([corners, np.broadcast_to(variance, corners.shape)]).reshape(1, 2, -1))


@register()
class DetectionOutput(HostLayer):
    """SSD's detections, after non-maximum suppression within each class. Bottoms: offsets, confidences, priors.

    The top is (1, 1, detections, 7). A row holds the image's index, the class, the confidence, xmin, ymin, xmax and
    ymax. If nothing is found, each image has one row with its index and -1 elsewhere. It writes and shows nothing.
    """

    bottoms = (3, 4)
    options = ("detection_output_param", "transform_param")
    _rows = 1

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options, nms = self.spec.detection_output_param, self.spec.detection_output_param.nms_param
        require(nms.nms_threshold >= 0, f"nms_threshold is {nms.nms_threshold:g}; it cannot be negative.")
        require(0 < nms.eta <= 1, f"eta is {nms.eta:g}; it must be above 0 and at most 1.")
        if options.save_output_param.output_directory or options.visualize:
            logger.warning("Layer '%s' neither saves nor shows its detections: read them from its top.", self.spec.name)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options = self.spec.detection_output_param
        offsets, confidences, priors = (tuple(blob.shape) for blob in bottom[:3])
        require(priors[:2] == (1, 2) and prod(priors) % 8 == 0, f"the priors must be (1, 2, 4 * boxes), not {priors}.")
        boxes, classes = prod(priors) // 8, positive(options, "num_classes")
        wanted = boxes * 4 * (1 if options.share_location else classes), boxes * classes
        require(
            offsets[:1] == confidences[:1] != () and (prod(offsets[1:]), prod(confidences[1:])) == wanted,
            f"{boxes} priors and num_classes: {classes} need {wanted[0]} offsets and {wanted[1]} confidences for each "
            f"image, but the bottoms are {offsets} and {confidences}.",
        )
        top[0].reshape(1, 1, self._rows, _COLUMNS)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        images, priors = bottom[0].shape[0], bottom[2].data.reshape(2, -1, 4)
        found = [self._detect(index, bottom[0].data[index], bottom[1].data[index], priors) for index in range(images)]
        table = np.concatenate([np.empty((0, _COLUMNS)), *found])
        if not len(table):
            table = np.column_stack([np.arange(images), np.full((images, _COLUMNS - 1), -1)])
        self._rows = len(table)
        top[0].reshape(1, 1, *table.shape)
        top[0].data[...] = table

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        clear_diffs(bottom, propagate_down)

    def _detect(self, image: int, offsets: np.ndarray, confidences: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """The rows of one image, by class and then by falling confidence."""
        options, nms = self.spec.detection_output_param, self.spec.detection_output_param.nms_param
        scores = confidences.reshape(-1, options.num_classes).T
        offsets = offsets.reshape(-1, 1 if options.share_location else options.num_classes, 4)
        likely = scores > (options.confidence_threshold if options.HasField("confidence_threshold") else -np.inf)
        found = [np.empty((0, _COLUMNS))]
        for label in np.flatnonzero(likely.any(axis=1)):
            if label != options.background_label_id:
                chosen = np.flatnonzero(likely[label])
                chosen = chosen[_best(scores[label, chosen], nms.top_k if nms.HasField("top_k") else -1)]
                boxes = _decode(options, offsets[chosen, 0 if options.share_location else label], *priors[:, chosen])
                rows = np.column_stack([np.full((len(chosen), 2), (image, label)), scores[label, chosen], boxes])
                found.append(rows[_survivors(boxes, nms)])
        table = np.concatenate(found)
        return table[np.sort(_best(table[:, 2], options.keep_top_k))]


def _box_sizes(options: Any) -> np.ndarray:
    """The height and width of each box of a cell, in pixels."""
    numbers = [*options.min_size, *options.max_size, *options.aspect_ratio, *options.variance]
    require(options.min_size, "it needs a min_size.")
    require(all(x > 0 and isfinite(x) for x in numbers), f"sizes, ratios and variances must be above 0: {numbers}.")
    require(len(options.max_size) in (0, len(options.min_size)), "give one max_size for each min_size, or none.")
    ratios = [1.0]
    for ratio in options.aspect_ratio:
        if not any(isclose(ratio, known, abs_tol=1e-6) for known in ratios):
            ratios += [ratio, 1 / ratio] if options.flip else [ratio]
    sizes = []
    for index, small in enumerate(options.min_size):
        sizes += [(side, side) for side in (small, *(sqrt(small * large) for large in options.max_size[index:][:1]))]
        sizes += [(small / sqrt(ratio), small * sqrt(ratio)) for ratio in ratios[1:]]
    return np.array(sizes)


def _best(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` highest scores, from the highest down; of all, if `count` is negative."""
    return np.argsort(-scores, kind="stable")[: count if count >= 0 else None]


def _decode(options: Any, offsets: np.ndarray, priors: np.ndarray, variances: np.ndarray) -> np.ndarray:
    moves = offsets if options.variance_encoded_in_target else offsets * variances
    sizes = priors[:, 2:] - priors[:, :2]
    if options.code_type == caffe_pb2.PriorBoxParameter.CORNER:
        return priors + moves
    if options.code_type == caffe_pb2.PriorBoxParameter.CORNER_SIZE:
        return priors + moves * np.tile(sizes, 2)
    centres, halves = priors[:, :2] + (moves[:, :2] + 0.5) * sizes, np.exp(moves[:, 2:]) * sizes / 2
    return np.hstack([centres - halves, centres + halves])


def _survivors(boxes: np.ndarray, nms: Any) -> np.ndarray:
    """The indices of the boxes, given best first, that no better one suppresses."""
    rectangles = np.hstack([boxes[:, :2], np.maximum(boxes[:, 2:] - boxes[:, :2], _SMALLEST_SIDE)])
    ranks = list(range(len(boxes), 0, -1))
    return np.array(opencv().dnn.NMSBoxes(rectangles.tolist(), ranks, 0, nms.nms_threshold, nms.eta), np.intp)
