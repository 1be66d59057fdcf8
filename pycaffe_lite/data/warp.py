"""The geometric augmentation: flips, scaling, shear, rotation, translation and perspective as one warp."""

from collections.abc import Sequence

import numpy as np

from pycaffe_lite.data.alignment import Boxes, Outlines, fit_boxes
from pycaffe_lite.data.order import pick, random_key, uniform
from pycaffe_lite.formats.images import opencv
from pycaffe_lite.proto import caffe_pb2

_Param = caffe_pb2.TransformationParameter
_INTERPOLATIONS = {
    _Param.NEAREST: "INTER_NEAREST",
    _Param.LINEAR: "INTER_LINEAR",
    _Param.CUBIC: "INTER_CUBIC",
    _Param.LANCZOS: "INTER_LANCZOS4",
}
_STILL = _Param(
    min_scaling_factor=1, max_scaling_factor=1, angle_interval=360, max_shearing_ratio=0, max_perspective_ratio=0
)
_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


class Warp:
    """Fits images of any size to `size` (height, width): randomly with `multiscale`, and otherwise squarely.

    Vectors here are (x, y), with the samples along the last axis. Between the source and the output lies the
    frame: a square of side 1 around the origin.
    """

    def __init__(self, param: caffe_pb2.TransformationParameter, size: tuple[int, int], key: int) -> None:
        self._param = motion = param if param.multiscale else _STILL
        self._keep_aspect_ratio, self._slack = param.keep_aspect_ratio, param.aspect_ratio_slack
        self._size = np.array(size[::-1])[:, None]
        self._key = random_key(key, "warp")
        self._fill = (param.warp_fillval,) * 4

        if motion.max_rotation_angle >= 180:
            self._first_turn, self._turns = 0, int(np.ceil(360 / motion.angle_interval - 1e-4))
        else:
            each_way = int(motion.max_rotation_angle / motion.angle_interval + 1e-4)
            self._first_turn, self._turns = -each_way, 2 * each_way + 1
        resamples = (
            (motion.min_scaling_factor, motion.max_scaling_factor, motion.max_stretch_factor) != (1, 1, 1)
            or any((motion.max_shearing_ratio, motion.max_perspective_ratio, motion.max_translation_ratio))
            or self._turns > 1
            or (param.align and motion.align_jitter > 0)
        )
        kinds = list(param.interpolation) or ([_Param.LINEAR, _Param.CUBIC] if resamples else [_Param.LINEAR])
        self.is_random = resamples or motion.mirror or len(set(kinds)) > 1

        cv2 = opencv()
        self._flags = np.array([getattr(cv2, _INTERPOLATIONS[kind]) | cv2.WARP_INVERSE_MAP for kind in kinds])
        # A plain stretch shows nothing outside the image, so no fill may seep into its edge.
        shows_outside = resamples or param.keep_aspect_ratio or param.align
        self._border = cv2.BORDER_CONSTANT if shows_outside else cv2.BORDER_REPLICATE

    def boxes(self, outlines: Outlines, samples: np.ndarray) -> Boxes:
        return fit_boxes(outlines, self._param.align_jitter, uniform(random_key(self._key, "align"), samples, 2))

    def __call__(self, images: Sequence[np.ndarray], samples: np.ndarray, boxes: Boxes | None = None) -> np.ndarray:
        """With `boxes`, each stands in for its whole image."""
        cv2 = opencv()
        sides = np.array([image.shape[1::-1] for image in images]).T
        numbers = uniform(self._key, samples, 22)
        window, centre = self._window(sides if boxes is None else boxes.sides, numbers[:6])
        # A warp reads only the nearest pixels, so a large image is first averaged down, or thin lines would break
        # up. A whole factor is several times quicker than any other.
        steps = window / self._size
        shrink = np.clip(np.floor((steps if boxes is None else np.sqrt(steps.prod(axis=0))) + 0.5), 1, sides)
        to_image = _affine(window, centre) if boxes is None else boxes.to_image @ _affine(window, centre)
        to_source = _affine(1 / shrink, -0.5) @ to_image
        from_output = _affine(1 / self._size, 0.5 / self._size - 0.5)
        matrices = to_source @ np.linalg.inv(self._motion(numbers[6:21])) @ from_output
        flags = self._flags[pick(numbers[21], len(self._flags))].tolist()

        width, height = size = tuple(self._size[:, 0].tolist())
        warped = np.empty((len(images), height, width, images[0].shape[2]), images[0].dtype)
        for image, (fx, fy), matrix, flag, out in zip(
            images, (1 / shrink).T.tolist(), matrices, flags, warped, strict=True
        ):
            if fx < 1 or fy < 1:
                image = cv2.resize(image, None, None, fx, fy, cv2.INTER_AREA)
            cv2.warpPerspective(image, matrix, size, out, flag, self._border, self._fill)
        return warped

    def _window(self, sides: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the size and the centre of the part of each source that fills the frame."""
        param = self._param
        factors = param.min_scaling_factor + numbers[:2] * (param.max_scaling_factor - param.min_scaling_factor)
        if self._keep_aspect_ratio:
            whole = np.maximum(sides, self._size * (sides / self._size).max(axis=0) / self._slack)
            window = whole / factors[0] * param.max_stretch_factor ** ((numbers[2] - 0.5) * np.array([[1], [-1]]))
            return window, sides / 2 + (numbers[4:6] - 0.5) * (whole - window)
        window = np.maximum(np.rint(sides / factors), 1)
        spare = sides - window
        return window, np.sign(spare) * pick(numbers[4:6], np.abs(spare) + 1) + window / 2

    def _motion(self, numbers: np.ndarray) -> np.ndarray:
        """Return the homographies within the frame."""
        param, signed = self._param, 2 * numbers - 1
        may_flip = np.array([[param.mirror], [param.mirror and param.vertical_mirror]])
        flip = _affine(np.where(may_flip & (signed[:2] < 0), -1.0, 1.0), 0)

        shear = _affine(np.ones_like(signed[:2]), 0)
        shear[:, 0, 1], shear[:, 1, 0] = signed[2:4] * param.max_shearing_ratio

        angle = np.deg2rad((self._first_turn + pick(numbers[4], self._turns)) * param.angle_interval)
        turn = _affine(np.cos([angle, angle]), signed[5:7] * param.max_translation_ratio)
        aspect = self._size[0, 0] / self._size[1, 0]
        turn[:, 0, 1], turn[:, 1, 0] = np.sin(angle) / aspect, -np.sin(angle) * aspect

        motion = turn @ shear @ flip
        if not param.max_perspective_ratio:
            return motion
        return _homographies(_CORNERS + signed[7:15].T.reshape(-1, 4, 2) * param.max_perspective_ratio) @ motion


def _affine(scale: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
    matrices = np.zeros((scale.shape[1], 3, 3))
    matrices[:, 0, 0], matrices[:, 1, 1] = scale
    matrices[:, :2, 2] = np.transpose(shift)
    matrices[:, 2, 2] = 1
    return matrices


def _homographies(corners: np.ndarray) -> np.ndarray:
    """Return the matrices that take the frame's corners to `corners` (samples x 4 x 2)."""

    def from_basis(points: np.ndarray) -> np.ndarray:
        columns = np.concatenate([points, np.ones_like(points[..., :1])], axis=-1).swapaxes(-1, -2)
        return columns[..., :3] * np.linalg.solve(columns[..., :3], columns[..., 3:]).swapaxes(-1, -2)

    return from_basis(corners) @ np.linalg.inv(from_basis(_CORNERS))
