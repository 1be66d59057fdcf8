import pytest

from pycaffe_lite import CaffeError, NetSpec
from pycaffe_lite import layers as L
from pycaffe_lite.net.deploy import make_deploy
from pycaffe_lite.net.net import Net
from pycaffe_lite.net.summary import summarise


@pytest.fixture
def n():
    spec = NetSpec()
    spec.data, spec.label = L.DummyData(shape=[{"dim": [8, 2, 5, 5]}, {"dim": [8, 3]}], ntop=2)
    spec.fit = L.InnerProduct(spec.data, num_output=3)
    return spec


def names(net):
    return [layer.name for layer in net.layer]


def test_labels_and_what_only_serves_a_loss_are_dropped(n):
    n.target = L.Power(n.label, scale=2)
    n.loss = L.EuclideanLoss(n.target, n.fit)
    n.doubled = L.Power(n.loss, scale=2)
    deploy = make_deploy(n.to_proto())
    assert names(deploy) == ["data", "fit"]
    assert (deploy.layer[0].top, deploy.layer[0].input_param.shape[0].dim) == (["data"], [1, 2, 5, 5])


@pytest.mark.parametrize("has_own", [False, True])
def test_a_loss_becomes_its_probabilities_once(n, has_own):
    n.loss = L.SigmoidCrossEntropyLoss(n.fit, n.label)
    if has_own:
        n.own = L.Sigmoid(n.fit)
    assert names(make_deploy(n.to_proto())) == ["data", "fit", "own" if has_own else "prob"]


def test_a_silenced_blob_stays_no_output(n):
    n.kept, n.spare = L.Slice(n.fit, slice_point=[1], ntop=2)
    n.quiet = L.Silence(n.spare, n.label, ntop=0)
    assert Net(make_deploy(n.to_proto()), 1).outputs == ["kept"]
    assert Net(make_deploy(n.to_proto()), 1).inputs == ["data"]


def test_outputs_cut_the_net_short(n):
    n.prob = L.Softmax(n.fit)
    assert names(make_deploy(n.to_proto(), outputs=["fit"])) == ["data", "fit"]
    with pytest.raises(CaffeError, match="Did you mean 'prob'"):
        make_deploy(n.to_proto(), outputs=["probs"])


def test_missing_data_asks_for_a_shape():
    net = L.ReLU(L.Data(source="absent", batch_size=1)).to_proto()
    with pytest.raises(CaffeError, match="--input_shape=Data1="):
        make_deploy(net)
    assert make_deploy(net, {"": (2, 3)}).layer[0].input_param.shape[0].dim == [2, 3]


def test_summary_counts_groups_transposes_and_shared_blobs():
    n, shared = NetSpec(), {"num_output": 4, "kernel_size": 3, "group": 2, "bias_term": False, "param": {"name": "w"}}
    n.x = L.Input(shape={"dim": [2, 4, 7, 7]})
    n.down = L.Convolution(n.x, **shared)
    n.pool = L.Pooling(n.down, pool="AVE", kernel_size=2)
    n.up = L.Deconvolution(n.pool, stride=2, **shared)
    rows = [(row.parameters, row.multiply_adds) for row in summarise(Net(n.to_proto(), 1))]
    assert rows == [(0, 0), (72, 2 * 25 * 72), (0, 0), (0, 2 * 16 * 72)]
