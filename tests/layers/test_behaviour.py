"""What the table of cases cannot show: randomness, running statistics and files."""

import numpy as np
import pytest

from pycaffe_lite.formats.blobs import write_blob
from tests.layers.cases import FLAT, TEST, Case, X, labels
from tests.layers.harness import Run, assert_close


def test_dropout_keeps_the_mean():
    (top,) = Run(Case("Dropout", "dropout_ratio: 0.75", [np.ones(20_000)])).tops
    assert set(top) == {0, 4}
    assert top.mean() == pytest.approx(1, abs=0.04)


def test_stochastic_pooling_picks_in_proportion():
    windows = np.tile([[0, 1], [2, 5]], (1, 1, 100, 100))
    (top,) = Run(Case("Pooling", "pool: STOCHASTIC kernel_size: 2 stride: 2", [windows])).tops
    np.testing.assert_allclose(np.bincount(top.ravel().astype(int)) / top.size, np.array([0, 1, 2, 0, 0, 5]) / 8, 0.08)


def test_bn_keeps_running_statistics_only_in_train():
    run = Run(Case("BN", "decay: 0.75", [X]))
    x, scale, shift, mean, variance = run.arrays
    want = [scale, shift, 0.75 * mean + 0.25 * x.mean((0, 2, 3)), 0.75 * variance + 0.25 * x.var((0, 2, 3))]
    assert_close(run.blobs, want)
    assert [weight.learnable for weight in run.declared] == [True, True, False, False]
    assert not Run(Case("BN", "", [X], phase=TEST)).net.updates


def test_infogain_reads_its_matrix_from_a_file(tmp_path):
    write_blob(tmp_path / "h", np.eye(5)[None, None])
    infogain = Run(Case("InfogainLoss", f'source: "{(tmp_path / "h").as_posix()}"', [FLAT, labels(4, 5)]))
    assert_close(infogain.tops, Run(Case("SoftmaxWithLoss", "", [FLAT, labels(4, 5)]), infogain.arrays).tops)


def test_label_smoothing_mixes_an_even_target_in_train_alone():
    smoothed, inputs = "softmax_param { label_smoothing: 0.25 }", [FLAT, labels(4, 5)]
    run = Run(Case("SoftmaxWithLoss", smoothed, inputs))
    scores, classes = run.arrays
    surprises = np.log(np.exp(scores).sum(1, keepdims=True)) - scores
    plain = surprises[range(4), classes.astype(int)].mean()
    assert_close(run.tops, [0.75 * plain + 0.25 * surprises.mean()])
    assert_close(Run(Case("SoftmaxWithLoss", smoothed, inputs, phase=TEST), run.arrays).tops, [plain])


def test_hdf5_output_replaces_the_file_and_then_adds_rows(tmp_path):
    h5py, path = pytest.importorskip("h5py"), tmp_path / "out.h5"
    path.write_text("older")
    run = Run(Case("HDF5Output", f'file_name: "{path.as_posix()}"', [X, (2,)], 0))
    run.layer.forward(run.bottom, [])
    with h5py.File(path) as file:
        assert_close(file["data"][:], np.vstack([run.arrays[0]] * 2))
        assert_close(file["label"][:], np.tile(run.arrays[1], 2).reshape(4, 1, 1, 1))
