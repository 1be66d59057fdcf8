"""Time training steps and forward passes beside the peers, in one run, and print the medians as Markdown.

Engines: ours; PyTorch eager (torch), torch.compile (compile) and its reduce-overhead mode (graphs), each also with
channels last (-nhwc); onnxruntime, openvino and mnn, for forward passes; and BVLC Caffe (caffe).
"""

import argparse
import json
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib import metadata, util
from pathlib import Path

import numpy as np

from harness import report
from harness.contender import ENGINES, OURS, Contender, Settings, machine_is_busy, race
from harness.options import CORES, add_timing_options, find_workloads, make_parser
from harness.workload import Workload
from pycaffe_lite.devices.selection import gpu_obstacle
from pycaffe_lite.formats.atomic import write_bytes

TRAINING_PEERS = ["torch", "torch-nhwc", "compile", "caffe"]  # on a CPU, torch.compile goes channels last by itself
INFERENCE_PEERS = ["onnxruntime", "openvino", "mnn", "caffe"]
GPU_PEERS = ["torch", "torch-nhwc", "compile", "compile-nhwc", "graphs", "graphs-nhwc"]
TOLERANCE = {"float32": 1e-3, "tf32": 2e-2}
CORES_TO_COMPILE_TOGETHER = 8


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add_timing_options(parser)
    add = parser.add_argument
    add("--engines", nargs="+", choices=ENGINES, metavar="ENGINE", help="default: ours and the usual peers")
    add("--caffe", default=shutil.which("caffe"), help="real Caffe's binary; the Python beside it must import caffe")
    add("--gpu", action="store_true", help="train on CUDA")
    add("--tf32", action="store_true", help="with --gpu, allow TF32 in every engine")
    add("--avx2", action="store_true", help="train with every engine held to AVX2")
    add("--json", type=Path, metavar="FILE", help="also write the results here, for chart.py")
    options = parser.parse_args()
    if "caffe" in (options.engines or []) and not options.caffe:
        parser.error("real Caffe is not on the PATH: give --caffe")
    if options.gpu and OURS in (options.engines or [OURS]) and (obstacle := gpu_obstacle()):
        parser.error(obstacle)  # or ours would quietly be timed on the CPU
    return options


def choose_engines(workload: Workload, options: argparse.Namespace) -> list[str]:
    if options.engines:
        return [engine for engine in options.engines if not (workload.training and "files" in ENGINES[engine])]
    peers = GPU_PEERS if options.gpu else TRAINING_PEERS if workload.training else INFERENCE_PEERS
    missing = [peer for peer in peers if peer != "caffe" and not util.find_spec(ENGINES[peer]["module"])]
    if missing:
        sys.exit(f'Not installed: {", ".join(missing)}. Run: pip install ".[bench]", or choose with --engines.')
    return [OURS, *(peer for peer in peers if peer != "caffe" or options.caffe)]


def warm_up(contenders: Sequence[Contender]) -> None:
    """Compile together where there are cores for it. The others go alone, since cuDNN picks its kernels by timing."""
    compilers = [contender for contender in contenders if "compile" in ENGINES[contender.engine]]
    with ThreadPoolExecutor(CORES if CORES >= CORES_TO_COMPILE_TOGETHER else 1) as pool:
        list(pool.map(Contender.warm_up, compilers))
    for contender in contenders:
        if contender not in compilers:
            contender.warm_up()


def summarise(workload: Workload, contenders: Sequence[Contender], tolerance: float) -> dict:
    """Compare each engine's results with the first peer's. One that computes something else has no time."""
    working = sorted((c for c in contenders if not c.error), key=lambda contender: contender.engine == OURS)
    gaps = {}
    for contender in [] if workload.is_random else working[1:]:
        got, expected = contender.first_results, working[0].first_results
        gap = float(np.abs(got - expected).max() / np.abs(expected).max()) if got.shape == expected.shape else 1.0
        if gap <= tolerance:
            gaps[contender.engine] = gap
        else:
            contender.error = f"its results differ from {working[0].engine}'s by {gap:.1e} of the largest"
    engines = {
        c.engine: {"ms": c.milliseconds, "error": c.error, "gap": gaps.get(c.engine), **(c.ask("memory") or {})}
        for c in contenders
    }
    return {"name": workload.name, "training": workload.training, "random": workload.is_random, "engines": engines}


def measure(workloads: Sequence[Workload], options: argparse.Namespace, settings: Settings) -> list[dict]:
    with ExitStack() as stack:
        fields = {
            workload: [stack.enter_context(Contender(e, workload, settings)) for e in choose_engines(workload, options)]
            for workload in workloads
        }
        warm_up([contender for field in fields.values() for contender in field])
        rows = []
        for workload, field in fields.items():
            race(field, options.seconds, options.rounds)
            rows.append(summarise(workload, field, TOLERANCE["tf32" if options.tf32 else "float32"]))
            rows[-1]["busy"] = len(field) > 1 and machine_is_busy()
            times = ", ".join(f"{engine} {report.number(ms)}" for engine, ms in report.times(rows[-1]).items())
            print(f"{workload.name}: {times}", file=sys.stderr)
        return rows


def describe(options: argparse.Namespace, rows: Sequence[dict]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    cpu = next(iter(re.findall(r"model name\s*: (.*)", text)), platform.processor() or platform.machine())
    vectors = " (AVX-512)" if "avx512f" in text and not options.avx2 else " (AVX2)" if "avx2" in text else ""
    modules = {ENGINES[engine]["module"] for row in rows for engine in report.times(row)} - {"caffe", "pycaffe_lite"}
    parts = [f"{'CUDA on ' * options.gpu}{cpu}{vectors}", f"threads: {options.threads}"]
    parts += ["TF32" if options.tf32 else "float32", *(f"{name} {metadata.version(name)}" for name in sorted(modules))]
    return ", ".join(parts)


def main() -> int:
    options = parse_options()
    caffe_python = Path(options.caffe).with_name("python3") if options.caffe else None
    settings = Settings(options.threads, options.gpu, options.tf32, options.avx2, caffe_python)
    workloads = [w for w in find_workloads(options) if w.training or not (options.gpu or options.avx2)]
    groups = [workloads] if options.gpu else [[workload] for workload in workloads]
    rows = [row for group in groups for row in measure(group, options, settings) if row["engines"]]

    results = {"setup": describe(options, rows), "rows": rows}
    print(f"{results['setup']}\n\n{report.markdown(rows)}")
    if options.json:
        write_bytes(options.json, f"{json.dumps(results, indent=1)}\n".encode())
    # Real Caffe lacks other forks' layers, so its failures are only noted.
    return any(record["error"] for row in rows for engine, record in row["engines"].items() if engine != "caffe")


if __name__ == "__main__":
    sys.exit(main())
