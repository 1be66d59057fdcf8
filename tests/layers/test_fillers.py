import numpy as np
import pytest

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.layers.fillers import FILLERS, filler
from pycaffe_lite.proto import caffe_pb2
from tests.layers.cases import Case, X
from tests.layers.harness import Run

SHAPE = (200, 50, 2, 2)  # The fan in is 200, and the fan out 800.


def fill(shape=SHAPE, **options):
    return filler(caffe_pb2.FillerParameter(**options), shape)(shape, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("options", "mean", "variance"),
    [
        ({"value": 3}, 3, 0),
        ({"type": "uniform", "min": -1, "max": 5}, 2, 3),
        ({"type": "gaussian", "mean": 1, "std": 2}, 1, 4),
        ({"type": "gaussian", "sparse": 100}, 0, 0.5),
        ({"type": "xavier"}, 0, 1 / 200),
        ({"type": "xavier", "variance_norm": "FAN_OUT"}, 0, 1 / 800),
        ({"type": "msra"}, 0, 2 / 200),
        ({"type": "msra", "variance_norm": "AVERAGE", "negative_slope": 0.5}, 0, 2 / 1.25 / 500),
    ],
)
def test_moments(options, mean, variance):
    values = fill(**options)
    assert values.mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("kind", FILLERS)
def test_gives_float32_of_the_shape(kind):
    for shape in [SHAPE] if kind == "bilinear" else [SHAPE, (3,), ()]:
        values = fill(shape, type=kind)
        assert (values.dtype, values.shape) == (np.float32, shape)


def test_positive_unitball_sums_to_one_for_each_output():
    values = fill(type="positive_unitball")
    assert values.min() > 0
    np.testing.assert_allclose(values.sum((1, 2, 3)), 1, 1e-5)


@pytest.mark.parametrize("tent", [[0.25, 0.75, 0.75, 0.25], [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]])
def test_bilinear_is_a_tent(tent):
    np.testing.assert_allclose(fill((2, 1, len(tent), len(tent)), type="bilinear")[1, 0], np.outer(tent, tent), 1e-6)


@pytest.mark.parametrize(
    "options",
    [{"type": "uniform", "min": 2}, {"type": "gaussian", "std": -1}, {"sparse": 3}, {"value": np.nan}, {"type": "he"}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(CaffeError):
        fill(**options)


@pytest.mark.parametrize(
    ("kind", "options", "values"),
    [("BN", "", [1, 0, 0, 0]), ("Scale", "bias_term: true", [1, 0]), ("PReLU", "", [0.25]), ("Normalize", "", [1])],
)
def test_unset_fillers(kind, options, values):
    blobs = [weight.fill(weight.shape, np.random.default_rng(0)) for weight in Run(Case(kind, options, [X])).declared]
    assert [np.unique(blob).item() for blob in blobs] == values
