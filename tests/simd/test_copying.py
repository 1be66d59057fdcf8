import numpy as np
import pytest

from pycaffe_lite.simd.copying import copy_into
from pycaffe_lite.simd.threads import set_threads

SIZE = 200_003


@pytest.fixture(autouse=True)
def threads():
    set_threads(3)
    yield
    set_threads(None)


@pytest.mark.parametrize(
    "source_of",
    [
        lambda values: values[:SIZE].copy(),
        lambda values: values[:SIZE].astype(np.float64),
        lambda values: values[:SIZE].astype(">f4"),
        lambda values: values[::-2],
        lambda values: values[:1].copy(),
        lambda values: values[:SIZE],
        lambda values: values[12 : 12 + SIZE],
    ],
    ids=["plain", "doubles", "big-endian", "strided", "broadcast", "overlapping before", "overlapping after"],
)
def test_it_does_what_numpy_does(source_of):
    got, want = (np.arange(2 * SIZE, dtype=np.float32) for _ in range(2))
    copy_into(got[5 : 5 + SIZE], source_of(got))
    want[5 : 5 + SIZE] = source_of(want)
    np.testing.assert_array_equal(got, want)
