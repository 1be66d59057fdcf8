"""pycaffe-lite summary"""

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.model_flags import DeployFlags

_HEADINGS = ("Layer", "Type", "Tops", "Parameters", "Multiply-adds")


class Command(DeployFlags):
    """Print each layer's shapes, parameters and operations. A net with data layers is shown as it would be deployed.

    Operations are the multiply-adds of convolutions and inner products, for the whole batch.

    Example:
      pycaffe-lite summary --model=deploy.prototxt --input_shape=1x3x224x224
    """

    model: str = flag("The net's prototxt.")

    def run(self) -> None:
        from pycaffe_lite.formats.columns import in_columns
        from pycaffe_lite.net.deploy import with_inputs
        from pycaffe_lite.net.net import Net
        from pycaffe_lite.net.summary import summarise
        from pycaffe_lite.proto import caffe_pb2

        net = Net(with_inputs(self.load(self.model), self.shapes(), self.model), caffe_pb2.TEST, source=self.model)
        layers = summarise(net)
        parameters, work = sum(row.parameters for row in layers), sum(row.multiply_adds for row in layers)
        rows = [_HEADINGS]
        for row in layers:
            tops = ", ".join("x".join(map(str, shape)) or "scalar" for shape in row.tops.values())
            rows.append((row.name, row.type, tops, _count(row.parameters), _count(row.multiply_adds)))
        rows.append(("Total", "", "", f"{parameters:,}", f"{work:,}"))
        print(in_columns(rows, "<<<>>"))
        print(f"\nWeights: {4 * parameters / 1e6:,.2f} MB as float32. Outputs: {', '.join(net.outputs)}.")


def _count(number: int) -> str:
    return f"{number:,}" if number else ""
