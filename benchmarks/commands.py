"""Time every command and pycaffe's main calls on a small and a large made-up project, beside Caffe's own."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import report
from harness.scenes import SCENES, Scene

CALLS = Path(__file__).parent / "harness" / "pycaffe_calls.py"
OURS = [sys.executable, "-m", "pycaffe_lite"]
TRAINED = "--model=net.prototxt --weights=trained_iter_5.caffemodel"
CAFFE_COMMANDS = ("train", "test", "time", "device_query")  # Its other tools are programs of their own.
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = "import os, subprocess, sys; print(*os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[1:], sep='\\n')"


def command_lines(scene: Scene) -> dict[str, str]:
    """By the name of the row, in an order in which each finds its inputs."""
    resize = f"--resize_height={scene.side} --resize_width={scene.side}{' --gray' * (scene.channels == 1)}"
    lines = [
        "--help",
        f"convert_imageset --backend=lmdb {resize} images/ list.txt db",
        "convert_imageset_compact images/ list.txt compact_db",
        "compute_image_mean db mean.binaryproto",
        "preview --model=net.prototxt",
        "summary --model=net.prototxt",
        "draw --model=net.prototxt --output=net.dot",
        "train --solver=solver.prototxt",
        f"test {TRAINED} --iterations=10",
        "time --model=net.prototxt --iterations=2",
        "extract_features trained_iter_5.caffemodel net.prototxt hidden features_db 10 lmdb",
        f"predict {TRAINED} --outfile=predicted.csv images",
        "ensemble a.csv b.csv --labels=labels.txt --greedy --calibrate --outfile=fused.csv",
        "plot metrics.csv",
        f"export {TRAINED} --output=net.onnx",
        "upgrade_net_proto_text net.prototxt upgraded.prototxt",
        "upgrade_net_proto_binary trained_iter_5.caffemodel upgraded.caffemodel",
        f"pack {TRAINED} --model=binary.prototxt --output=packed",
        f"quantize {TRAINED} --output=int8",
    ]
    return {line.split()[0]: line for line in lines} | {
        "test, in 8 bits": "test --model=int8.prototxt --weights=int8.caffemodel --iterations=10",
        "prune filters": f"prune {TRAINED} --method=fpgm --ratio=0.4 --output=narrow",
        "prune weights": f"prune {TRAINED} --method=snip --ratio=0.9 --output=sparse",
    }


def run(words: list, folder: Path) -> tuple[float, float, str]:
    """Return the seconds, the peak memory in MB and the last line of the output."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-S", "-c", MEASURE, *words], cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    *output, status, usage = done.stdout.splitlines()
    if status != "0":
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stderr[-2000:]}")
    return seconds, int(usage.partition("ru_maxrss=")[2].partition(",")[0]) / 1024, "".join(output[-1:])


def in_caffe(words: list[str], programs: Path | None) -> list | None:
    if programs is None or "--model=int8.prototxt" in words:
        return None
    if words[0] in CAFFE_COMMANDS:
        return [programs / "caffe", *words]
    return [programs / words[0], *words[1:]] if (programs / words[0]).exists() else None


def measure(scene: Scene, folder: Path, programs: Path | None) -> tuple[dict, dict]:
    """The cells of each command's row and of each call's. Caffe works in a copy of the folder."""
    ours, theirs = folder / "ours", folder / "caffe"
    ours.mkdir()
    scene.write(ours)
    shutil.copytree(ours, theirs, copy_function=os.link)
    commands = {}
    for name, line in command_lines(scene).items():
        caffe = in_caffe(line.split(), programs)
        results = [run([*OURS, *line.split()], ours), run(caffe, theirs) if caffe else None]
        commands[name] = [f"{report.number(done[0])} s, {done[1]:,.0f} MB" if done else "" for done in results]
    own = json.loads(run([*OURS, "run", CALLS], ours)[2])
    other = json.loads(run([programs / "python", CALLS], theirs)[2]) if programs else {}
    calls = {name: [report.number(1e3 * each[name]) if each else "" for each in (own, other)] for name in own}
    return commands, calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", type=Path, help="Caffe's program, with its tools and its python beside it")
    parser.add_argument("--only", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to work in, and to leave")
    options, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.only:
            (folder := Path(options.keep or temporary, name).resolve()).mkdir(parents=True)
            results.append(measure(SCENES[name], folder, options.caffe and options.caffe.absolute().parent))
    columns = [heading for name in options.only for heading in (name.capitalize(), "Caffe 1.0")]
    for title, tables in zip(("Command", "Python, ms"), zip(*results, strict=True), strict=True):
        rows = [[name, *(cell for table in tables for cell in table[name])] for name in tables[0]]
        print(report.table([title, *columns], rows), end="\n\n")


if __name__ == "__main__":
    main()
