"""Whole runs: resuming, testing, stopping, and what is left on disk."""

import csv
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite import CaffeError
from pycaffe_lite.formats import weights
from pycaffe_lite.formats.solverstate import SolverState, read_solverstate, write_solverstate
from pycaffe_lite.formats.weights import read_weights
from tests.nets import close, write_images, write_project, write_solver

FULL = 'type: "Adam" iter_size: 2 snapshot: 4 test_interval: 2 display: 1 average_loss: 3 keep_best: "loss" '


@pytest.fixture(autouse=True)
def project(folder):
    write_project()


def solver_with(settings="", **fields):
    return caffe.get_solver(write_solver(settings, **fields))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def edit_net(old, new):
    text = Path("net.prototxt").read_text()
    assert old in text
    Path("net.prototxt").write_text(text.replace(old, new))


def at_iteration(solver, iteration, action):
    solver.add_callback(lambda: solver.iter == iteration and action(), lambda: None)


@pytest.mark.parametrize("more", ["", "average_decay: 0.9"])
def test_a_resumed_run_writes_the_same_bytes_even_with_no_seed(more):
    solver_with(FULL + more).solve()
    unbroken = contents("out")
    for name in unbroken:
        if "iter_4" not in name and "iter_" in name:
            Path("out", name).unlink()
    with Path("out/a_metrics.csv").open("a") as file:
        file.write("1")  # A row that a kill cut short.
    solver_with(FULL + more).solve("out/a_iter_4.solverstate")
    assert contents("out") == unbroken


def test_hdf5_snapshots_resume_from_a_folder_that_has_moved():
    pytest.importorskip("h5py")
    first = solver_with("snapshot: 8 snapshot_format: HDF5")
    first.solve()
    shutil.move("out", "moved")
    second = solver_with()
    second.solve("moved/a_iter_8.solverstate.h5")
    assert np.array_equal(first.net.params["scores"][0].data, second.net.params["scores"][0].data)


def test_a_state_with_only_the_fields_of_caffe_resumes():
    first = solver_with("random_seed: 3 snapshot: 8")
    first.solve()
    state = read_solverstate("out/a_iter_8.solverstate")
    write_solverstate("caffe.solverstate", SolverState(8, state.learned_net, state.history))
    second = solver_with("random_seed: 3")
    second.solve("caffe.solverstate")
    assert np.array_equal(first.net.params["scores"][0].data, second.net.params["scores"][0].data)
    for kind in ("Adam", "AdaGrad"):
        with pytest.raises(CaffeError, match=f"not that of the {kind} solver"):
            solver_with(f'type: "{kind}"', momentum=None).restore("caffe.solverstate")


def test_a_state_of_another_type_and_a_file_of_another_kind_are_refused():
    solver_with(max_iter=1).solve()
    with pytest.raises(CaffeError, match="written by the SGD solver, and this one is Nesterov"):
        solver_with('type: "Nesterov"').restore("out/a_iter_1.solverstate")
    with pytest.raises(CaffeError, match="--weights"):
        solver_with().restore("out/a_iter_1.caffemodel")


def test_the_best_weights_are_those_of_the_best_test():
    solver_with('snapshot: 2 test_interval: 2 test_initialization: false keep_best: "loss"', base_lr=0.5).solve()
    with Path("out/a_metrics.csv").open() as file:
        losses = {row["iteration"]: float(row["value"]) for row in csv.DictReader(file) if row["name"] == "loss"}
    assert list(losses) == ["2", "4", "6", "8", "10", "12"]
    files = contents("out")
    assert files["a_best.caffemodel"] == files[f"a_iter_{min(losses, key=losses.get)}.caffemodel"]


def test_each_test_starts_at_the_first_record_and_takes_each_once():
    solver = solver_with("test_interval: 100")
    solver.step(5)
    whole, part = solver.test(), solver_with("test_iter: 1")
    edit_net("batch_size: 4", "batch_size: 10")
    expected = caffe.Net("net.prototxt", solver.read_weights(), caffe.TEST).forward()
    assert whole.coverage == "all 10 records"
    for name in ("loss", "accuracy"):
        close(whole.outputs[name], expected[name])
    assert part.test().loss == part.test().loss
    assert part.test().coverage == "the first 4 of 10 records (40%)"


def test_the_weights_at_the_end_are_those_that_were_saved():
    solver = solver_with("display: 1")
    solver.solve()
    assert np.array_equal(read_weights("out/a_iter_12.caffemodel")["norm"][0], solver.net.params["norm"][0].data)


def test_a_loss_that_is_not_finite_stops_the_run_and_names_the_layer():
    solver = solver_with("snapshot: 2")
    at_iteration(solver, 3, lambda: solver.net.params["scores"][1].data.fill(np.nan))
    with pytest.raises(CaffeError, match=r"iteration 3: the loss is nan, first in layer 'scores'.*a_iter_2"):
        solver.solve()
    with pytest.raises(CaffeError, match="weights of layer 'scores' are not finite"):
        solver.snapshot()
    assert set(contents("out")) == {"a_iter_2.caffemodel", "a_iter_2.solverstate", "a_metrics.csv"}


@pytest.mark.parametrize(("name", "ending"), [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit), ("SIGHUP", None)])
def test_a_signal_writes_a_snapshot_that_resumes_exactly(name, ending):
    if not hasattr(signal, name):
        pytest.skip(f"no {name} here")
    number, solver, unbroken = getattr(signal, name), solver_with("random_seed: 1"), solver_with("random_seed: 1")
    handler = signal.getsignal(number)
    at_iteration(solver, 4, lambda: signal.raise_signal(number))
    if ending:
        with pytest.raises(ending):
            solver.solve()
    else:
        solver.solve()
    assert (solver.iter, signal.getsignal(number)) == (5 if ending else 12, handler)
    solver = solver_with()
    solver.solve("out/a_iter_5.solverstate")
    unbroken.step(12)
    assert np.array_equal(solver.net.params["scores"][0].data, unbroken.net.params["scores"][0].data)


@pytest.mark.parametrize(("prefix", "stem"), [(None, "solver"), ('"new/"', "new/solver"), ('"x/y/z"', "x/y/z")])
def test_snapshots_are_named_as_in_caffe_and_their_folder_is_made(prefix, stem):
    solver_with(snapshot_prefix=prefix, max_iter=1).solve()
    assert read_solverstate(f"{stem}_iter_1.solverstate").learned_net == str(Path(f"{stem}_iter_1.caffemodel"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lr_policy": '"step"', "gamma": 0.1}, "solver.prototxt: lr_policy 'step' needs stepsize"),
        ({"lr_policy": '"step"', "stepsize": 5}, "needs gamma"),
        ({"lr_policy": '"cosin"'}, "Did you mean 'cosine'"),
        ({"stepsize": 5, "gamma": 0.1}, "steps but no lr_policy"),
        ({"clip_gradients": 0}, "every gradient zero"),
        ({"max_iter": None}, "no max_iter"),
        ({"base_lr": None}, "base_lr is missing"),
        ({"net": None}, "names no net"),
        ({"train_net": '"net.prototxt"'}, "both net and train_net"),
        ({"type": '"adam"'}, "Did you mean 'Adam'"),
        ({"type": '"AdaGrad"'}, "takes no momentum"),
        ({"momentum": 1}, "momentum is 1"),
        ({"iter_size": 0}, "iter_size is 0"),
        ({"test_iter": 0}, "test_iter is less than 1"),
        ({"test_interval": 1, "keep_best": '"acuracy"'}, "Did you mean 'accuracy'"),
        ({"snapshot_prefix": '"net.prototxt/a"'}, "Cannot write net.prototxt"),
    ],
)
def test_a_wrong_solver_fails_before_the_first_iteration(fields, message, monkeypatch):
    monkeypatch.delattr(caffe.Solver, "step")
    with pytest.raises(CaffeError, match=message):
        solver_with(**fields).solve()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('top: "loss"', 'top: "loss" loss_weight: 0', "no loss"),
        ('weight_filler { type: "xavier" }', "", "Every weight of net.prototxt is zero"),
        ("shuffle: true", "", "sorted by class.*shuffle: true"),
    ],
)
def test_a_net_that_cannot_learn_fails_before_the_first_iteration(old, new, message):
    write_images("train", [number // 20 for number in range(60)])
    edit_net(old, new)
    solver = solver_with()
    with pytest.raises(CaffeError, match=message):
        solver.step(1)
    assert solver.net.passes == 0


def test_what_is_allowed_but_rarely_meant_gets_a_warning(caplog):
    solver_with(max_iter=1).solve()
    assert "replaces" not in caplog.text
    solver = solver_with(max_iter=1, lr_policy='"poly"')
    solver.solve()
    solver.net.copy_from({"scores": [np.full((3, 8), np.nan), np.zeros(3)]})
    assert f"--snapshot {Path('out/a_iter_1.solverstate')}" in caplog.text
    assert "has no power, so the rate never changes" in caplog.text
    assert "'scores' hold NaN" in caplog.text


def test_a_model_too_large_to_save_is_refused_before_training(monkeypatch):
    monkeypatch.setattr(weights, "MAX_MESSAGE_BYTES", weights.MAX_PROTOTXT_BYTES + 100)
    solver = solver_with()
    with pytest.raises(CaffeError, match="snapshot_format: HDF5"):
        solver.solve()
    assert solver.iter == 0


def test_a_bad_label_stops_before_the_update():
    write_images("train", [3] * 4)
    solver = solver_with()
    before = solver.net.params["scores"][0].data.copy()
    with pytest.raises(CaffeError, match=r"layer 'loss'.*record '.*train\d.png'"):
        solver.step(1)
    assert np.array_equal(solver.net.params["scores"][0].data, before)
