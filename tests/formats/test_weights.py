import random
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import array_to_blob
from pycaffe_lite.formats.weights import check_serialisable, fits, read_weights, write_weights
from pycaffe_lite.proto import caffe_pb2

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
FC = [np.arange(6, dtype=np.float32).reshape(2, 3), np.float32([-1, 0.5])]
OLD_BLOB = {"num": 1, "channels": 1, "height": 1, "width": 2, "data": [3, 4]}


@pytest.fixture(params=["", ".h5"])
def suffix(request):
    if request.param:
        pytest.importorskip("h5py")
    return ".caffemodel" + request.param


def read_content(tmp_path, content):
    (tmp_path / "weights").write_bytes(content)
    return read_weights(tmp_path / "weights")


def test_files_of_the_first_version_still_open(suffix):
    assert_equal(read_weights(FIXTURES / f"v1_iter_7{suffix}"), {"fc": FC})


def test_files_written_by_caffe_open(suffix):
    # One step at rate 1/8 from weights of 1, with inputs of 1 and a target of 0: every gradient is 3.
    assert_equal(read_weights(FIXTURES / f"caffe_iter_1{suffix}"), {"fc": [np.full((2, 3), 0.625), [-0.375] * 2]})


def test_what_is_written_is_read(tmp_path, suffix):
    weights = {"conv1": FC, "conv1/3x3": [np.float32(2)], "caf\xe9": [np.float32([i]) for i in range(12)]}
    layers = [(caffe_pb2.LayerParameter(name=name), arrays) for name, arrays in {**weights, "relu": []}.items()]
    write_weights(tmp_path / f"a{suffix}", "net", iter(layers), diffs={"conv1": [-array for array in FC]})
    assert_equal(read_weights(tmp_path / f"a{suffix}"), weights)


def test_definitions_and_gradients_are_stored_and_stale_blobs_are_not(tmp_path):
    layer = caffe_pb2.LayerParameter(name="fc", type="InnerProduct", blobs=[OLD_BLOB])
    write_weights(tmp_path / "a", "net", [(layer, FC[1:])], diffs={"fc": [np.float32([7, 8])]})
    blob = {"shape": {"dim": [2]}, "data": [-1, 0.5], "diff": [7, 8]}
    expected = caffe_pb2.NetParameter(name="net", layer=[{"name": "fc", "type": "InnerProduct", "blobs": [blob]}])
    assert caffe_pb2.NetParameter.FromString((tmp_path / "a").read_bytes()) == expected


@pytest.mark.parametrize("layer", [{"name": "a", "blobs": [OLD_BLOB]}, {"layer": {"name": "a", "blobs": [OLD_BLOB]}}])
def test_v1_and_v0_files(tmp_path, layer):
    content = caffe_pb2.NetParameter(layers=[layer]).SerializeToString()
    assert_equal(read_content(tmp_path, content), {"a": [np.float32([[[[3, 4]]]])]})


def test_numbers_that_a_fork_reuses_do_not_matter(tmp_path):
    layer = caffe_pb2.V1LayerParameter(name="bn", type=39, blobs=[OLD_BLOB]).SerializeToString()
    layer += b"\xca\x02\x02\xff\xff"  # field 41, holding what is no ExpParameter
    assert list(read_content(tmp_path, bytes([0x12, len(layer)]) + layer)) == ["bn"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (array_to_blob(np.ones((1, 1, 2, 2))).SerializeToString(), "is a mean file"),
        (caffe_pb2.BlobProto(**OLD_BLOB).SerializeToString(), "is a mean file"),
        ((FIXTURES / "caffe_iter_1.solverstate").read_bytes(), "solver state file .* --snapshot"),
        (b'name: "net"\nlayer { name: "fc" }\n', "prototxt"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"PK\x03\x04\x00", "zip"),
        ((FIXTURES / "caffe_iter_1.caffemodel").read_bytes()[:-9], "cut off"),
        (bytes(1000), "damaged"),
        (caffe_pb2.NetParameter(layer=[{"type": "BatchNorm", "blobs": [OLD_BLOB] * 5}]).SerializeToString(), "NVIDIA"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    with pytest.raises(CaffeError, match=message):
        read_content(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "dataset", "message"),
    [
        ("data", {"data": [1.0]}, "not Caffe's weights"),
        ("history/0", {"data": [1.0]}, "--snapshot"),
        ("data/fc/1", {"data": [1.0]}, "numbered from 0"),
        ("data/fc/0", {"data": [b"text"]}, "numeric"),
        ("data/fc/0", {"shape": (2**20, 2**20), "dtype": "f4"}, "not in the file"),
    ],
)
def test_other_hdf5_files_are_refused(tmp_path, name, dataset, message):
    with pytest.importorskip("h5py").File(tmp_path / "a", "w") as file:
        file.create_dataset(name, **dataset)
    with pytest.raises(CaffeError, match=message):
        read_weights(tmp_path / "a")


def test_a_damaged_file_gives_arrays_of_the_right_size_or_an_error(tmp_path, suffix):
    whole, chance, refused = (FIXTURES / f"v1_iter_7{suffix}").read_bytes(), random.Random(0), 0
    for _ in range(400):
        content = bytearray(whole)
        start = chance.randrange(len(content))
        damage = chance.choice([(1, chance.randbytes(1)), (1, b""), (len(content), b"")])
        content[start : start + damage[0]] = damage[1]
        try:
            weights = read_content(tmp_path, content)
        except CaffeError:
            refused += 1
            continue
        for array in [array for arrays in weights.values() for array in arrays]:
            assert array.dtype == np.float32
            assert suffix.endswith(".h5") or array.shape in ((2, 3), (2,))
    assert 100 < refused < 400


@pytest.mark.parametrize(
    ("stored", "wanted", "expected"),
    [
        ((2, 3), (2, 3), True),
        ((1, 1, 2, 3), (2, 3), True),
        ((1, 1, 1, 3), (3,), True),
        ((1, 3, 1, 1), (3,), True),
        ((1, 1, 1, 1), (), True),
        ((3, 2), (2, 3), False),
        ((1, 1, 3, 2), (2, 3), False),
        ((2, 3), (2, 3, 1, 1), False),
        ((2, 3, 1, 1), (2, 3), False),
    ],
)
def test_the_legacy_shape_rule(stored, wanted, expected):
    assert fits(stored, wanted) is expected


def test_a_model_past_protobufs_limit_is_refused(tmp_path):
    check_serialisable(500_000_000)
    huge = np.broadcast_to(np.float32(0), (2**29,))
    with pytest.raises(CaffeError, match="HDF5"):
        write_weights(tmp_path / "a", "", [(caffe_pb2.LayerParameter(), [huge])])
    assert not list(tmp_path.iterdir())


def test_other_peoples_weights_load(shared):
    pytest.importorskip("h5py")
    paths = list(shared.rglob("*.caffemodel*"))
    assert len(paths) > 50
    for path in paths:
        weights = read_weights(path)
        assert weights, path
        assert all(np.isfinite(array).all() for arrays in weights.values() for array in arrays), path
