"""pycaffe-lite prune"""

from typing import Literal

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.compressing import TuningCommand

Method = Literal["l1", "l2", "fpgm", "snip", "grasp", "synflow", "combined", "random_filters", "random_weights"]


class Command(TuningCommand):
    """Prune a model, and report its size, time and accuracy before and after.

      pycaffe-lite prune --model net.prototxt --weights net.caffemodel --method fpgm --operations 0.4 --output small
      pycaffe-lite prune --model net.prototxt --method snip --ratio 0.98 --solver solver.prototxt --output sparse

    l1, l2 and fpgm remove whole filters, which gives an ordinary Caffe model that is smaller and faster.
    snip, grasp, synflow and combined zero single weights, which saves bytes but no time. They need no --weights.
    """

    weights: str | None = flag("Its trained .caffemodel.", None)
    method: Method = flag("How to choose what goes.")
    ratio: float | None = flag("The share to remove, from 0 to 1: of each layer's filters, or of all weights.", None)
    operations: float | None = flag("In place of --ratio, the share of the multiply-adds to remove.", None)
    multiple: int | None = flag("Round widths to this. Default: 8 with --operations, else 1.", None, minimum=1)
    random_seed: int = flag("For the first weights, the scoring batch and the random methods.", 0, minimum=0)

    def run(self) -> None:
        from pycaffe_lite.compress.prune import prune
        from pycaffe_lite.compress.report import compare

        model = self.open_model()
        pruning = prune(
            model, self.method, self.ratio, operations=self.operations, multiple=self.multiple, seed=self.random_seed
        )
        print(pruning, flush=True)
        pruned = self.tuned(pruning.model, self.output) if self.solver else pruning.model
        print("\nWrote {} and {}".format(*pruned.save(self.output)))
        if not self.weights:
            print("'Before' is the net as its fillers make it, untrained.")
        print(compare(pruning.original, pruned))
