"""Time `pycaffe-lite train` from a compact database, with every augmentation on, against the same net fed from memory.

Make the database with convert_imageset_compact --shuffle. Its labels must fit the net's classes.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from harness import report
from harness.contender import OURS, Contender, Settings, environment, race
from harness.options import find_workloads, make_parser
from harness.workload import Workload, solver_for
from pycaffe_lite.formats.prototxt import write_prototxt
from pycaffe_lite.proto import caffe_pb2

AUGMENTATIONS = ["multiscale", "mirror", "smooth_filtering", "contrast_adjustment", "jpeg_compression"]
DISPLAY = 5
SKIPPED_DISPLAYS = 2  # until the batches fetched during start-up are used up


def write_solver(workload: Workload, database: Path, iterations: int, folder: Path) -> Path:
    net = caffe_pb2.NetParameter()
    net.CopyFrom(workload.net)
    source = next(layer for layer in net.layer if layer.type == "Input")
    batch, channels, side, _ = source.input_param.shape[0].dim
    transform = {"crop_size": side, "force_color": channels == 3, "mean_value": [128], "scale": 1 / 128}
    source.CopyFrom(
        caffe_pb2.LayerParameter(
            name=source.name,
            type="CompactData",
            top=source.top,
            data_param={"source": str(database.resolve()), "batch_size": batch, "shuffle": True},
            transform_param=transform | dict.fromkeys(AUGMENTATIONS, True),
        )
    )
    path, solver = folder / "net.prototxt", folder / "solver.prototxt"
    write_prototxt(path, net)
    # The fillers leave some workloads too large a loss for an ordinary rate, and the rate does not change the time.
    write_prototxt(solver, solver_for(path, solver_mode="CPU", base_lr=1e-6, max_iter=iterations, display=DISPLAY))
    return solver


def train(solver: Path, settings: Settings) -> list[float]:
    """Return the seconds a step between each two of the log's loss lines."""
    command = [sys.executable, "-m", "pycaffe_lite", "train", f"--solver={solver}", f"--threads={settings.threads}"]
    with subprocess.Popen(command, env=environment(settings), stderr=subprocess.PIPE, text=True) as process:
        log = [(time.perf_counter(), line) for line in process.stderr]
    if process.returncode:
        sys.exit("".join(line for _, line in log))
    moments = [moment for moment, line in log if re.search(r"Iteration \d+.*, loss = ", line)]
    # The last line follows a forward pass alone.
    return [(end - start) / DISPLAY for start, end in pairwise(moments[SKIPPED_DISPLAYS:-1])]


def main() -> None:
    parser = make_parser(__doc__, only=["train_bowl"])
    parser.add_argument("database", type=Path)
    parser.add_argument("--iterations", type=int, default=60, help="to train from the database (%(default)s)")
    options = parser.parse_args()
    if options.iterations < (fewest := DISPLAY * (SKIPPED_DISPLAYS + 2)):
        parser.error(f"--iterations must be at least {fewest}")
    settings, rows = Settings(options.threads), []
    for workload in filter(lambda workload: workload.training, find_workloads(options)):
        with tempfile.TemporaryDirectory() as folder, Contender(OURS, workload, settings) as in_memory:
            solver = write_solver(workload, options.database, options.iterations, Path(folder))
            in_memory.warm_up()
            race([in_memory], seconds=3, rounds=1)  # before and after, so that a drift of the machine cancels
            stored = 1000 * statistics.median(train(solver, settings))
            race([in_memory], seconds=3, rounds=1)
            best = in_memory.checked().milliseconds
        rows.append([workload.name, report.number(best), report.number(stored), f"{best / stored:.0%}"])
    print(report.table(["Training step, ms", "from memory", "from the database", "rate"], rows))


if __name__ == "__main__":
    main()
