"""Checks a transform_param before any image meets it."""

import logging
import math

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.proto import caffe_pb2

log = logging.getLogger(__name__)

_MULTISCALE_RANGES = {
    "min_scaling_factor": (0.01, 100),
    "max_scaling_factor": (0.01, 100),
    "max_stretch_factor": (1, 100),
    "angle_interval": (0.001, 360),
    "max_rotation_angle": (0, 360),
    "max_shearing_ratio": (0, 0.99),  # at 1 the image can fold into a line
    "max_perspective_ratio": (0, 0.25),  # past this a corner can cross the diagonal
    "max_translation_ratio": (0, 1),
    "align_jitter": (0, 1),
    "min_contrast": (0, 100),
    "max_contrast": (0, 100),
    "max_brightness_shift": (0, 255),
    "min_jpeg_quality": (1, 100),
    "max_jpeg_quality": (1, 100),
    "max_smooth_size": (3, 99),
}
_MULTISCALE_SWITCHES = ("smooth_filtering", "contrast_adjustment", "jpeg_compression")
_NEEDS = {"max_stretch_factor": "keep_aspect_ratio", "aspect_ratio_slack": "keep_aspect_ratio", "align_jitter": "align"}
_DETECTION_FIELDS = ("resize_param", "noise_param", "distort_param", "expand_param", "emit_constraint")
_CONFLICTS = (("force_color", "force_gray"), ("mean_file", "mean_value"), ("crop_size", "crop_h"))


def check_settings(param: caffe_pb2.TransformationParameter) -> None:
    """Raise if the settings cannot work, and warn of those that would do nothing."""
    for first, second in _CONFLICTS:
        if getattr(param, first) and getattr(param, second):
            raise CaffeError(f"transform_param has both {first} and {second}. Keep one.")
    if bool(param.crop_h) != bool(param.crop_w):
        raise CaffeError("transform_param has only one of crop_h and crop_w. Give both, or crop_size.")
    if unsupported := [name for name in _DETECTION_FIELDS if param.HasField(name)]:
        raise CaffeError(f"SSD's {unsupported[0]} is not supported. To resize, use resize: true with crop_size.")
    if not all(map(math.isfinite, [param.scale, param.warp_fillval, param.pad_value, *param.mean_value])):
        raise CaffeError("transform_param has a scale, mean or fill value that is not a finite number. Correct it.")
    for name in ("multiscale", "resize", "keep_aspect_ratio", "align"):
        if getattr(param, name) and not (param.crop_size or param.crop_h):
            raise CaffeError(f"{name} needs to know the size of the output. Add crop_size to transform_param.")
    if not 1 <= param.aspect_ratio_slack <= 100:
        raise CaffeError(f"aspect_ratio_slack is {param.aspect_ratio_slack:g}. It must be from 1 to 100.")
    for name, needed in _NEEDS.items():
        if not getattr(param, needed) and getattr(param, name) != param.DESCRIPTOR.fields_by_name[name].default_value:
            log.warning("Without %s: true, transform_param's %s will have no effect.", needed, name)

    if not param.multiscale:
        changed = [field.name for field, value in param.ListFields() if value != field.default_value]
        if idle := [name for name in changed if name in _MULTISCALE_RANGES or name in _MULTISCALE_SWITCHES]:
            log.warning("Without multiscale: true, transform_param's %s will have no effect.", ", ".join(idle))
        return
    for name, (low, high) in _MULTISCALE_RANGES.items():
        value = round(getattr(param, name), 6)
        if not low <= value <= high:
            hint = " For no rotation, use 360." if name == "angle_interval" else ""
            raise CaffeError(f"{name} is {value:g}. It must be from {low} to {high}.{hint}")
        if name.startswith("min_") and getattr(param, name) > (most := getattr(param, upper := f"max{name[3:]}")):
            raise CaffeError(f"{name} ({value:g}) is above {upper} ({most:g}). Set both.")
