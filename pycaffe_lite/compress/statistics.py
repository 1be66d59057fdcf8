"""The stored statistics of batch normalisation."""

from dataclasses import replace

from pycaffe_lite.compress.model import Model

_FAINT = 1e-6  # The weight of old statistics, where that of one new batch is 1.


def forgetful(model: Model) -> Model:
    """The same function, but the next batch that a BatchNorm layer counts will outweigh all that it has stored."""
    arrays = model.arrays()
    names = {spec.name for spec in model.net.layer if spec.type == "BatchNorm"} & arrays.keys()
    faded = {name: [blob * (_FAINT / (arrays[name][2].item() or 1)) for blob in arrays[name]] for name in names}
    return replace(model, weights={**model.weights, **faded})


def with_unit_variances(model: Model) -> Model:
    """A layer that has seen no data has variances of 0, and a few such layers overflow in the TEST phase."""
    arrays, changed = model.arrays(), {}
    for spec in model.net.layer:
        blobs = arrays.get(spec.name)
        if blobs and spec.type == "BatchNorm" and not blobs[2].any():
            changed[spec.name] = [blobs[0] * 0, blobs[1] * 0 + _FAINT, blobs[2] + _FAINT]
        elif blobs and spec.type == "BN" and not blobs[-1].any():
            changed[spec.name] = [*blobs[:-1], blobs[-1] + 1]
    return replace(model, weights={**model.weights, **changed})
