"""From the folders of the National Data Science Bowl to submission.csv. Run it again to go on where it stopped."""

import argparse
import os
import shlex
import sys
from contextlib import chdir
from pathlib import Path

from pycaffe_lite.cli.main import main as pycaffe_lite
from pycaffe_lite.data.packing import read_classes
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats.prototxt import read_solver, write_prototxt

HERE = Path(__file__).resolve().parent
# Each net's solvers, in order. A later one starts from the weights of the one before.
RECIPES = {"aligned": ["aligned_small", "aligned"], "maxout": ["maxout"]}
HELD_OUT = 0.03
FULL, QUICK = {"share": 1, "seeds": 2, "passes": 32}, {"share": 0.1, "seeds": 1, "passes": 4}


def command(*words: object) -> None:
    arguments = list(map(str, words))
    print(f"\n$ pycaffe-lite {shlex.join(arguments)}", flush=True)
    if status := pycaffe_lite(arguments):
        sys.exit(status)


def pack(options: argparse.Namespace) -> None:
    data = options.data
    packer = ["convert_imageset_compact", f"--classes={data / 'sampleSubmission.csv'}"]
    if not Path("data/train_db").exists():
        images = [data / "train", *filter(None, [options.train_list])]
        command(
            *packer, "--shuffle", f"--valid_fraction={HELD_OUT}", "--valid_db=data/holdout_db", *images, "data/train_db"
        )
    if not Path("data/test_db").exists():
        command(
            *packer, *([data / "train", options.test_list] if options.test_list else [data / "test"]), "data/test_db"
        )
    if "maxout" in options.nets and not Path("data/test_shapes.h5").exists():
        from shape_features import write_features

        print("\nMeasuring shapes.", flush=True)
        files = {Path(f"data/{name}_db"): Path(f"data/{name}_shapes.h5") for name in ("train", "holdout", "test")}
        write_features(files, read_classes("data/train_db"))


def train(name: str, share: float, seed: int, weights: Path | None, flags: list[str]) -> Path:
    """Run a solver for a share of its schedule, or what is left of that, and return the weights."""
    solver = read_solver(HERE / f"{name}_solver.prototxt")
    for field in ("max_iter", "warmup_iter", "display", "average_loss", "test_interval", "snapshot"):
        if value := getattr(solver, field):
            setattr(solver, field, max(round(value * share), 1))
    solver.net, solver.snapshot_prefix = str(HERE / solver.net), f"snapshots/{name}_x{share:g}_seed{seed}"
    solver.random_seed += 100 * seed
    prefix = Path(solver.snapshot_prefix)
    if not Path(f"{prefix}_iter_{solver.max_iter}.caffemodel").exists():
        write_prototxt(f"{name}_solver.prototxt", solver)
        states = sorted(prefix.parent.glob(f"{prefix.name}_iter_*.solverstate"), key=os.path.getmtime)
        start = [f"--snapshot={states[-1]}"] if states else [f"--weights={weights}"] if weights else []
        command("train", f"--solver={name}_solver.prototxt", *start, *flags)
    command("plot", f"{prefix}_metrics.csv", f"--outfile={name}_seed{seed}_curves.png")
    return Path(f"{prefix}_best.caffemodel" if solver.keep_best else f"{prefix}_iter_{solver.max_iter}.caffemodel")


def workflow(options: argparse.Namespace) -> None:
    pack(options)
    flags = [f"--{name}={value}" for name in ("threads", "gpu") if (value := getattr(options, name)) is not None]
    for net in options.nets:
        model, members = f"--model={HERE / f'{net}.prototxt'}", []
        command("preview", model, f"--outfile={net}_preview.png")
        for seed in range(options.seeds):
            weights = None
            for solver in RECIPES[net]:
                weights = train(solver, options.share, seed, weights, flags)
            members.append(f"--weights={weights}")
        predict = ["predict", model, *members, f"--passes={options.passes}", *flags]
        pictures = [f"--curve={net}_passes.png", f"--confusion={net}_confusion.png"]
        command(*predict, f"--outfile={net}_holdout.csv", *pictures)
        command(*predict, f"--outfile={net}_test.csv", "--stage=submit")
    held_out, tests = ([f"{net}_{part}.csv" for net in options.nets] for part in ("holdout", "test"))
    choose = ["--labels=data/holdout_db", "--greedy", "--calibrate"]
    command("ensemble", *held_out, *choose, f"--apply={','.join(tests)}", "--outfile=submission.csv")
    if options.test_list:
        command("ensemble", "submission.csv", "--labels=data/test_db")


def parse(words: list[str] | None) -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=path, help="the folder with train/, test/ and sampleSubmission.csv")
    parser.add_argument("--quick", action="store_true", help="short for --share 0.1 --seeds 1 --passes 4")
    parser.add_argument("--nets", nargs="+", choices=RECIPES, default=["aligned"], help="default: aligned")
    parser.add_argument("--share", type=float, help="train for this multiple of each schedule (default: 1)")
    parser.add_argument("--seeds", type=int, help="train each net this many times, and average (default: 2)")
    parser.add_argument("--passes", type=int, help="passes of test-time augmentation (default: 32)")
    parser.add_argument("--train_list", type=path, help="train on only these images of train/")
    parser.add_argument("--test_list", type=path, help="predict and score these images of train/, in place of test/")
    parser.add_argument("--output", type=path, default=HERE / "output", help="default: output, beside this script")
    parser.add_argument("--threads", type=int, help="default: every core")
    parser.add_argument("--gpu", type=int, help="the number of a GPU to use")
    options = parser.parse_args(words)
    for name, default in (QUICK if options.quick else FULL).items():
        if getattr(options, name) is None:
            setattr(options, name, default)
    if not (0 < options.share <= 1000 and min(options.seeds, options.passes) > 0):
        parser.error("--share must be above 0 and at most 1000, and --seeds and --passes at least 1")
    if options.test_list and not options.train_list:
        parser.error("--test_list needs --train_list, or the test images would be trained on")
    for needed in ["train", "sampleSubmission.csv", *([] if options.test_list else ["test"])]:
        if not (options.data / needed).exists():
            parser.error(f"{options.data} has no {needed}; unpack the competition's files there")
    return options


def claim_output(options: argparse.Namespace) -> None:
    """What an earlier run left is reused, so it must come from the same images."""
    record = options.output / "inputs.txt"
    inputs = b"\n".join(os.fsencode(path or "") for path in (options.data, options.train_list, options.test_list))
    if record.exists() and record.read_bytes() != inputs:
        raise CaffeError(f"{options.output} holds a run on other images. Delete it, or choose another --output.")
    options.output.mkdir(parents=True, exist_ok=True)
    record.write_bytes(inputs)


def main(words: list[str] | None = None) -> None:
    options = parse(words)
    try:
        require("matplotlib", "plot")
        if "maxout" in options.nets:
            require("h5py", "hdf5")
        claim_output(options)
        with chdir(options.output):
            workflow(options)
    except (CaffeError, OSError) as error:
        sys.exit(f"Error: {error}")
    print(f"\nThe submission is {options.output / 'submission.csv'}, and the pictures are beside it.")


if __name__ == "__main__":
    main()
