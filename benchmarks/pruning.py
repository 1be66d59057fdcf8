"""Compare the pruning methods at equal budgets: the same number of weights, and the same fine-tuning.

The filter methods remove --ratio of each layer's filters. The weight methods then keep as many weights as those leave.
"""

import argparse
import tempfile
from pathlib import Path

from pycaffe_lite import set_threads
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.prune import METHODS, fine_tune, prune
from pycaffe_lite.compress.prune.filters import CRITERIA
from pycaffe_lite.compress.report import accuracy, measure


def count_weights(model: Model) -> int:
    return sum(int((blobs[0] != 0).sum()) for blobs in model.arrays().values() if blobs[0].ndim > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "weights", "solver"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--ratio", type=float, default=0.9)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--output", type=Path, help="a folder in which to keep the models")
    options = parser.parse_args()
    set_threads(options.threads)

    original = Model.load(options.model, options.weights)
    sparsity = 1 - count_weights(prune(original, "l1", options.ratio).model) / count_weights(original)
    models, at_once = {"none": original}, {"none": accuracy(original)[0]}
    with tempfile.TemporaryDirectory() as scratch:
        for method in METHODS:
            pruned = prune(original, method, options.ratio if method in CRITERIA else sparsity).model
            prefix = Path(options.output or scratch, method)
            at_once[method], models[method] = accuracy(pruned)[0], fine_tune(pruned, options.solver, prefix)
            models[method].save(prefix)

    print("| Method | Weights | File (bytes) | Multiply-adds | Batch (ms) | Accuracy as pruned | Fine-tuned |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for (method, model), figures in zip(models.items(), measure(list(models.values())), strict=True):
        print(
            f"| {method} | {count_weights(model):,} | {figures.bytes:,} | {figures.multiply_adds:,} | "
            f"{figures.seconds * 1e3:.2f} | {at_once[method]:.2%} | {figures.accuracy:.2%} |"
        )


if __name__ == "__main__":
    main()
