import logging

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.running import NetCommand, Phase

logger = logging.getLogger(__name__)


class Command(NetCommand):
    """Score trained weights on a net's own data.

      pycaffe-lite test --model train_val.prototxt --weights lenet_iter_10000.caffemodel

    The test starts at the first record, and by default takes each record exactly once.
    """

    model: str = flag("The net's prototxt file.")
    weights: list[str] = flag("One or more .caffemodel files. Together they must fill every layer.")
    iterations: int | None = flag("How many batches to run.", None, minimum=1)
    phase: Phase = flag("The phase of the net.", "TEST")
    random_seed: int = flag("The seed of any augmentation or shuffling.", 0, minimum=0)

    def run(self) -> None:
        from pycaffe_lite.errors import CaffeError
        from pycaffe_lite.solver.evaluation import Outputs, evaluate, score_lines, scores

        def log_batch(number: int, outputs: Outputs) -> None:
            for name, value in scores({name: values for name, values in outputs.items() if values.size == 1}):
                logger.info("Batch %d, %s = %g", number, name, value)

        net = self.open_net(self.model, self.phase, self.random_seed)
        if net.inputs:
            raise CaffeError(
                f"{self.model} has no data to score: nothing fills its input '{net.inputs[0]}'. "
                "Give the net that has data layers, or use predict."
            )
        net.copy_from(*self.weights, strict=True)
        result = evaluate(net, self.iterations, log_batch)
        logger.info("Tested on %s", result.coverage)
        logger.info("Loss: %g", result.loss)
        for line in score_lines(net, result.outputs):
            logger.info("%s", line)
