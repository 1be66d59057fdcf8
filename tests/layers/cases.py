"""One row for each layer and set of options. The tests beside this file run every row."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from google.protobuf import text_format

from pycaffe_lite.layers.registry import LAYER_TYPES
from pycaffe_lite.proto import caffe_pb2


class Positive(tuple):
    """The shape of a random bottom whose values are above zero."""


@dataclass
class Case:
    """A bottom is a shape (random values, with a gradient) or an array (those values, with none).

    The right answer is `expect(*bottoms, *blobs)`, or else the one recorded from `peer`.
    """

    type: str
    options: str
    bottoms: list
    tops: int = 1
    phase: int = caffe_pb2.TRAIN
    expect: Callable | None = None
    peer: str | None = "caffe"
    smooth_tops: int | None = None  # How many of the first tops have a gradient, if not all.
    tolerance: float = 1e-6  # Of the gradient check.

    @property
    def name(self):
        shapes = " ".join("x".join(map(str, shape)) for shape in self.shapes)
        return f"{self.type} {self.options} [{shapes}] {self.tops} {caffe_pb2.Phase.Name(self.phase)}"

    @property
    def shapes(self):
        return [bottom if isinstance(bottom, tuple) else bottom.shape for bottom in self.bottoms]

    @property
    def spec(self):
        """The layer. Options with no block of their own go into its first."""
        is_bare = self.options and not self.options.split()[0].endswith("_param")
        text = f"{LAYER_TYPES[self.type].options[0]} {{ {self.options} }}" if is_bare else self.options
        bottoms, tops = (f"in{i}" for i in range(len(self.bottoms))), (f"out{i}" for i in range(self.tops))
        return text_format.Parse(text, caffe_pb2.LayerParameter(name="it", type=self.type, bottom=bottoms, top=tops))

    @property
    def net(self):
        """The prototxt of a net that holds only this layer."""
        net = caffe_pb2.NetParameter(force_backward=True, input=self.spec.bottom, layer=[self.spec])
        net.input_shape.extend(caffe_pb2.BlobShape(dim=shape) for shape in self.shapes)
        return text_format.MessageToString(net)

    def random(self, role, shape):
        """The same float32 numbers on any machine."""
        state = np.random.RandomState(zlib.crc32(f"{self.name} {role}".encode()))
        values = state.uniform(0.2, 2, shape) if isinstance(shape, Positive) else state.standard_normal(shape)
        return np.asarray(values, np.float32)

    def inputs(self):
        return [
            self.random(index, bottom) if isinstance(bottom, tuple) else bottom.astype(np.float32)
            for index, bottom in enumerate(self.bottoms)
        ]

    def blobs(self, shapes):
        holds_variances = self.type in ("BatchNorm", "BN")
        return [self.random(f"blob {i}", (Positive if holds_variances else tuple)(s)) for i, s in enumerate(shapes)]

    def top_diffs(self, shapes):
        smooth = self.tops if self.smooth_tops is None else self.smooth_tops
        return [self.random(f"top {i}", tuple(shape)) * (i < smooth) for i, shape in enumerate(shapes)]


def labels(shape, classes, seed=0):
    return np.random.RandomState(seed).randint(classes, size=shape)


def batch_norm(x, *blobs, running=False):
    scale, shift, mean, variance = (np.reshape(blob, (-1, 1, 1)) for blob in (1, 0, *blobs)[-4:])
    if not running:
        mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-10) * scale + shift


def depthwise(x, filters, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, filters.shape[2:], (2, 3))
    return np.einsum("ncyxij,cij->ncyx", windows, filters[:, 0]) + bias[:, None, None]


def expected_pick(x):
    windows = x.reshape(2, 3, 2, 2, 2, 2)
    return (windows**2).sum((3, 5)) / windows.sum((3, 5))


def past_the_edge(x):
    return np.pad(x[:, :, ::3, ::3], [(0, 0), (0, 0), (0, 1), (0, 1)])


def unpool(x, mask):
    return (x.reshape(1, 2, 4, 1) * (mask.reshape(1, 2, 4, 1) == np.arange(12))).sum(2).reshape(1, 2, 4, 3)


def loss_and_probabilities(x, _):
    probabilities = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    return [-np.log(probabilities[:, 0]).mean(), probabilities]


def resized(x, *size):
    for axis, new in enumerate(size, 2):
        old = np.arange(x.shape[axis])
        x = np.apply_along_axis(partial(np.interp, np.linspace(0, old[-1], new), old), axis, x)
    return x


def priors(count):
    state = np.random.RandomState(1)
    centres, halves = state.uniform(0.3, 0.7, (count, 2)), state.uniform(0.1, 0.3, (count, 2))
    corners = np.hstack([centres - halves, centres + halves])
    return np.stack([corners, np.tile([0.1, 0.1, 0.2, 0.2], (count, 1))]).reshape(1, 2, -1)


TEST = caffe_pb2.TEST
X, MAP, FLAT, SCORES = (2, 3, 4, 5), (1, 2, 7, 8), (4, 5), (2, 4, 3)
TIES = labels((2, 2, 5, 5), 3)
CONT = np.array([[0, 1], [1, 1], [1, 0]])
HIDDEN = np.linspace(-1, 1, 6).reshape(1, 2, 3)
DETECTIONS = [(2, 120), Positive((2, 90)), priors(30)]
OPENCV = {"peer": "opencv", "phase": TEST}

CASES = [
    Case("AbsVal", "", [X]),
    Case("Accuracy", "", [FLAT, labels(4, 5)], smooth_tops=0),
    Case("Accuracy", "top_k: 2", [TIES, labels((2, 5, 5), 2)], smooth_tops=0),
    Case("Accuracy", "", [TIES, labels((2, 5, 5), 2)], 2, smooth_tops=0),
    Case("Accuracy", "top_k: 2 axis: -1 ignore_label: 1", [SCORES, labels((2, 4), 3)], 2, smooth_tops=0),
    Case("Accuracy", "ignore_label: 9", [FLAT, np.full(4, 9)], expect=lambda *_: np.array(0), smooth_tops=0),
    Case("Accuracy", "", [np.full((1, 5), np.nan), np.full(1, 4)], expect=lambda *_: np.array(0), smooth_tops=0),
    Case("ArgMax", "", [TIES], smooth_tops=0),
    Case("ArgMax", "top_k: 3 out_max_val: true", [FLAT], smooth_tops=0),
    Case("ArgMax", "axis: 1", [TIES], smooth_tops=0),
    Case("ArgMax", "axis: -2 top_k: 3", [TIES], smooth_tops=0),
    Case("ArgMax", "axis: 0 out_max_val: true", [(5,)], smooth_tops=0),
    Case("Axpy", "", [(2, 3, 1, 1), X, X], expect=lambda a, x, y: a * x + y),
    Case("BatchNorm", "", [X]),
    Case("BatchNorm", "eps: 0.1 moving_average_fraction: 0.5", [FLAT]),
    Case("BatchNorm", "eps: 0", [(6,)], expect=lambda x, *_: (x - x.mean()) / x.std()),
    Case("BatchNorm", "use_global_stats: false", [(2, 2, 2, 3, 2)], phase=TEST),
    Case("BatchNorm", "", [X], phase=TEST),
    Case("BatchReindex", "", [SCORES, np.array([1, 1, 0, 1])]),
    Case("Bias", "", [X]),
    Case("Bias", "axis: -2 num_axes: -1", [X]),
    Case("Bias", "num_axes: 0", [X]),
    Case("Bias", "axis: 0", [X, (2, 3)]),
    Case("BN", "", [X], expect=batch_norm),
    Case("BN", "affine: false", [X], expect=batch_norm),
    Case("BN", "", [X], phase=TEST, expect=batch_norm),
    Case("BN", "moving_average: true", [X], phase=TEST, expect=lambda *all: batch_norm(*all, running=True)),
    Case("BNLL", "", [X]),
    Case("BNLL", "", [np.array([-200, -20, 0, 20, 200])]),
    Case("Clip", "min: -0.5 max: 1", [X], expect=lambda x: x.clip(-0.5, 1)),
    Case("Concat", "", [X, (2, 1, 4, 5), X]),
    Case("Concat", "axis: -1", [FLAT]),
    Case("Concat", "", [FLAT, (4, 2, 1, 1)], expect=lambda a, b: np.hstack([a[..., None, None], b])),
    Case("ContrastiveLoss", "margin: 4", [FLAT, FLAT, np.array([0, 1, 0, 1])], tolerance=1e-4),
    Case("ContrastiveLoss", "margin: 10 legacy_version: true", [FLAT, FLAT, np.array([0, 1, 0, 0])]),
    Case("Convolution", "num_output: 4 kernel_size: 3 pad: 1", [X]),
    Case("Convolution", "num_output: 4 kernel_size: [2, 3] stride: [1, 2] dilation: [2, 1] group: 2", [MAP]),
    Case("Convolution", "num_output: 2 kernel_h: 1 kernel_w: 3 pad_w: 4 bias_term: false", [X, X], 2),
    Case("Convolution", "num_output: 2 kernel_size: 5 stride: 2", [X]),
    Case("Convolution", "num_output: 2 kernel_size: 2 axis: -2", [X]),
    Case("Convolution", "num_output: 2 kernel_size: 2 stride: 2 pad: 1 axis: 0", [X]),
    Case("Convolution", "num_output: 2 kernel_size: 1", [FLAT]),
    Case("ConvolutionDepthwise", "num_output: 3 kernel_size: 2", [X], expect=depthwise),
    Case("Crop", "", [X, np.zeros((1, 1, 2, 3))]),
    Case("Crop", "axis: -3 offset: [1, 0, 2]", [X, np.zeros((1, 2, 2, 3))]),
    Case("Crop", "axis: 0 offset: 1", [FLAT, np.zeros((2, 2))]),
    Case("Deconvolution", "num_output: 2 kernel_size: 4 stride: 2 pad: 1", [X]),
    Case("Deconvolution", "num_output: 6 group: 3 kernel_size: 2 stride: 3 dilation: 2", [(1, 3, 2, 2)]),
    Case("Deconvolution", "num_output: 2 kernel_size: 3 axis: 2 bias_term: false", [X]),
    Case("DepthwiseConvolution", "num_output: 3 group: 3 kernel_size: 3", [X], expect=depthwise),
    *(
        Case(
            "DetectionOutput",
            "num_classes: 3 keep_top_k: 9 confidence_threshold: 0.5 nms_param { nms_threshold: 0.45 top_k: 20 } "
            f"code_type: {code} share_location: {str(shared).lower()} background_label_id: {background}",
            [labels((2, 120 if shared else 360), 1000) / 3000, *DETECTIONS[1:]],
            smooth_tops=0,
            **OPENCV,
        )
        for code, shared, background in [("CENTER_SIZE", True, 0), ("CORNER", True, 2), ("CENTER_SIZE", False, -1)]
    ),
    Case(
        "DetectionOutput",
        "num_classes: 2 code_type: CORNER_SIZE",
        [np.ones((1, 4)), np.array([[0.3, 0.7]]), np.array([[[0, 0, 0.5, 1], [0.1, 0.1, 0.2, 0.2]]])],
        expect=lambda *_: np.array([[[[0, 1, 0.7, 0.05, 0.1, 0.6, 1.2]]]]),
        smooth_tops=0,
    ),
    Case(
        "DetectionOutput",
        "num_classes: 2 variance_encoded_in_target: true",
        [np.ones((1, 4)), np.array([[0.3, 0.7]]), np.array([[[0, 0, 0.5, 1], [0.1, 0.1, 0.2, 0.2]]])],
        expect=lambda *_: np.array([[[[0, 1, 0.7, 1, 1, 1.5, 2]]]]),
        smooth_tops=0,
    ),
    Case(
        "DetectionOutput",
        "num_classes: 3 confidence_threshold: 5",
        DETECTIONS,
        expect=lambda *_: np.array([[[[image] + [-1] * 6 for image in range(2)]]]),
        smooth_tops=0,
    ),
    Case("Dropout", "dropout_ratio: 0.3", [X], peer=None),
    Case("Dropout", "", [X], phase=TEST),
    Case("ELU", "alpha: 0.5", [X]),
    Case("Eltwise", "coeff: [1, -2, 0.5]", [X, X, X]),
    Case("Eltwise", "operation: PROD", [X, X, X]),
    Case("Eltwise", "operation: MAX", [X, X, X]),
    Case("Eltwise", "operation: MAX", [labels(30, 2, seed) for seed in range(4)]),
    Case("Eltwise", "", [FLAT, (4, 5, 1, 1)], expect=lambda a, b: a[..., None, None] + b),
    Case("Embed", "num_output: 3 input_dim: 4", [labels((2, 5), 4)]),
    Case("Embed", "num_output: 3 input_dim: 4 bias_term: false", [labels(6, 4)]),
    Case("EuclideanLoss", "", [X, (2, 60)]),
    Case("Exp", "", [X]),
    Case("Exp", "base: 2 scale: -0.5 shift: 1", [X]),
    Case("Filter", "", [FLAT, (4,), np.array([[1], [0], [-2], [0]])], 2),
    Case("Flatten", "", [X]),
    Case("Flatten", "axis: 0 end_axis: -2", [X]),
    Case("HingeLoss", "", [FLAT, labels(4, 5)]),
    Case("HingeLoss", "norm: L2", [SCORES, labels((2, 1), 12)]),
    Case("Im2col", "kernel_size: 3 stride: 2 pad: 1", [X]),
    Case("Im2col", "kernel_size: 2 dilation: 2 axis: 2", [X]),
    Case("InfogainLoss", "", [FLAT, labels(4, 5), labels((1, 1, 5, 5), 4)]),
    Case(
        "InfogainLoss",
        "infogain_loss_param { axis: 1 } loss_param { ignore_label: 0 normalization: FULL }",
        [SCORES, labels((2, 3), 4), labels((4, 4), 4)],
    ),
    Case("InnerProduct", "num_output: 3", [X]),
    Case("InnerProduct", "num_output: 3 axis: -2 transpose: true", [X]),
    Case("InnerProduct", "num_output: 3 axis: 0 bias_term: false", [FLAT]),
    Case("Interp", "zoom_factor: 2", [X], expect=lambda x: resized(x, 7, 9)),
    Case("Interp", "shrink_factor: 2 pad_beg: -1", [MAP], expect=lambda x: resized(x[:, :, 1:, 1:], 3, 4)),
    Case("Interp", "height: 7 width: 3", [X], **OPENCV),
    Case("Interp", "", [(1, 2, 1, 1), np.zeros(X)], expect=lambda x, _: np.tile(x, (4, 5))),
    Case("Log", "", [Positive(X)]),
    Case("Log", "base: 10 scale: 2 shift: 1", [Positive(X)]),
    Case("LRN", "local_size: 3 alpha: 2 k: 0.5", [X]),
    Case("LRN", "local_size: 9 beta: 0.6", [X]),
    Case("LRN", "local_size: 3 k: 7 norm_region: WITHIN_CHANNEL", [X]),
    Case("LSTM", "num_output: 3", [(3, 2, 2, 2), CONT]),
    Case("LSTM", "num_output: 3", [(3, 2, 1), CONT, (2, 2, 2)]),
    Case("LSTM", "num_output: 3 expose_hidden: true", [(3, 2, 4), CONT, (2, 2), HIDDEN, -HIDDEN], 3, smooth_tops=1),
    Case("LSTMUnit", "", [(1, 2, 3), (1, 2, 12), CONT[:1]], 2),
    Case("MultinomialLogisticLoss", "", [Positive(FLAT), labels(4, 5)]),
    Case("MVN", "", [X]),
    Case("MVN", "across_channels: true", [FLAT]),
    Case("MVN", "normalize_variance: false", [SCORES]),
    Case("Normalize", "across_spatial: false channel_shared: false", [X], **OPENCV),
    Case("Normalize", "", [X], expect=lambda x, scale: scale * x / np.sqrt((x**2).sum((1, 2, 3), keepdims=True))),
    Case("Parameter", "shape { dim: [2, 3] }", [], expect=lambda blob: blob),
    Case("Permute", "order: [0, 2, 3, 1]", [X], **OPENCV),
    Case("Permute", "order: 2", [X], expect=lambda x: x.transpose(2, 0, 1, 3)),
    Case("Pooling", "kernel_size: 3 stride: 2", [MAP]),
    Case("Pooling", "kernel_size: 3 stride: 2 pad: 1", [TIES], 2, smooth_tops=1),
    Case("Pooling", "kernel_size: 2 stride: 2", [MAP], 2, smooth_tops=1),
    Case("Pooling", "kernel_size: 5 stride: 2", [X]),
    Case("Pooling", "global_pooling: true", [TIES]),
    Case("Pooling", "pool: AVE global_pooling: true", [X]),
    Case("Pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1", [MAP]),
    Case("Pooling", "pool: AVE kernel_size: 5 stride: 2", [X]),
    Case("Pooling", "pool: AVE kernel_h: 2 kernel_w: 3 stride_h: 4 stride_w: 3 pad_h: 0 pad_w: 2", [MAP]),
    Case(
        "Pooling",
        "kernel_size: 2 stride: 2 round_mode: FLOOR",
        [X],
        expect=lambda x: x[..., :4].reshape(2, 3, 2, 2, 2, 2).max((3, 5)),
    ),
    Case("Pooling", "kernel_size: 1 stride: 3", [(1, 2, 5, 5)], expect=past_the_edge),
    Case("Pooling", "pool: AVE kernel_size: 1 stride: 3", [(1, 2, 5, 5)], expect=past_the_edge),
    Case("Pooling", "pool: STOCHASTIC kernel_size: 3 stride: 2", [Positive(X)], peer=None),
    Case(
        "Pooling",
        "pool: STOCHASTIC kernel_size: 2 stride: 2",
        [Positive((2, 3, 4, 4))],
        phase=TEST,
        expect=expected_pick,
    ),
    *(Case("Power", f"power: {power} scale: -2 shift: -0.25", [Positive(FLAT)]) for power in (0, 1, 2, 3, -1, -6)),
    *(Case("Power", f"power: {power}", [Positive(FLAT)]) for power in (0.5, -0.75, 2.25, 0.37)),
    Case("Power", "power: 0.5 scale: 0", [FLAT]),
    Case("PReLU", "", [X]),
    Case("PReLU", "channel_shared: true", [FLAT]),
    Case(
        "PriorBox",
        "min_size: 3 aspect_ratio: [2, 0.5] variance: 0.3 clip: false",
        [(1, 1, 2, 3), MAP],
        smooth_tops=0,
        **OPENCV,
    ),
    Case(
        "PriorBox",
        "min_size: [2.5, 4] max_size: [4, 7] aspect_ratio: [2, 3] flip: false clip: true "
        "variance: [0.1, 0.1, 0.2, 0.2] step_h: 3 step_w: 2 offset: 0.25",
        [(1, 1, 2, 3), MAP],
        smooth_tops=0,
        **OPENCV,
    ),
    *(Case("Reduction", f"operation: {how} axis: -2 coeff: 3", [X]) for how in ("SUM", "ASUM", "SUMSQ", "MEAN")),
    Case("Reduction", "", [X]),
    Case("ReLU", "", [X]),
    Case("ReLU", "negative_slope: -0.5", [X]),
    Case("ReLU6", "", [np.arange(-3, 9)], expect=lambda x: x.clip(0, 6)),
    Case("ReLU6", "negative_slope: 0.25", [X], expect=lambda x: np.maximum(x, x / 4)),
    Case("Reshape", "shape { dim: [0, -1, 2] }", [X]),
    Case("Reshape", "shape { dim: [2, 2] } axis: -3 num_axes: 1", [X]),
    Case("Reshape", "shape { dim: 1 } axis: -1", [X]),
    Case("Reshape", "shape { dim: [1, 1] } axis: 1 num_axes: 0", [X]),
    Case("RNN", "num_output: 3", [(3, 2, 4), CONT, (2, 5)]),
    Case("RNN", "num_output: 3 expose_hidden: true", [(3, 2, 4), CONT, HIDDEN], 2, smooth_tops=1),
    Case("Scale", "bias_term: true", [X]),
    Case("Scale", "axis: 0 num_axes: -1", [FLAT]),
    Case("Scale", "num_axes: 0 bias_term: true", [X]),
    Case("Scale", "axis: -3 bias_term: true", [X, (3, 4)]),
    Case("Scale", "axis: 0", [X, (2, 3)]),
    Case("ShuffleChannel", "group: 2", [(2, 6, 2, 3)], expect=lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
    Case("Sigmoid", "", [X]),
    Case("Sigmoid", "", [np.array([-200, -20, 0, 20, 200])]),
    Case("SigmoidCrossEntropyLoss", "", [SCORES, labels(SCORES, 5) / 4]),
    Case("SigmoidCrossEntropyLoss", "ignore_label: 2 normalize: true", [SCORES, labels((2, 12), 3)]),
    Case("SigmoidCrossEntropyLoss", "normalization: NONE", [np.array([[-200, 200, 200]]), np.array([[1, 0, 1]])]),
    Case("Silence", "", [X, FLAT], 0, expect=lambda *_: []),
    Case("Slice", "axis: 2", [X], 2),
    Case("Slice", "axis: -1 slice_point: [1, 4]", [X], 3),
    Case("Softmax", "", [X]),
    Case("Softmax", "axis: 0", [(5,)]),
    Case("SoftmaxWithLoss", "", [FLAT, labels(4, 5)]),
    Case("SoftmaxWithLoss", "", [FLAT, np.zeros(4)], 2, expect=loss_and_probabilities, smooth_tops=1),
    Case("SoftmaxWithLoss", "", [np.array([[0, 200], [0, 50]]), np.array([0, 0])]),
    Case("SoftmaxWithLoss", "ignore_label: 255", [FLAT, np.full(4, 255)]),
    *(
        Case("SoftmaxWithLoss", f"ignore_label: 1 {mode}", [SCORES, labels((2, 3), 4)])
        for mode in ("", "normalize: false", "normalization: FULL", "normalize: true normalization: NONE")
    ),
    Case(
        "SoftmaxWithLoss", "softmax_param { axis: 2 } loss_param { normalization: BATCH_SIZE }", [X, labels((2, 15), 4)]
    ),
    Case("Split", "", [X], 3),
    Case("SPP", "pyramid_height: 1", [X]),
    Case("SPP", "pyramid_height: 3", [MAP]),
    Case("SPP", "pyramid_height: 3 pool: AVE", [(1, 2, 9, 13)]),
    Case("Swish", "beta: 1.5", [X], expect=lambda x: x / (1 + np.exp(-1.5 * x))),
    Case("TanH", "", [X]),
    Case("TanH", "", [np.array([-200, -20, 0, 20, 200])]),
    Case("TanH", "", [np.linspace(-1e-5, 1e-5, 6)]),
    Case("Threshold", "threshold: 0.5", [X], smooth_tops=0),
    Case("Tile", "tiles: 2", [X]),
    Case("Tile", "axis: -1 tiles: 3", [(2, 3, 1)]),
    Case("Upsample", "", [X], expect=lambda x: x.repeat(2, 2).repeat(2, 3)),
    Case(
        "Upsample", "scale_h: 2 scale_w: 3 pad_out_h: true", [X], expect=lambda x: x.repeat(2, 2).repeat(3, 3)[:, :, :7]
    ),
    Case(
        "Upsample",
        "upsample_h: 4 upsample_w: 3",
        [(1, 2, 2, 2), np.array([[[[0, 2], [7, 11]], [[4, 5], [9, 8]]]])],
        expect=unpool,
    ),
]
