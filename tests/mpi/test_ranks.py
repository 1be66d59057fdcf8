"""Real ranks, started by mpiexec on the loopback interface."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pycaffe_lite as caffe
from pycaffe_lite.cli.main import main
from pycaffe_lite.formats.solverstate import read_solverstate
from pycaffe_lite.formats.weights import read_weights
from tests.nets import layer, write_project, write_solver

TRAIN = "train --solver solver.prototxt"
SETTINGS = "random_seed: 1 display: 4 test_interval: 4 snapshot: 4 weight_decay: 0.01"


@pytest.fixture(autouse=True)
def project(folder):
    write_project(SETTINGS)


def start(ranks, words):
    pytest.importorskip("mpi4py")
    if not (mpiexec := shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)):
        pytest.skip("needs the mpich wheel")
    loopback = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo0" if sys.platform == "darwin" else "lo"]
    command = [mpiexec, *loopback, "-n", str(ranks), sys.executable, *words]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, text=True, **pipes)


def finish(job, status=0):
    try:
        log = job.communicate(timeout=300)[0]
    finally:
        job.kill()
    assert job.returncode == status, log
    return log


def run(ranks, line, status=0):
    return finish(start(ranks, ["-m", "pycaffe_lite", *line.split()]), status)


def without_batch_norm():
    text = Path("net.prototxt").read_text()
    Path("net.prototxt").write_text(text.replace(layer("norm", "BatchNorm", "hidden", "hidden"), ""))


def assert_same_weights(one, other):
    one, other = read_weights(one), read_weights(other)
    assert one.keys() == other.keys()
    for name in one:
        for ours, theirs in zip(one[name], other[name], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def metrics(path):
    rows = [line.rsplit(",", 1) for line in Path(path).read_text().splitlines()[1:]]
    return {key: float(value) for key, value in rows if not key.endswith(",train,loss")}  # That is one batch's.


def test_two_ranks_train_as_one_process_with_iter_size_2_and_either_resumes_the_other():
    without_batch_norm()
    log = run(2, TRAIN)
    assert log.count("Optimization Done") == log.count("Iteration 4, loss") == 1
    caffe.get_solver(write_solver(SETTINGS, iter_size=2, snapshot_prefix='"one/a"')).solve()
    assert_same_weights("out/a_iter_12.caffemodel", "one/a_iter_12.caffemodel")
    assert metrics("out/a_metrics.csv") == pytest.approx(metrics("one/a_metrics.csv"), abs=1e-5)

    caffe.get_solver(write_solver(SETTINGS, iter_size=2, snapshot_prefix='"fewer/a"')).solve("out/a_iter_4.solverstate")
    assert_same_weights("fewer/a_iter_12.caffemodel", "one/a_iter_12.caffemodel")
    write_solver(SETTINGS, snapshot_prefix='"more/a"')
    run(2, f"{TRAIN} --snapshot one/a_iter_4.solverstate")
    assert_same_weights("more/a_iter_12.caffemodel", "one/a_iter_12.caffemodel")


def test_ranks_agree_on_weights_and_statistics_with_no_seed_and_divide_the_cores():
    write_solver()
    Path("script.py").write_text("""
import numpy as np, pycaffe_lite as caffe
from pycaffe_lite.simd.threads import available_cores, thread_count
with caffe.mpi_team() as team:
    solver = caffe.Solver("solver.prototxt", team=team)
    solver.net.params["hidden"][1].data[...] = team.rank
    solver.step(1)
    rows, mean = solver.net.blobs["data"].data, solver.net.params["norm"][0].data.copy()
    solver.step(2)
    weights = np.concatenate([array.ravel() for arrays in solver.read_weights().values() for array in arrays])
    np.savez(str(team.rank), weights=weights, rows=rows, mean=mean, seed=solver.net.seed)
    assert thread_count() == max(available_cores() // 3, 1)
""")
    finish(start(3, ["script.py"]))
    first, *others = (np.load(f"{rank}.npz") for rank in range(3))
    for other in others:
        assert np.array_equal(first["weights"], other["weights"])
        assert not np.array_equal(first["rows"], other["rows"])
    net = caffe.Net("net.prototxt", caffe.TRAIN, seed=int(first["seed"]))
    net.params["hidden"][1].data[...] = 0
    means = [net.forward(end="hidden")["hidden"].mean(axis=0) for _ in range(3)]
    np.testing.assert_allclose(first["mean"], np.mean(means, axis=0), atol=1e-5)


@pytest.mark.parametrize("ranks", [2, 4])  # There are three batches, so the fourth rank has none.
def test_predict_writes_the_file_of_one_process(ranks):
    caffe.get_solver("solver.prototxt").solve()
    line = "predict --model net.prototxt --weights out/a_iter_12.caffemodel --passes 3 --outfile"
    assert main(f"{line} one.csv".split()) == 0
    assert run(ranks, f"{line} many.csv").count("Wrote 10 rows") == 1
    assert Path("many.csv").read_bytes() == Path("one.csv").read_bytes()


def test_a_mistake_that_every_rank_meets_is_an_error_without_a_traceback():
    log = run(2, "train --solver absent.prototxt", 1)
    assert "Error: " in log
    assert "absent.prototxt" in log
    assert "Traceback" not in log


def test_a_rank_that_fails_alone_ends_the_job_with_its_error():
    Path("train").write_text("".join(f"train{number}.png {7 * (number == 5)}\n" for number in range(8)))
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace("shuffle: true", "shuffle: false"))
    assert re.search(r"Error: .*train5.png.*has the label 7", run(2, TRAIN, 1))


def test_a_signal_to_one_rank_stops_all_with_a_snapshot():
    write_solver("display: 1", max_iter=10**9)
    job = start(2, ["-m", "pycaffe_lite", *TRAIN.split()])
    line = next(line for line in job.stdout if "Iteration 2, loss" in line)
    os.kill(int(line.split()[2]), signal.SIGTERM)  # A log line's third word is the process.
    assert "stopped early" in finish(job, 143)
    (state,) = map(read_solverstate, Path("out").glob("*.solverstate"))
    assert state.train_draw == state.iteration * 2 * 4


def test_a_launcher_without_mpi_is_an_error_unless_the_jobs_are_separate(monkeypatch, capsys):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert main(TRAIN.split()) == 1
    assert 'pip install ".[mpi]"' in capsys.readouterr().err
    assert not Path("out").exists()
    assert main([*TRAIN.split(), "--nompi"]) == 0


def test_ranks_that_mpi_does_not_join_are_an_error():
    pytest.importorskip("mpi4py")
    command = [sys.executable, "-m", "pycaffe_lite", *TRAIN.split()]
    done = subprocess.run(command, env=os.environ | {"SLURM_STEP_NUM_TASKS": "2"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "2 ranks were started, but MPI finds 1" in done.stderr


def test_nothing_of_mpi_is_imported_without_a_launcher():
    script = f"import sys; from pycaffe_lite.cli.main import main; main({TRAIN.split()}); print(*sys.modules)"
    environment = os.environ | {"SLURM_NTASKS": "8"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "Optimization Done" in done.stderr
    assert "mpi4py" not in done.stdout.split()
