"""The command-line options that the scripts share."""

import argparse
import sys
from pathlib import Path

from harness.workload import HARNESS, Workload
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.simd.threads import available_cores

FOLDERS = [HARNESS.parents[2] / "shared" / "workloads", HARNESS.parent / "workloads"]
CORES = available_cores()


def make_parser(description: str | None, only: list[str] | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--workloads", nargs="+", type=Path, default=FOLDERS, metavar="DIR", help="folders of .prototxt files")
    add("--only", nargs="+", default=only, metavar="NAME", help="names, or the start of any word in them")
    add("--threads", type=int, default=CORES, help="for every engine (default: %(default)s)")
    add(
        "--image-shape",
        action="extend",
        nargs="+",
        type=_image_shape,
        default=[],
        metavar="NAME=CxHxW",
        help="feed the workload NAME from memory with images of this shape, in place of its Data layer",
    )
    return parser


def add_timing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seconds", type=float, default=1.5, help="to time each engine on each net (%(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="the turns that this is split into (%(default)s)")


def find_workloads(options: argparse.Namespace) -> list[Workload]:
    paths = [path for folder in options.workloads for path in sorted(folder.glob("*.prototxt"))]
    paths = [path for path in paths if not options.only or any(f"_{name}" in f"_{path.stem}" for name in options.only)]
    if not paths:
        sys.exit(f"No workload matches in {', '.join(map(str, options.workloads))}. See --workloads and --only.")
    try:
        workloads = [Workload(path, dict(options.image_shape)) for path in paths]
    except CaffeError as error:
        sys.exit(str(error))
    return sorted(workloads, key=lambda workload: not workload.training)


def _image_shape(text: str) -> tuple[str, list[int]]:
    name, _, shape = text.partition("=")
    return name, [int(size) for size in shape.split("x")]
