import numpy as np
import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.blobs import array_to_blob, blob_to_array
from pycaffe_lite.formats.compact import Coded, as_array
from pycaffe_lite.formats.sparse import Sparse, sparse_if_smaller


def blobs(density):
    rng = np.random.default_rng(0)
    mask = rng.random((6, 50, 9)) < density
    yield (rng.normal(size=mask.shape) * mask).astype(np.float32)
    for axis, scale in (0, 0.5), (0, rng.random(6)), (1, rng.random(50)):
        yield Coded(rng.integers(-127, 128, mask.shape) * mask + 128, 8, 128, scale, axis)


@pytest.mark.parametrize("density", [0, 0.002, 0.1, 0.45, 0.9, 1])
def test_a_blob_comes_back_exactly_and_never_grows(density):
    for blob in blobs(density):
        np.testing.assert_array_equal(blob_to_array(array_to_blob(Sparse(blob))), as_array(blob))
        size, dense = array_to_blob(sparse_if_smaller(blob)).ByteSize(), array_to_blob(blob).ByteSize()
        assert size <= dense * (0.3 if density <= 0.1 else 1)


@pytest.mark.parametrize("gaps", [[0], [0] * 3, [0, 3], [2**32 - 1] * 2])
def test_damaged_positions_are_refused(gaps):
    blob = array_to_blob(Sparse(np.array([0, 1, 0, 2], np.float32)))
    blob.sparse.gaps[:] = gaps
    with pytest.raises(CaffeError, match="damaged"):
        blob_to_array(blob)
