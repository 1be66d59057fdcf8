"""Bad options and bottoms are refused with their numbers, and never reach the graph."""

import logging
import random
import re

import numpy as np
import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.registry import LAYER_TYPES, create_layers
from pycaffe_lite.proto import caffe_pb2
from tests.layers.cases import CASES, CONT, DETECTIONS, FLAT, Case, X
from tests.layers.harness import Run

REFUSALS = [
    (Case("Accuracy", "top_k: 6", [FLAT, np.zeros(4)]), "only 5 classes"),
    (Case("ArgMax", "top_k: 6", [FLAT]), "only 5 values"),
    (Case("BatchNorm", "scale_bias: true", [X]), "NVIDIA"),
    (Case("BatchReindex", "", [FLAT, np.array([0, 4])]), "index 4, not a whole number from 0 to 3"),
    (Case("Clip", "min: 1", [X]), "needs a min and a max"),
    (Case("Concat", "", [X, (2, 3, 4, 6)]), "(2, 3, 4, 5), (2, 3, 4, 6)"),
    (Case("Convolution", "kernel_size: 3", [X]), "num_output is 0"),
    (Case("Convolution", "num_output: 2", [X]), "kernel_size is (0, 0)"),
    (Case("Convolution", "num_output: 2 kernel_size: 5", [X]), "larger than the bottom's size (4, 5)"),
    (Case("Convolution", "num_output: 2 kernel_size: 1 group: 2", [X]), "3 channels"),
    (Case("Convolution", "num_output: 2 kernel_size: 1 kernel_h: 1", [X]), "not both"),
    (Case("Convolution", "num_output: 4000000000 kernel_size: 1", [X]), "the limit is"),
    (Case("Convolution", 'num_output: 1 kernel_size: 1 weight_filler { type: "xaviar" }', [X]), "mean 'xavier'"),
    (Case("Crop", "offset: 2", [X, (2, 3, 3, 3)]), "offset 2 on axis 2"),
    (Case("Deconvolution", "num_output: 1 kernel_size: 1 pad: 2", [X]), "size (0, 1)"),
    (Case("DetectionOutput", "num_classes: 4", DETECTIONS), "120 confidences"),
    (Case("Dropout", "dropout_ratio: 1", [X]), "less than 1"),
    (Case("Eltwise", "", [X]), "1 bottom(s), but takes 2 or more"),
    (Case("Eltwise", "", [X, (2, 3, 1, 1)]), "one shape"),
    *((Case("Embed", "num_output: 2 input_dim: 3", [np.array([x])]), f"index {x}") for x in (-1, 0.5, 3, np.nan)),
    (Case("InfogainLoss", "", [FLAT, np.zeros(4)]), "set source"),
    (Case("LRN", "local_size: 4", [X]), "odd"),
    (Case("LSTM", "num_output: 2 expose_hidden: true", [(3, 2, 1), CONT]), "4 or 5 bottoms"),
    (Case("LSTM", "num_output: 2", [(10**6, 1, 1), (10**6, 1)]), "the limit is 10,000"),
    (Case("Pooling", "kernel_size: 2 pad: 2", [X]), "less than the kernel"),
    (Case("Pooling", "kernel_size: 2", [FLAT]), "(4, 5)"),
    (Case("Pooling", "kernel_size: 2 pool: AVE", [X], 2), "only MAX"),
    (Case("ReLU", "", [X], 2), "2 top(s), but takes 1"),
    (Case("Reshape", "shape { dim: [7, -1] }", [X]), "120 values"),
    (Case("Scale", "", [X, (2, 3)]), "Check axis"),
    (Case("Slice", "", [X], 2), "no 2 equal parts"),
    (Case("Softmax", "axis: 2", [FLAT]), "has 2 axes"),
    (Case("SoftmaxWithLoss", "", [FLAT, FLAT]), "need 4 labels"),
    (Case("SoftmaxWithLoss", "softmax_param { label_smoothing: 10 }", [FLAT, np.zeros(4)]), "label_smoothing is 10"),
    (Case("SPP", "pyramid_height: 4000000000", [X]), "Lower pyramid_height to 2"),
    (Case("Upsample", "", [X, np.full(X, 80)]), "from 0 to 79"),
]


@pytest.mark.parametrize(("case", "message"), REFUSALS, ids=[case.name for case, _ in REFUSALS])
def test_is_refused(case, message):
    with pytest.raises(CaffeError, match=re.escape(message)):
        Run(case)


def test_all_unknown_types_are_listed_at_once():
    types = ["Convolutoin", "ReLU", "WindowData", "Convolutoin", "Frobnicate"]
    with pytest.raises(CaffeError) as caught:
        create_layers([caffe_pb2.LayerParameter(name=f"n{i}", type=kind) for i, kind in enumerate(types)], 0)
    misspelt, refused, unknown = str(caught.value).splitlines()
    assert "'n0' and 1 more" in misspelt and "Did you mean 'Convolution'?" in misspelt
    assert "'n2'" in refused and "ImageData" in refused
    assert "'Frobnicate'" in unknown


def test_options_of_another_type_give_a_warning(caplog):
    with caplog.at_level(logging.WARNING):
        Run(Case("ReLU", "relu_param {} dropout_param {}", [X]))
    (record,) = caplog.records
    assert "'it': dropout_param" in record.getMessage()


def test_a_loss_needs_no_top():
    assert len(Run(Case("SoftmaxWithLoss", "", [FLAT, np.zeros(4)], 0)).tops) == 1


def mutated(case, rng):
    """The case with one shape, one count or one number of its options changed."""
    bottoms, options, tops = list(case.bottoms), case.options, case.tops
    fields = [
        field
        for block in LAYER_TYPES[case.type].options[:1]
        for field in getattr(case.spec, block).DESCRIPTOR.fields
        if field.type in (field.TYPE_INT32, field.TYPE_UINT32, field.TYPE_FLOAT)
    ]
    choice = rng.random()
    if choice < 0.45 and bottoms:
        shape = tuple(rng.choice([0, 1, 1, 2, 2, 3, 4]) for _ in range(rng.randrange(6)))
        bottoms[rng.randrange(len(bottoms))] = np.zeros(shape)
    elif choice < 0.9 and fields:
        field, spec = rng.choice(fields), case.spec
        block = getattr(spec, LAYER_TYPES[case.type].options[0])
        value = rng.choice([0, 1, 2, 3, 5, *([] if field.type == field.TYPE_UINT32 else [-1, -2, -5])])
        getattr(block, field.name).append(value) if field.is_repeated else setattr(block, field.name, value)
        options = f"{LAYER_TYPES[case.type].options[0]} {{ {block} }}"
    else:
        bottoms, tops = (bottoms * 2)[: rng.randrange(5)], rng.randrange(4)
    return Case(case.type, options, bottoms, tops, case.phase)


@pytest.mark.parametrize("kind", sorted({case.type for case in CASES}))
def test_any_change_runs_or_raises_a_caffe_error(kind):
    rng, cases = random.Random(kind), [case for case in CASES if case.type == kind]
    for _ in range(40):
        case = mutated(rng.choice(cases), rng)
        try:
            run = Run(case)
        except CaffeError:
            continue
        assert len(run.tops) >= case.tops, case.name
        assert [diff.shape for diff in run.backward()] == [array.shape for array in run.arrays], case.name
