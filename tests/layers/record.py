"""Record what BVLC Caffe 1.0 and OpenCV 4 give for the cases, in recorded.npz.

Usage: python -m tests.layers.record PYTHON_WITH_CAFFE PYTHON_WITH_OPENCV_4
"""

import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np

from pycaffe_lite.formats.weights import write_weights
from tests.layers.cases import CASES
from tests.layers.harness import Run

RECORDED = Path(__file__).with_name("recorded.npz")


def key(case):
    return f"{zlib.crc32(case.name.encode()):08x}"


def has_recorded_gradients(case):
    """Caffe aborts when force_backward reaches the last bottom of these layers."""
    return case.smooth_tops != 0 and case.type not in ("BatchReindex", "Embed", "Filter", "InfogainLoss")


def main(caffe_python, opencv_python):
    recorded = {}
    for peer, python in ("caffe", caffe_python), ("opencv", opencv_python):
        with tempfile.TemporaryDirectory() as scratch:
            for case in CASES:
                if case.peer == peer and not case.expect:
                    write_case(case, Path(scratch, key(case)))
            subprocess.run([python, Path(__file__).with_name("peer.py"), peer, scratch], check=True)
            recorded |= {path.parent.name: np.load(path) for path in Path(scratch).glob("*/result.npy")}
    np.savez_compressed(RECORDED, **dict(sorted(recorded.items())))


def write_case(case, folder):
    run = Run(case)
    folder.mkdir()
    (folder / "net.prototxt").write_text(case.net)
    write_weights(folder / "weights.caffemodel", "", [(case.spec, run.arrays[len(case.bottoms) :])])
    inputs = dict(zip(case.spec.bottom, run.arrays, strict=False))
    diffs = dict(zip(case.spec.top, run.top_diffs, strict=True))
    np.savez(folder / "given.npz", phase=case.phase, backward=has_recorded_gradients(case), **inputs, **diffs)


if __name__ == "__main__":
    main(*sys.argv[1:])
