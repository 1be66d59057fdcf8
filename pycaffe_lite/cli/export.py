"""pycaffe-lite export"""

import logging

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.model_flags import DeployFlags

log = logging.getLogger(__name__)


class Command(DeployFlags):
    """Write a trained net as an ONNX model, after checking it against ONNX Runtime. Needs the onnx extra.

    Example:
      pycaffe-lite export --model=deploy.prototxt --weights=trained.caffemodel --output=model.onnx
    """

    model: str = flag("The net's prototxt. Data layers become inputs, and losses are dropped.")
    weights: str | None = flag("Its trained weights.", None)
    output: str = flag("The .onnx file to write.")
    blobs: list[str] = flag("The blobs to give as outputs. Default: the net's own outputs.", [])
    dynamic_batch: bool = flag("Let the model take any batch size, if the net can.", True)
    tolerance: float | None = flag(
        "The error allowed, as a share of an output's largest value. Default: 1e-4, or 0.25 in integers.",
        None,
        minimum=0,
    )

    def run(self) -> None:
        from pycaffe_lite.export import export_onnx
        from pycaffe_lite.formats.atomic import check_output

        check_output(self.output, [self.model, self.weights])
        done = export_onnx(
            self.load(self.model),
            self.weights,
            self.output,
            shapes=self.shapes(),
            blobs=self.blobs,
            dynamic_batch=self.dynamic_batch,
            tolerance=self.tolerance,
            source=self.model,
        )
        graph = done.model.graph
        for side, values in ("Input", graph.input), ("Output", graph.output):
            for value in values:
                axes = (axis.dim_param or str(axis.dim_value) for axis in value.type.tensor_type.shape.dim)
                log.info("%s '%s': %s", side, value.name, " x ".join(axes) or "scalar")
        log.info("Wrote %s (%d nodes). ONNX Runtime agrees within %.1e.", self.output, len(graph.node), done.error)
