"""Work in child processes, so that it can be cancelled at any moment, and the finished runs on disk."""

import contextlib
import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats import atomic
from pycaffe_lite.web.folder import Folder
from pycaffe_lite.web.order import Order

Json = dict[str, Any]

RUNS = "pycaffe-lite-runs"
_RECORD = "run.json"
_DOWNLOADED = ("deploy.prototxt", "model.prototxt", "model.caffemodel", "report.md")


class Job:
    """`state` is the worker's latest event, and at the end has a result, an error, or `cancelled`."""

    def __init__(self, folder: Folder, task: Json, finish: Callable[[Json], None] = lambda state: None) -> None:
        self.state: Json = {"stage": "Starting"}
        self._is_cancelled = False
        self._scratch = tempfile.mkdtemp(prefix="pycaffe-lite-")  # A killed worker cannot tidy up after itself.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "pycaffe_lite.web.worker"],  # -P: import nothing from the folder.
            cwd=folder.root,
            env=os.environ | {"TMPDIR": self._scratch},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._thread = threading.Thread(target=self._follow, args=(task, finish), daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return "stage" in self.state

    def wait(self) -> Json:
        self._thread.join()
        return self.state

    def cancel(self) -> None:
        self._is_cancelled = True
        self._process.kill()
        self.wait()

    def _follow(self, task: Json, finish: Callable[[Json], None]) -> None:
        end: Json = {"error": "The work stopped unexpectedly. The terminal that runs the page may say why."}
        with contextlib.suppress(OSError), self._process as process:
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(task).encode())
            process.stdin.close()
            for line in process.stdout:
                if "stage" in (event := json.loads(line)):
                    self.state = event
                else:
                    end = event
        shutil.rmtree(self._scratch, ignore_errors=True)
        end = {"cancelled": True} if self._is_cancelled and "result" not in end else end
        try:
            finish(end)
        except (CaffeError, OSError) as error:
            end = {"error": str(error)}
        self.state = end


class Runs:
    """One run at a time, since two would spoil each other's timings. Each has a numbered folder."""

    def __init__(self, folder: Folder, threads: int | None = None) -> None:
        self.folder, self._threads = folder, threads
        self.job: Job | None = None
        self._describing: Job | None = None
        self._lock = threading.Lock()

    def describe(self, order: Order) -> Json:
        """A later question cancels this one."""
        with self._lock:
            if self._describing:
                self._describing.cancel()
            job = self._describing = Job(self.folder, self._task(order, ""))
        return job.wait()

    def start(self, order: Order) -> None:
        def finish(state: Json) -> None:
            if "result" in state:
                atomic.write_bytes(output / _RECORD, json.dumps(state["result"]).encode())
            else:
                shutil.rmtree(output, ignore_errors=True)

        with self._lock:
            if self.job and self.job.is_running:
                raise CaffeError("A run is under way. Wait for it, or cancel it.")
            output = self.folder.path(Path(RUNS, str(max(self._numbers(), default=0) + 1)))
            with atomic.reporting(output):
                output.mkdir(parents=True)
            self.job = Job(self.folder, self._task(order, str(output)), finish)

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()

    def close(self) -> None:
        self.cancel()
        if self._describing:
            self._describing.cancel()

    def finished(self) -> list[Json]:
        runs = []
        for number in self._numbers():
            with contextlib.suppress(CaffeError, OSError, ValueError, TypeError):  # Unfinished, or not ours.
                record = json.loads(self._file(number, _RECORD).read_bytes())
                runs.append({**record, "number": number, "folder": f"{RUNS}/{number}"})
        return runs

    def archive(self, number: int) -> io.BytesIO:
        content = io.BytesIO()
        try:
            with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
                for name in _DOWNLOADED:
                    archive.write(self._file(number, name), name)
        except OSError as error:
            raise CaffeError(f"The files of run {number} are gone. Run it again.") from error
        content.seek(0)
        return content

    def _task(self, order: Order, output: str) -> Json:
        return {"order": asdict(order), "output": output, "threads": self._threads}

    def _file(self, number: int, name: str) -> Path:
        return self.folder.path(Path(RUNS, str(number), name))

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.path(RUNS).glob("*") if path.name.isdecimal())
