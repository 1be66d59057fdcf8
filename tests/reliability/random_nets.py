"""Random graphs of layers, and their results from the NumPy reference, one layer at a time."""

import random
from dataclasses import dataclass
from math import prod

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.view import View
from pycaffe_lite.layers.registry import create_layers
from pycaffe_lite.layers.shapes import with_length
from pycaffe_lite.proto import caffe_pb2
from tests.layers.cases import Case
from tests.layers.harness import Context, Run

_MOST_VALUES, _MOST_CHANNELS = 60_000, 150
_CHANNELS = [1, 2, 3, 4, 6, 8, 9, 16, 17, 24, 32, 34, 50]
_IN_PLACE = {"ReLU", "PReLU", "BatchNorm", "BN", "Scale", "Bias", "TanH", "Sigmoid", "Eltwise", "Power", "ELU"}


@dataclass
class Step:
    """A layer, and the numbers of the values that it reads and makes. An in-place layer makes a new value."""

    case: Case
    bottoms: list
    tops: list
    blobs: list


class RandomNet:
    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.phase = self.rng.choice([caffe_pb2.TRAIN, caffe_pb2.TEST])
        self.message = caffe_pb2.NetParameter()
        self.names, self.values, self.steps, self.inputs = [], [], [], []
        sides = [
            self.rng.choice([1, 2, 5, 6, 7, 8, 12, 13, 19, 24]) for _ in range(self.rng.choice([1, 2, 2, 2, 2, 2, 3]))
        ]
        shape = (self.rng.choice([1, 1, 2, 3, 5, 8]), self.rng.choice(_CHANNELS), *sides)
        self._input(self.numbers.standard_normal(shape if prod(shape) < _MOST_VALUES else (2, 3, *sides)))
        wanted = self.rng.randint(2, 12)
        for _ in range(8 * wanted):
            if len(self.steps) < wanted:
                self._grow()
        read = {value for step in self.steps for value in step.bottoms}
        self.seeds = {
            value: self._float32(self.numbers.standard_normal(self.values[value].shape))
            for value in self.latest.values()
            if value not in read
        }

    @property
    def latest(self):
        return {name: value for value, name in enumerate(self.names)}

    @property
    def weights(self):
        return {f"layer{number}": step.blobs for number, step in enumerate(self.steps) if step.blobs}

    @property
    def can_learn(self):
        return self.phase == caffe_pb2.TRAIN and bool(self.weights)

    def results(self, noise=0.0):
        """Every blob and every gradient. `noise` stands for rounding, to find results that depend on it."""

        def rounded(array):
            return array * (1 + noise * self.numbers.standard_normal(array.shape))

        values, runs, found = {value: self.values[value] for value in self.inputs}, [], {}
        for step in self.steps:
            runs.append(Run(step.case, [*(values[value] for value in step.bottoms), *step.blobs]))
            for value, top in zip(step.tops, runs[-1].tops, strict=False):
                spread = np.abs(top).max(initial=0) * ("olution" in step.case.type or "Product" in step.case.type)
                values[value] = rounded(top) + noise * spread * self.numbers.standard_normal(top.shape)
        diffs = {value: self.seeds.get(value, np.zeros(array.shape)) for value, array in values.items()}
        for number, (step, run) in reversed(list(enumerate(zip(self.steps, runs, strict=True)))):
            run.top_diffs = [diffs[value] for value in step.tops] + [0 * top for top in run.tops[len(step.tops) :]]
            gradients = run.backward()
            for value, gradient in zip(step.bottoms, gradients, strict=False):
                diffs[value] = rounded(diffs[value]) + rounded(gradient)
            for index, (weight, gradient) in enumerate(zip(run.declared, gradients[len(step.bottoms) :], strict=True)):
                kind, array = ("diff", gradient) if weight.learnable else ("data", run.blobs[index])
                found[kind, f"layer{number}", index] = array
        found |= {("data", name, None): values[value] for name, value in self.latest.items()}
        return found | {("diff", name, None): diffs[self.names.index(name)] for name in self.latest}

    @staticmethod
    def _float32(array):
        return np.asarray(array, np.float32).astype(np.float64)

    def _input(self, array):
        self.inputs.append(len(self.values))
        self.names.append(f"blob{len(self.values)}")
        self.values.append(self._float32(array))
        self.message.input.append(self.names[-1])
        self.message.input_shape.add(dim=array.shape)

    def _grow(self):
        live = sorted(self.latest.values())
        x = live[-1] if self.rng.random() < 0.7 else self.rng.choice(live)
        if self.values[x].ndim > 1:
            for kind, options, bottoms, tops in self._proposal(x, live):
                if not self._add(kind, options, bottoms or list(range(len(self.values)))[-1:], tops):
                    break

    def _proposal(self, x, live):
        """One layer, or a few that are often fused. Bottoms of None stand for the newest value."""
        pick, shape, count = self.rng.choice, self.values[x].shape, len(self.values)
        axis = pick([1, 1, 1, *range(len(shape))])
        twins = [value for value in live if self.values[value].shape == shape]
        beside = [v for v in live if with_length(self.values[v].shape, axis, 0) == with_length(shape, axis, 0)]
        group = pick([1, 1, 1, shape[1], *(n for n in (2, 3) if shape[1] % n == 0)])
        outputs = group * pick([1, 1, 2] if group > 3 else _CHANNELS)
        side = pick([1, 3, 3, 5])
        same = f"num_output: {pick([outputs, shape[1]])} group: {group} kernel_size: {side} pad: {side // 2}"
        window = " ".join(
            f"{name}: {[pick(choices) for _ in range(pick([1, max(len(shape) - 2, 1)]))]}"
            for name, choices in (
                ("kernel_size", [1, 2, 3, 3, 4, 7]),
                ("stride", [1, 1, 2, 3, 5]),
                ("pad", [0, 0, 1, 2, 6]),
                ("dilation", [1, 1, 1, 2, 4]),
            )
        )
        window += f" num_output: {outputs} group: {group} bias_term: {pick(['true', 'false'])}"
        pooling = f"kernel_size: {pick([1, 2, 3, 5])} stride: {pick([1, 2, 3])} pad: {pick([0, 0, 1])}"
        order = self.rng.sample(range(len(shape)), len(shape))
        cuts = sorted(self.rng.sample(range(1, shape[axis]), min(pick([1, 2]), shape[axis] - 1)))
        sizes = pick([[0, -1], [-1, *shape[2:]], [0, 1, -1, shape[-1]], [*shape[::-1]], [0, 2, -1, 1], [0, 0, -1]])
        norm = [("BatchNorm", "eps: 0.1", None, 1), ("Scale", "bias_term: true", None, 1), ("ReLU", "", None, 1)]
        single = [
            *[("Convolution", same), ("Convolution", window)] * 3,
            ("Deconvolution", window),
            ("BinaryConv", f"convolution_param {{ {window} }} binary_conv_param {{ binarize_input: true }}"),
            ("InnerProduct", f"num_output: {pick(_CHANNELS)} axis: {axis} transpose: {pick(['true', 'false'])}"),
            *[("Pooling", f"pool: {pick(['MAX', 'AVE'])} {pick([pooling, pooling, 'global_pooling: true'])}")] * 3,
            ("ReLU", f"negative_slope: {pick([0, 0.1])}"),
            *((kind, "") for kind in ("PReLU", "TanH", "Sigmoid", "ELU", "Swish", "Flatten", "Upsample", "Normalize")),
            ("Power", "power: 2 scale: 0.5 shift: 1"),
            ("BatchNorm", "eps: 0.1"),
            ("BN", "var_eps: 0.1"),
            ("Scale", f"axis: {axis} bias_term: true"),
            ("Bias", f"axis: {axis} num_axes: -1"),
            ("Softmax", f"axis: {axis}"),
            ("LRN", f"local_size: 3 norm_region: {pick(['ACROSS_CHANNELS', 'WITHIN_CHANNEL'])}"),
            ("Reduction", f"axis: {axis} operation: {pick(['MEAN', 'SUMSQ'])}"),
            *[("Reshape", f"shape {{ dim: {sizes} }}"), ("Permute", f"order: {order}")] * 2,
            ("Tile", f"axis: {axis} tiles: 2"),
            ("ShuffleChannel", "group: 2"),
            ("Interp", "zoom_factor: 2"),
        ]
        several = [
            [("Eltwise", f"operation: {pick(['SUM', 'PROD', 'MAX'])}", [x, pick(twins), *twins[: pick([0, 1])]], 1)],
            [("Concat", f"axis: {axis}", self.rng.sample([x, x, *beside], pick([2, 2, 3])), 1)],
            [("Slice", f"axis: {axis} slice_point: {cuts}", [x], len(cuts) + 1)],
            [("Convolution", same, [x], 1), *norm[pick([0, 0, 1, 2]) :]],
            [("Convolution", same, [x], 1), ("Eltwise", "", [count, x], 1), norm[2]],
            [("Convolution", same, [x], 1), norm[2], ("Concat", "", [count + 1, x], 1)],
            [
                ("Convolution", pick([same, window]), [x], 1),
                ("Slice", "", None, 2),
                ("Eltwise", "operation: MAX", [count + 1, count + 2], 1),
            ],
            [pick([("Crop", "axis: 1", [x, pick(live)], 1), ("Split", "", [x], 2), ("Scale", "axis: 0", [x, x], 1)])],
        ]
        return pick(several) if self.rng.random() < 0.45 else [(*pick(single), [x], 1)]

    def _add(self, kind, options, bottoms, count):
        if any(self.latest[self.names[value]] != value for value in bottoms):
            return False
        arrays = [self.values[value] for value in bottoms]
        case = Case(kind, options, [array.shape for array in arrays], count, self.phase)
        try:
            declared, tops = shapes_of(case)
        except CaffeError:
            return False
        is_slow = len(case.shapes[0]) > 2 and case.shapes[0][1] > _MOST_CHANNELS  # For the reference.
        if is_slow or max(map(prod, [*declared, *tops])) > _MOST_VALUES:
            return False
        fans = [prod(shape[1:]) if len(shape) > 1 and kind not in ("Bias", "BN") else 1 for shape in declared]
        blobs = [self._float32(blob / fan**0.5) for blob, fan in zip(case.blobs(declared), fans, strict=True)]
        results = Run(case, [*arrays, *blobs]).tops
        if not max(np.abs(top).max() for top in results) < 1e4:
            return False
        tops = list(range(len(self.values), len(self.values) + count))
        in_place = kind in _IN_PLACE and self.rng.random() < 0.6 and bottoms[0] not in self.inputs
        spec = case.spec
        spec.name, spec.bottom[:] = f"layer{len(self.steps)}", [self.names[value] for value in bottoms]
        spec.top[:] = spec.bottom[:1] if in_place else [f"blob{value}" for value in tops]
        self.message.layer.append(spec)
        self.names += spec.top
        self.values += results
        self.steps.append(Step(case, bottoms, tops, blobs))
        return True


def shapes_of(case):
    """The shapes of a graph layer's blobs and tops, found without computing them."""
    (layer,), net = create_layers([case.spec], case.phase), Context()
    declared = [weight.shape for weight in layer.declare(*case.shapes)]
    net.weights = [fn.source(View.dense(shape)) for shape in declared]
    result = layer.forward(net, *(fn.source(View.dense(shape)) for shape in case.shapes))
    return declared, [top.shape for top in (result if isinstance(result, list | tuple) else [result])]
