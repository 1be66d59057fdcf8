import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import array_to_blob, blob_to_array, read_blob, write_blob
from pycaffe_lite.proto import caffe_pb2

Blob = caffe_pb2.BlobProto


@pytest.mark.parametrize("shape", [(), (0, 2), (31,), (32,), (4096,), (2, 3, 4, 5, 6)])
def test_the_fast_path_equals_protobufs_own(shape):
    array = np.random.default_rng(0).normal(size=shape).T
    blob = array_to_blob(array, diff=-array)
    assert blob == Blob(shape={"dim": array.shape}, data=array.ravel().tolist(), diff=(-array).ravel().tolist())
    assert_array_equal(blob_to_array(blob), array.astype(np.float32), strict=True)
    assert_array_equal(blob_to_array(blob, diff=True), -array.astype(np.float32))
    assert blob_to_array(blob).flags.writeable


@pytest.mark.parametrize(
    "storage",
    [
        {"double_data": [1, -0.5]},
        {"raw_data_type": "FLOAT16", "raw_data": b"\x00\x3c\x00\xb8"},
        {"raw_data_type": "FLOAT", "raw_data": np.array([1, -0.5], "<f4").tobytes()},
        {"raw_data_type": "DOUBLE", "raw_data": np.array([1, -0.5], "<f8").tobytes()},
    ],
)
def test_other_storage_becomes_float32(storage):
    assert_array_equal(blob_to_array(Blob(shape={"dim": [2]}, **storage)), np.float32([1, -0.5]), strict=True)


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (Blob(shape={"dim": [1]}, raw_data_type="INT", raw_data=b"1234"), "NVIDIA"),
        (Blob(shape={"dim": [2]}), "holds 0 values"),
        (Blob(shape={"dim": [-1, -1]}, data=[1]), "impossible shape"),
        (Blob(shape={"dim": [0, 2**62, 2**62]}), "impossible shape"),
        (Blob(shape={"dim": [1] * 99}, data=[1]), "impossible shape"),
    ],
)
def test_bad_blobs_are_refused(blob, message):
    with pytest.raises(CaffeError, match=message):
        blob_to_array(blob)


def test_a_mean_is_stored_as_caffe_stores_it(tmp_path):
    mean = np.arange(24.0).reshape(2, 3, 4)
    write_blob(tmp_path / "mean", mean)
    assert Blob.FromString((tmp_path / "mean").read_bytes()) == Blob(
        num=1, channels=2, height=3, width=4, data=range(24)
    )
    assert_array_equal(read_blob(tmp_path / "mean"), mean[None])
