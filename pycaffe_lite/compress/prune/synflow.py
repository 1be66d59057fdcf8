"""SynFlow's score (Tanaka et al., 2020): each weight's part in the sum over all paths from input to output.

That sum overflows float32 in a deep net. So each layer's weights are divided by their gain, and where branches meet,
they are weighted by the gains that they lost. This multiplies all the scores by one number.
"""

from collections.abc import Mapping

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.activations import POINTWISE
from pycaffe_lite.net.deploy import make_deploy
from pycaffe_lite.net.net import Net
from pycaffe_lite.proto import caffe_pb2

Arrays = dict[str, np.ndarray]

_BYPASSED = {*POINTWISE, "PReLU", "Softmax", "LRN", "MVN", "Normalize", "Bias"}  # They would saturate, or only add.


class Flow:
    """The net with the magnitudes of its weights, and with no biases or activations, on an input of ones."""

    def __init__(self, model: Model) -> None:
        self._weights = {name: [np.abs(blobs[0])] for name, blobs in model.arrays().items()}
        self._joins: dict[str, list[str]] = {}  # For each layer where branches meet, the Scale before each bottom.
        self._message, self._source = caffe_pb2.NetParameter(force_backward=True), model.source
        stored = model.arrays()
        for spec in make_deploy(model.net, source=model.source).layer:
            self._add(spec, stored.get(spec.name, []))
        self._net = Net(self._message, caffe_pb2.TEST, seed=0, source=model.source)
        for name in self._net.inputs:
            self._net.blobs[name].data[...] = 1

    def scores(self, masks: Mapping[str, np.ndarray]) -> Arrays:
        """Of the layers that `masks` names and that lead to an output, with only the unmasked weights in place."""
        net, weights, logs = self._net, dict[str, np.ndarray](), dict[str, float]()  # The lost gain of each blob.
        for spec in self._message.layer:
            gains = [logs[name] for name in spec.bottom]
            log = gains[0] if spec.type == "Crop" else sum(gains)
            if spec.name in self._joins:
                log = max(gains)
                weights |= {name: np.exp(gain - log) for name, gain in zip(self._joins[spec.name], gains, strict=True)}
            elif spec.name in self._weights and spec.name in net.params:
                values = self._weights[spec.name][0].reshape(net.params[spec.name][0].shape) * masks.get(spec.name, 1)
                sums = np.atleast_1d(values).reshape((*values.shape, 1)[0], -1).sum(1)
                gain = float(sums[sums > 0].mean()) if sums.any() else 1.0
                weights[spec.name], log = values / gain, gains[0] + np.log(gain)
            logs |= dict.fromkeys(spec.top, log)
        for name, values in weights.items():
            net.params[name][0].data[...] = values
        most = max(logs[name] for name in net.outputs)
        net.clear_param_diffs()
        net.forward()
        for name in net.outputs:
            net.blobs[name].diff[...] = np.exp(logs[name] - most)
        net.backward()
        diffs = net.read_diffs()
        return {name: weights[name] * diffs[name][0] for name in masks if name in weights}

    def _add(self, spec: caffe_pb2.LayerParameter, blobs: list[np.ndarray]) -> None:
        plain = caffe_pb2.LayerParameter(name=spec.name, bottom=spec.bottom[:1], top=spec.top)
        if spec.type in _BYPASSED:
            spec, plain.type = plain, "Power"
        elif spec.type in ("BatchNorm", "BN"):
            self._weights[spec.name] = [_gain_of_normaliser(spec, blobs)]
            spec, plain.type = plain, "Scale"
        elif spec.type == "Concat" or (spec.type == "Eltwise" and spec.eltwise_param.operation):  # PROD is 0.
            spec.eltwise_param.ClearField("coeff")
            self._joins[spec.name] = [f"{spec.name} (branch {number})" for number in range(len(spec.bottom))]
            for bottom, name in zip(spec.bottom, self._joins[spec.name], strict=True):
                self._message.layer.add(name=name, type="Scale", bottom=[bottom], top=[name]).scale_param.num_axes = 0
            if spec.top[0] in spec.bottom:
                raise CaffeError(f"{self._source}: SynFlow cannot follow '{spec.name}' in place. Rename its top.")
            spec.bottom[:] = self._joins[spec.name]
            if spec.type == "Concat":
                spec.ClearField("eltwise_param")
        for field, options in spec.ListFields():
            if field.name.endswith("_param") and hasattr(options, "bias_term"):
                options.bias_term = False
        spec.ClearField("param")
        self._message.layer.append(spec)


def _gain_of_normaliser(spec: caffe_pb2.LayerParameter, blobs: list[np.ndarray]) -> np.ndarray:
    if spec.type == "BatchNorm":
        variance, eps = blobs[1] / (blobs[2].item() or 1), spec.batch_norm_param.eps
    else:
        variance, eps = blobs[-1], spec.bn_param.var_eps
    scale = blobs[0] if spec.type == "BN" and spec.bn_param.affine else 1
    return np.abs(scale) / np.sqrt(variance + eps)
