import numpy as np
import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import blob_to_array, fill_blob
from pycaffe_lite.formats.compact import Coded, pack_bits
from pycaffe_lite.proto import caffe_pb2


def stored(coded):
    fill_blob(blob := caffe_pb2.BlobProto(), coded)
    return caffe_pb2.BlobProto.FromString(blob.SerializeToString())


@pytest.mark.parametrize("bits", range(1, 17))
def test_codes_of_any_width_come_back_scaled(bits):
    codes, scale = np.random.default_rng(bits).integers(2**bits, size=(3, 5, 7)), np.arange(1, 6) / 4
    codes.flat[:2] = 0, 2**bits - 1
    blob = stored(Coded(codes, bits, 3, scale, axis=1))
    assert np.array_equal(blob_to_array(blob), (codes - 3) * scale[:, None])
    assert len(blob.coded.codes) == -(-codes.size * bits // 8)
    assert not blob.data  # So Caffe's check of the count fails.


def test_codes_start_from_the_lowest_bit():
    assert pack_bits(np.array([1, 2, 7]), 3) == bytes([0b11010001, 0b1])
    with pytest.raises(ValueError, match="3 bits"):
        pack_bits(np.array([8]), 3)


@pytest.mark.parametrize("damage", [{"bits": 0}, {"bits": 17}, {"codes": b"1"}, {"scale": [1]}, {"axis": 9}])
def test_damage_is_refused(damage):
    blob = stored(Coded(np.ones((4, 6)), 2, scale=np.ones(4)))
    blob.coded.MergeFrom(caffe_pb2.CodedValues(**damage))
    with pytest.raises(CaffeError, match="damaged"):
        blob_to_array(blob)
