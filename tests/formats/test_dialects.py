import pytest
from google.protobuf import text_format

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.dialects import upgrade_net, upgrade_solver
from pycaffe_lite.formats.prototxt import parse_net, parse_solver
from pycaffe_lite.proto import caffe_pb2

UPGRADES = {
    "inputs": (
        'input: ["a", "b"] input_dim: [1, 2, 3, 4, 5, 6, 7, 8] layer { name: "x" }',
        """layer { name: "input" type: "Input" top: ["a", "b"]
                   input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } } layer { name: "x" }""",
    ),
    "input_shape": (
        'input: "a" input_shape { dim: 3 }',
        'layer { name: "input" type: "Input" top: "a" input_param { shape { dim: 3 } } }',
    ),
    "input made by a layer": ('input: "a" layer { type: "Input" top: "a" }', 'layer { type: "Input" top: "a" }'),
    "V1 parameters": (
        """layers { type: INNER_PRODUCT param: "w" blob_share_mode: PERMISSIVE blobs_lr: [1, 2] weight_decay: 0
                    loss_weight: 2 include { phase: TEST } inner_product_param { num_output: 3 } }""",
        """layer { type: "InnerProduct" param { name: "w" share_mode: PERMISSIVE lr_mult: 1 decay_mult: 0 }
                   param { lr_mult: 2 } loss_weight: 2 include { phase: TEST }
                   inner_product_param { num_output: 3 } }""",
    ),
    "the fork": (
        """layers { type: COMPACT_DATA data_param { source: "db" scale: 2 mean_file: "m" crop_size: 4 mirror: true }
                    transform_param { multiscale: true scale: 3 } }
           layers { type: PRELU prelu_param { init_value: 0.5 } } layers { type: BN bn_param { decay: 0.5 } }""",
        """layer { type: "CompactData" data_param { source: "db" }
                   transform_param { multiscale: true scale: 2 mean_file: "m" crop_size: 4 mirror: true } }
           layer { type: "PReLU" prelu_param { filler { type: "constant" value: 0.5 } } }
           layer { type: "BN" bn_param { decay: 0.5 } }""",
    ),
    "old options in modern layers": (
        """layer { concat_param { concat_dim: 0 } slice_param { slice_dim: 2 } pooling_param { ceil_mode: false } }
           layer { image_data_param { scale: 2 mirror: true } transform_param { scale: 3 } }
           layer { type: "BatchNorm" param {} param {} param { lr_mult: 1 } }""",
        """layer { concat_param { axis: 0 } slice_param { axis: 2 } pooling_param { round_mode: FLOOR } }
           layer { image_data_param {} transform_param { scale: 3 mirror: true } }
           layer { type: "BatchNorm" param: [{ lr_mult: 0 decay_mult: 0 }, { lr_mult: 0 decay_mult: 0 },
                                             { lr_mult: 0 decay_mult: 0 }] }""",
    ),
    "V0": (
        """layers { layer { name: "d" type: "images" source: "l" meanfile: "m" shuffle_images: true } top: "d" }
           layers { layer { name: "p" type: "padding" pad: 2 } bottom: "d" top: "p" }
           layers { layer { name: "c" type: "conv" kernelsize: 3 biasterm: false blobs_lr: 2 } bottom: "p" top: "c" }
           layers { layer { name: "m" type: "pool" kernelsize: 2 pool: AVE } bottom: "c" top: "m" }""",
        """layer { name: "d" type: "ImageData" top: "d" image_data_param { source: "l" shuffle: true }
                   transform_param { mean_file: "m" } }
           layer { name: "c" type: "Convolution" bottom: "d" top: "c" param { lr_mult: 2 }
                   convolution_param { kernel_size: 3 pad: 2 bias_term: false } }
           layer { name: "m" type: "Pooling" bottom: "c" top: "m" pooling_param { kernel_size: 2 pool: AVE } }""",
    ),
}


@pytest.mark.parametrize("case", UPGRADES)
def test_nets_are_upgraded_once(case):
    old, modern = UPGRADES[case]
    expected = text_format.Parse(modern, caffe_pb2.NetParameter())
    net = parse_net(old)
    assert net == expected
    assert upgrade_net(net) == expected


def test_every_v1_option_has_a_modern_place():
    for field in caffe_pb2.V1LayerParameter.DESCRIPTOR.fields:
        if field.name.endswith("_param"):
            assert parse_net(f"layers {{ {field.name} {{}} }}").layer[0].HasField(field.name)


def test_solvers_are_upgraded_with_their_nets():
    solver = parse_solver(
        "solver_type: ADADELTA update_interval: 4 net_param { layers { type: TANH } } "
        "test_net_param { layers { type: SOFTMAX_LOSS } }"
    )
    expected = caffe_pb2.SolverParameter(
        type="AdaDelta",
        iter_size=4,
        net_param={"layer": [{"type": "TanH"}]},
        test_net_param=[{"layer": [{"type": "SoftmaxWithLoss"}]}],
    )
    assert solver == expected
    assert upgrade_solver(solver) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_net, "layer {} layers {}", "mixes"),
        (parse_net, 'input: "a" input_dim: [1, 2, 3]', "four input_dim"),
        (parse_net, 'input: "a"', "one input_shape"),
        (parse_net, 'layers { layer { type: "convv" } }', "Did you mean 'conv'"),
        (parse_net, 'layer { name: "c" concat_param { axis: 1 concat_dim: 0 } }', "'c' sets both"),
        (parse_net, "layer { concat_param { concat_dim: 4000000000 } }", "out of range"),
        (parse_solver, 'solver_type: ADAM type: "SGD"', "Keep only type"),
    ],
)
def test_contradictions_are_refused(parse, text, message):
    with pytest.raises(CaffeError, match=message):
        parse(text)
