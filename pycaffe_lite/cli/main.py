"""`pycaffe-lite COMMAND`: finds the command, runs it, and shows a user's mistake without a traceback."""

import importlib
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile

from pycaffe_lite.cli.logs import logging_to_stderr
from pycaffe_lite.cli.parsing import UsageError, help_text, parse, table
from pycaffe_lite.errors import CaffeError, did_you_mean

# Each name is a module of this package, imported only when it is asked for. See command.py.
COMMANDS = {
    "train": "Train a net, or resume or fine-tune one.",
    "test": "Score trained weights on a net's own data.",
    "time": "Time a net's passes, layer by layer.",
    "device_query": "Describe the GPUs.",
    "predict": "Predict for images, with test-time augmentation and ensembles.",
    "ensemble": "Score prediction files, and fuse them.",
    "plot": "Draw the curves of training runs.",
    "convert_imageset": "Pack images into a database of Datums, for Data layers.",
    "convert_imageset_compact": "Pack image files as they are, for COMPACT_DATA layers.",
    "compute_image_mean": "Write the mean image of a database.",
    "pack": "Store the weights of binary layers as bits.",
    "prune": "Remove filters or weights from a model, and fine-tune it.",
    "ui": "Prune and quantise models on a web page.",
    "quantize": "Turn a model into integers: calibrate, train, or search for bit widths.",
    "preview": "Draw a contact sheet of what a net's data layer gives.",
    "summary": "Print each layer's shapes, parameters and operations.",
    "draw": "Draw a net.",
    "extract_features": "Store a net's blobs in databases.",
    "export": "Write a trained net as an ONNX model.",
    "upgrade": "Rewrite old nets, solvers and weights for Caffe 1.0, or make a deploy file.",
    "upgrade_net_proto_text": "Caffe's name for upgrade --model.",
    "upgrade_net_proto_binary": "Caffe's name for upgrade --weights.",
    "upgrade_solver_proto_text": "Caffe's name for upgrade --solver.",
    "run": "Run a Python script in which `import caffe` gives pycaffe-lite.",
}

_HELP = {"-h", "--h", "-help", "--help", "-helpshort", "--helpshort"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line (without the program's name), and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # On Windows, a pipe's encoding cannot spell every name.
    try:
        status = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except UsageError as error:
        return _fail(str(error), 2)
    except CaffeError as error:
        return _fail(str(error))
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"Out of memory. {error}".rstrip(". ") + ". Use a smaller batch or a smaller input.")
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return status


def _fail(message: str, status: int = 1) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if not words or words[0] in _HELP:
        print("Usage: pycaffe-lite COMMAND [FLAGS]\n")
        print(table("Commands", list(COMMANDS.items())))
        print("\nFor a command's flags, run: pycaffe-lite COMMAND --help")
        return 0 if words else 2
    if words[0] in ("-version", "--version"):
        from importlib.metadata import version

        print(f"pycaffe-lite {version('pycaffe-lite')}")
        return 0

    name = _take_command_name(words)
    command_class = importlib.import_module(f"pycaffe_lite.cli.{name}").Command
    words = command_class.fence(words)
    if _HELP.intersection(takewhile("--".__ne__, words)):
        print(help_text(name, command_class))
        return 0
    try:
        command = parse(command_class, words)
        if command.threads is not None:
            from pycaffe_lite.simd.threads import set_threads

            set_threads(command.threads)
        with logging_to_stderr(), _unwinding_on_sigterm():
            return command.run() or 0
    except UsageError as error:
        raise UsageError(f"{error}\nSee: pycaffe-lite {name} --help") from error


@contextmanager
def _unwinding_on_sigterm() -> Iterator[None]:
    """Let a terminated command remove its temporary files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _take_command_name(words: list[str]) -> str:
    """Remove the command's name from `words`. As in Caffe, flags may come before it."""
    for position, word in enumerate(words if words[0].startswith("-") else words[:1]):
        if (name := word.replace("-", "_")) in COMMANDS:
            del words[position]
            return name
    raise UsageError(f"There is no command '{words[0]}'.{did_you_mean(words[0], COMMANDS)}\nSee: pycaffe-lite --help")
