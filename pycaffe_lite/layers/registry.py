"""Layer types by name, and the checks that need no shapes."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from pycaffe_lite.errors import CaffeError, did_you_mean
from pycaffe_lite.layers.base import BaseLayer
from pycaffe_lite.proto import caffe_pb2

logger = logging.getLogger(__name__)

LayerType = TypeVar("LayerType", bound=type[BaseLayer])

LAYER_TYPES: dict[str, type[BaseLayer]] = {}

# Types that people's files hold and that are left out on purpose, each with what to do instead.
REFUSED = {
    "WindowData": "R-CNN's window sampler is left out: crop the windows and use ImageData, or a Python layer.",
    **dict.fromkeys(
        ["AnnotatedData", "DetectionEvaluate", "MultiBoxLoss", "VideoData"],
        "SSD runs for inference only: use the model's deploy file.",
    ),
}


def register(*aliases: str) -> Callable[[LayerType], LayerType]:
    """Make a class the layer type of its own name, and of `aliases`."""

    def add(layer_type: LayerType) -> LayerType:
        LAYER_TYPES.update(dict.fromkeys([layer_type.__name__, *aliases], layer_type))
        return layer_type

    return add


def layer_type_list() -> list[str]:
    """The name of every layer type."""
    return sorted(LAYER_TYPES)


def create_layers(specs: Sequence[caffe_pb2.LayerParameter], phase: int) -> list[BaseLayer]:
    """One layer for each spec. A spec's own `phase` overrides the net's."""
    _check_types(specs)
    layers = []
    for spec in specs:
        try:
            layers.append(_create(spec, spec.phase if spec.HasField("phase") else phase))
        except CaffeError as error:
            raise CaffeError(f"Layer '{spec.name}' ({spec.type}): {error}") from error
    return layers


def describe_count(fewest: int, most: int | None) -> str:
    """A range of bottoms or tops, in words."""
    if most is None:
        return f"{fewest} or more"
    return str(most) if fewest == most else f"{fewest} {'or' if most == fewest + 1 else 'to'} {most}"


def _check_types(specs: Sequence[caffe_pb2.LayerParameter]) -> None:
    users: dict[str, list[str]] = {}
    for spec in specs:
        if spec.type not in LAYER_TYPES:
            users.setdefault(spec.type, []).append(spec.name)
    if users:
        raise CaffeError("\n".join(_unknown(kind, names) for kind, names in users.items()))


def _unknown(kind: str, names: list[str]) -> str:
    who = f"Layer '{names[0]}' has" if len(names) == 1 else f"Layer '{names[0]}' and {len(names) - 1} more have"
    if not kind:
        return f'{who} no type. Add one, such as type: "Convolution".'
    if kind in REFUSED:
        return f"{who} the unsupported type '{kind}'. {REFUSED[kind]}"
    advice = did_you_mean(kind, LAYER_TYPES) or " A Python layer can stand in for a fork's own layer."
    return f"{who} the unknown type '{kind}'.{advice}"


def _create(spec: caffe_pb2.LayerParameter, phase: int) -> BaseLayer:
    layer_type = LAYER_TYPES[spec.type]
    tops = max(len(spec.top), layer_type.is_loss)
    for side, count, (fewest, most) in ("bottom", len(spec.bottom), layer_type.bottoms), ("top", tops, layer_type.tops):
        if count < fewest or (most is not None and count > most):
            raise CaffeError(f"it has {count} {side}(s), but takes {describe_count(fewest, most)}.")
    for field, _ in spec.ListFields():
        if field.name.endswith("_param") and field.name not in layer_type.options:
            logger.warning(
                "Layer '%s': %s means nothing to a %s layer and is ignored.", spec.name, field.name, spec.type
            )
    return layer_type.variant(spec)(spec, phase)
