"""Weight pruning: score every single weight, and zero the lowest in the whole net."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune.curvature import hessian_times_gradient
from pycaffe_lite.compress.prune.synflow import Arrays, Flow
from pycaffe_lite.compress.statistics import with_unit_variances
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.convolution import Convolution, InnerProduct
from pycaffe_lite.layers.quantised import QuantisedLayer
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.parameters import Parameter
from pycaffe_lite.proto import caffe_pb2

SYNFLOW_ROUNDS = 100
GRASP_TEMPERATURE = 200


class Weights:
    """The filters of the convolutions and inner products that learn. Shared ones go by their first layer's name."""

    def __init__(self, model: Model, seed: int) -> None:
        net = model.build(seed=seed)
        self.model = with_unit_variances(replace(model, weights={**model.weights, **net.read_weights()}))
        self.seed = seed
        self.values: Arrays = {}
        self.owners: dict[str, str] = {}
        self.left: dict[str, str] = {}
        first: dict[Parameter, str] = {}
        for node in net.engine.nodes:
            if isinstance(node.layer, Convolution | InnerProduct) and not isinstance(node.layer, QuantisedLayer):
                if node.blobs[0].parameter.lr_mult:
                    self.owners[node.name] = first.setdefault(node.blobs[0].parameter, node.name)
                    self.values.setdefault(self.owners[node.name], node.blobs[0].read())
                else:
                    self.left[node.name] = "are frozen by lr_mult: 0"
            elif any(len(blob.shape) > 1 for blob in node.blobs):
                self.left[node.name] = f"cannot be pruned in this {node.layer.spec.type}"

    def training_net(self) -> Net:
        model = self.model
        net = Net(model.net, caffe_pb2.TRAIN, weights=model.arrays(), seed=self.seed, source=model.source)
        if net.inputs or not net.engine.has_loss:
            raise CaffeError(
                f"{model.source} has no data layer or no loss in the TRAIN phase, and this method needs both. "
                "Give the training net, or use synflow, which needs neither."
            )
        for name in self.values.keys() - net.params.keys():
            raise CaffeError(f"{net.source}: layer '{name}' is not in the TRAIN net. Give it param {{ lr_mult: 0 }}.")
        return net

    def best(self, scores: Mapping[str, np.ndarray], share: float) -> Arrays:
        """Masks that keep this share of all the weights. A weight that is zero already ranks last."""
        if not all(np.isfinite(own).all() for own in scores.values()) or not any(own.any() for own in scores.values()):
            raise CaffeError(
                f"{self.model.source}: the weights' scores are all zero, or not finite. Check the scale of the data, "
                'and that each layer has weights or a filler, such as weight_filler { type: "msra" }.'
            )
        flat = np.concatenate([np.where(own != 0, scores[name], -np.inf).ravel() for name, own in self.values.items()])
        count = max(round(share * flat.size), 1)
        stays = np.zeros(flat.size, bool)
        stays[np.argpartition(flat, -count)[-count:]] = True
        parts = np.split(stays, np.cumsum([own.size for own in self.values.values()])[:-1])
        return {name: part.reshape(own.shape) for (name, own), part in zip(self.values.items(), parts, strict=True)}

    def masked(self, masks: Mapping[str, np.ndarray]) -> Model:
        """`sparse: true` makes every solver keep the zeros, and every weights file leave them out."""
        net, weights = self.model.edited(), {name: list(blobs) for name, blobs in self.model.weights.items()}
        for spec in net.layer:
            if (owner := self.owners.get(spec.name)) is not None:
                (spec.param[0] if spec.param else spec.param.add()).sparse = True
                values = np.where(masks[owner], self.values[owner], np.float32(0))
                weights[spec.name][0] = values.reshape(weights[spec.name][0].shape)
        return replace(self.model, net=net, weights=weights)


def snip(weights: Weights) -> Arrays:
    """|w dL/dw| on one batch (Lee et al., 2019)."""
    net = weights.training_net()
    net.engine.train(clear=True)
    diffs = net.read_diffs()
    return {name: np.abs(own * diffs[name][0]) for name, own in weights.values.items()}


def grasp(weights: Weights) -> Arrays:
    """w Hg, with its sign (Wang et al., 2020). Removing the lowest does the least harm to the gradient's norm."""
    shapes = {name: own.shape for name, own in weights.values.items()}
    product = hessian_times_gradient(weights.training_net(), shapes, GRASP_TEMPERATURE)
    return {name: own * product[name] for name, own in weights.values.items()}


def combined(weights: Weights) -> Arrays:
    """CompactNet's |w| + |dL/dmask|, with each term divided by its sum over the net."""
    terms = {name: np.abs(own) for name, own in weights.values.items()}, snip(weights)
    totals = [sum(float(own.sum()) for own in term.values()) or 1 for term in terms]
    return {name: terms[0][name] / totals[0] + terms[1][name] / totals[1] for name in weights.values}


def random_weights(weights: Weights) -> Arrays:
    rng = np.random.default_rng(weights.seed)
    return {name: rng.random(own.shape) for name, own in weights.values.items()}


def synflow_masks(weights: Weights, share: float) -> Arrays:
    """Rescoring after each small cut lets the scores of a thinning layer rise, so that the paths stay whole."""
    flow, masks = Flow(weights.model), {name: own != 0 for name, own in weights.values.items()}
    for number in range(1, SYNFLOW_ROUNDS + 1):
        scores = {name: np.where(mask, 0.0, -1.0) for name, mask in masks.items()}
        for name, own in flow.scores({name: masks[owner] for name, owner in weights.owners.items()}).items():
            scores[weights.owners[name]] += own
        highest = max(own.max() for own in scores.values())
        for own in scores.values():  # The paths could otherwise all go round a layer, such as a shortcut.
            own.flat[own.argmax()] = 2 * highest
        masks = weights.best(scores, share ** (number / SYNFLOW_ROUNDS))
    return masks


def _at_once(score: Callable[[Weights], Arrays]) -> Callable[[Weights, float], Arrays]:
    return lambda weights, share: weights.best(score(weights), share)


MASKERS = {
    **{score.__name__: _at_once(score) for score in (snip, grasp, combined, random_weights)},
    "synflow": synflow_masks,
}
