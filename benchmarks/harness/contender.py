"""The engines, each in a process of its own so that no two thread pools meet, and the race between them."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.workload import CACHE, HARNESS, Workload

OURS = "ours"


def _torch(**settings: object) -> dict:
    return {"driver": "drive_torch", "module": "torch", **settings}


# What each engine adds to the job. `files` are exported first, in that order.
ENGINES: dict[str, dict] = {
    OURS: {"driver": "drive_pycaffe", "module": "pycaffe_lite"},
    "torch": _torch(),
    "torch-nhwc": _torch(channels_last=True),
    "compile": _torch(compile="default"),
    "compile-nhwc": _torch(compile="default", channels_last=True),
    "graphs": _torch(compile="reduce-overhead"),
    "graphs-nhwc": _torch(compile="reduce-overhead", channels_last=True),
    "onnxruntime": {"driver": "drive_runtime", "module": "onnxruntime", "files": ["onnx"]},
    "openvino": {"driver": "drive_runtime", "module": "openvino", "files": ["onnx"]},
    "mnn": {"driver": "drive_runtime", "module": "MNN", "files": ["onnx", "mnn"]},
    "ours-int8": {"driver": "drive_integers", "module": "pycaffe_lite"},
    "onnxruntime-int8": {"driver": "drive_runtime", "module": "onnxruntime", "files": ["onnx", "int8.onnx"]},
    "caffe": {"driver": "drive_pycaffe", "module": "caffe"},
}

_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",  # or numba keeps the host's, AVX-512 among them
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
_SETTLE_SECONDS = 0.05  # the last engine's threads spin for a while before they sleep


@dataclass(frozen=True)
class Settings:
    threads: int
    gpu: bool = False
    tf32: bool = False
    avx2: bool = False
    caffe_python: Path | None = None


def environment(settings: Settings) -> dict[str, str]:
    threads = str(settings.threads)
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(HARNESS.parent), os.environ.get("PYTHONPATH")])),
        "ORT_DISABLE_TELEMETRY": "1",
        "CI": "true",  # OpenVINO's switch for telemetry
        "GLOG_minloglevel": "2",
        "OMP_NUM_THREADS": threads,
        "OPENBLAS_NUM_THREADS": threads,
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
        "TORCHINDUCTOR_FREEZING": "1",  # folds weights, in inference only
        "PYCAFFE_LITE_TF32": str(int(settings.tf32)),
        **({} if settings.tf32 else {"NVIDIA_TF32_OVERRIDE": "0"}),  # binds cuDNN and cuBLAS, whoever calls them
        **(_AVX2 if settings.avx2 else {}),
    }


class Contender:
    """One engine on one workload. After a failure it holds the `error`, and answers None to everything."""

    def __init__(self, engine: str, workload: Workload, settings: Settings) -> None:
        self.engine, self.workload = engine, workload
        self.error: str | None = None
        self.samples: list[float] = []
        self.first_results: np.ndarray | None = None
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        self._process: subprocess.Popen | None = None
        self._unanswered = 0

        job = workload.job(settings.gpu) | ENGINES[engine] | {"threads": settings.threads, "tf32": settings.tf32}
        python = settings.caffe_python if engine == "caffe" else sys.executable
        with self._log.open("w") as log:
            common = {"env": environment(settings), "stderr": log, "text": True}
            for kind in job.get("files", []):
                path = workload.folder / f"net.{kind}"
                job[kind], export = str(path), [python, "-m", "harness.export", kind, path]
                if not path.exists() and subprocess.run(export, input=json.dumps(job), stdout=log, **common).returncode:
                    self._fail()
                    return
            worker = [python, "-m", "harness.worker"]
            self._process = subprocess.Popen(worker, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **common)
        self.send(job)

    def __enter__(self) -> "Contender":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._scratch.cleanup()

    @property
    def milliseconds(self) -> float | None:
        return 1000 * statistics.median(self.samples) if self.samples and not self.error else None

    def checked(self) -> "Contender":
        """Stop the script if the engine has failed."""
        if self.error:
            sys.exit(f"{self.engine} failed on {self.workload.name}: {self.error}")
        return self

    def send(self, request: object) -> None:
        """Start a request, and do not wait for it."""
        if not self.error:
            self._unanswered += 1
            with suppress(OSError):  # it has died, which `wait` reports
                print(json.dumps(request), file=self._process.stdin, flush=True)

    def wait(self) -> Any:
        """Return the answer to the last request."""
        answer = None
        while self._unanswered and not self.error:
            self._unanswered -= 1
            line = self._process.stdout.readline()
            answer = json.loads(line) if line else self._fail()
        return answer

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of `worker.Worker`."""
        self.send([method, *arguments])
        return self.wait()

    def warm_up(self) -> None:
        path = Path(self._scratch.name, "results.npy")
        self.ask("warm_up", str(path))
        if not self.error:
            self.first_results = np.load(path)

    def _fail(self) -> None:
        status = self._process.wait() if self._process else 1
        log = self._log.read_text(errors="replace").strip()
        lines = [line for line in log.splitlines() if not line.startswith(("***", " "))]  # no stack traces
        self.error = lines[-1][:300] if lines else f"exit status {status}"
        print(f"{self.engine} failed on {self.workload.name}:\n{log[-2000:]}\n", file=sys.stderr)


def machine_is_busy() -> bool:
    """Whether something else keeps half a core busy, where Linux tells. That slows some thread pools tenfold."""
    counters, window = Path("/proc/stat"), 0.2
    if not counters.exists():
        return False

    def busy_seconds_after(pause: float) -> float:
        time.sleep(pause)
        return sum(map(int, counters.read_text().split()[1:4])) / os.sysconf("SC_CLK_TCK")  # user, nice and system

    before = busy_seconds_after(_SETTLE_SECONDS)
    return busy_seconds_after(window) - before > window / 2


def race(contenders: Sequence[Contender], seconds: float, rounds: int) -> None:
    """Time each for `seconds` in all, in turns, so that a slow spell of the machine falls on all alike."""
    for turn in range(rounds + 1):
        for contender in contenders:
            time.sleep(_SETTLE_SECONDS * (len(contenders) > 1))
            samples = contender.ask("sample", seconds / rounds if turn else seconds / rounds / 2) or []
            contender.samples += samples if turn else []  # the first turn only warms up
