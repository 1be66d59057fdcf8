"""Set pycaffe-lite up in a virtual environment, then train, test and predict on real images, or run the tests."""

import argparse
import csv
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
EXAMPLE = ROOT / "examples" / "mnist"
OUTPUT = ROOT / "build" / "quickstart"
OLDEST_PYTHON = (3, 11)


def run(title: str, command: list, folder: Path = ROOT) -> None:
    shown = [os.path.relpath(word, folder) if isinstance(word, Path) else word for word in command[1:]]
    print(f"\n== {title}\n$ {command[0].stem} {' '.join(shown)}", flush=True)
    if status := subprocess.run(command, cwd=folder).returncode:
        sys.exit(f"\nThe step '{title}' failed with status {status}. The cause is printed above.")


def install(environment: Path, package: str) -> Path:
    """Return the folder of the environment's programs. Nothing is installed again until pyproject.toml changes."""
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    receipt, wanted = environment / f"installed{package}.toml", (ROOT / "pyproject.toml").read_bytes()
    if receipt.exists() and receipt.read_bytes() == wanted:
        return programs
    if not any(programs.glob("pip*")):
        print(f"== Create {environment}", flush=True)
        if subprocess.run([sys.executable, "-m", "venv", environment]).returncode:
            sys.exit("Python could not make a virtual environment. The cause is printed above.")
    run("Install", [programs / "python", "-m", "pip", "install", "-q", "--disable-pip-version-check", "-e", package])
    receipt.write_bytes(wanted)
    return programs


def first_run(programs: Path) -> None:
    """The net names `data/...`, which is looked for in the working directory first: here, the Fashion-MNIST slice."""
    OUTPUT.mkdir(parents=True, exist_ok=True)
    caffe, weights = programs / "pycaffe-lite", OUTPUT / "snapshots" / "quickstart_iter_400.caffemodel"
    if not (OUTPUT / "data" / "train_db").exists():
        prepare = [programs / "python", EXAMPLE / "prepare.py", "--idx", EXAMPLE / "fashion", "--output", "data"]
        run("Pack a slice of Fashion-MNIST", prepare, OUTPUT)
    run("Train", [caffe, "train", "--solver", EXAMPLE / "solver_quickstart.prototxt"], OUTPUT)
    model = ["--model", EXAMPLE / "lenet.prototxt", "--weights", weights]
    run("Test", [caffe, "test", *model], OUTPUT)
    classes = EXAMPLE / "fashion" / "classes.txt"
    run("Predict", [caffe, "predict", *model, "--classes", classes, "--outfile", "predictions.csv"], OUTPUT)
    show_predictions(OUTPUT / "predictions.csv")
    activate = programs / "activate" if os.name == "nt" else f". {programs / 'activate'}"
    print(f"\nThe weights and the predictions are in {OUTPUT}.\nTo go on: {activate}, then pycaffe-lite --help")


def show_predictions(path: Path) -> None:
    (_, *classes), *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
    print(f"\n{path.name} has {len(rows):,} rows of class probabilities. The first images look like:")
    for image, *cells in rows[:5]:
        probability, name = max(zip(map(float, cells), classes, strict=True))
        print(f"  {image}: {name} ({probability:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", choices=["test"], help="run the tests in place of the example")
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv", help="the environment to make (default: .venv)")
    options = parser.parse_args()
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("pycaffe-lite needs Python {}.{} or later. Run this with a newer one.".format(*OLDEST_PYTHON))
    if options.task == "test":
        run("Run the tests", [install(options.venv.resolve(), ".[test]") / "python", "-m", "pytest", "-q"])
    else:
        first_run(install(options.venv.resolve(), "."))


if __name__ == "__main__":
    main()
