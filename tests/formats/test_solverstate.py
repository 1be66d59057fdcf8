import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.solverstate import SolverState, read_solverstate, write_solverstate
from pycaffe_lite.proto import caffe_pb2

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
HISTORY = [np.float32([[0, 2, 4], [6, 8, 10]]), np.float32([-2, 1])]
STATE = SolverState(7, "gone/a.caffemodel", HISTORY, 1, "SGD", 5, 2**40, [0.25, 0.125])


@pytest.fixture(params=["", ".h5"])
def h5(request):
    if request.param:
        pytest.importorskip("h5py")
    return request.param


def test_files_of_the_first_version_still_open(h5):
    expected = replace(STATE, learned_net=str(FIXTURES / f"v1_iter_7.caffemodel{h5}"))
    assert_equal(asdict(read_solverstate(FIXTURES / f"v1_iter_7.solverstate{h5}")), asdict(expected))


def test_files_written_by_caffe_open(h5):
    history = [np.full((2, 3), 0.375), np.full(2, 0.375)]
    expected = SolverState(1, str(FIXTURES / f"caffe_iter_1.caffemodel{h5}"), history)
    assert_equal(asdict(read_solverstate(FIXTURES / f"caffe_iter_1.solverstate{h5}")), asdict(expected))


@pytest.mark.parametrize("state", [STATE, SolverState(0, "", []), SolverState(0, "caf\xe9", HISTORY * 6, train_draw=0)])
def test_what_is_written_is_read(tmp_path, h5, state):
    write_solverstate(tmp_path / f"a.solverstate{h5}", state)
    assert_equal(asdict(read_solverstate(tmp_path / f"a.solverstate{h5}")), asdict(state))


def test_weights_are_found_after_a_copy_or_a_rename(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    write_solverstate(old / "a.solverstate", replace(STATE, learned_net=str(old / "a.caffemodel")))
    (old / "a.caffemodel").touch()
    shutil.copytree(old, new)
    assert read_solverstate(new / "a.solverstate").learned_net == str(new / "a.caffemodel")
    shutil.rmtree(old)
    for suffix in (".solverstate", ".caffemodel"):
        (new / f"a{suffix}").rename(new / f"best{suffix}")
    assert read_solverstate(new / "best.solverstate").learned_net == str(new / "best.caffemodel")


def test_weights_given_as_a_state_point_to_the_right_flag(h5):
    with pytest.raises(CaffeError, match=r"is a weights file .* --weights"):
        read_solverstate(FIXTURES / f"caffe_iter_1.caffemodel{h5}")


@pytest.mark.parametrize(
    ("fields", "message"), [({"iter": 1, "format_version": 2}, "Update"), ({"iter": -1}, "damaged")]
)
def test_states_from_the_future_or_damaged_are_refused(tmp_path, fields, message):
    (tmp_path / "a").write_bytes(caffe_pb2.SolverState(learned_net="a", **fields).SerializeToString())
    with pytest.raises(CaffeError, match=message):
        read_solverstate(tmp_path / "a")


def test_other_peoples_states_load(shared):
    models = shared / "real_files" / "models"
    for name, iteration, blobs in (("lenet_v1", 10000, 8), ("cifar10_quick_v1", 5000, 10)):
        state = read_solverstate(models / name / "snapshot.solverstate")
        assert (state.iteration, len(state.history)) == (iteration, blobs)
