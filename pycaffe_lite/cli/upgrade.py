"""pycaffe-lite upgrade"""

import logging
from typing import Any

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.model_flags import DeployFlags
from pycaffe_lite.cli.parsing import UsageError
from pycaffe_lite.errors import CaffeError

log = logging.getLogger(__name__)


class Command(DeployFlags):
    """Rewrite a net, a solver or weights of any dialect in the modern one, which BVLC Caffe 1.0 reads.

    The fork's BN becomes BatchNorm and Scale, so upgrade a net that has it together with its weights.

    Examples:
      pycaffe-lite upgrade --model=old.prototxt --output=new.prototxt
      pycaffe-lite upgrade --model=train.prototxt --deploy --output=deploy.prototxt \\
          --weights=old.caffemodel --output_weights=new.caffemodel
    """

    model: str | None = flag("The net's prototxt.", None)
    solver: str | None = flag("The solver's prototxt.", None)
    weights: str | None = flag("The weights.", None)
    output: str = flag("Where to write the net, the solver, or the weights if they come alone.")
    output_weights: str | None = flag("Where to write the weights that come with --model.", None)
    deploy: bool = flag("Replace data layers by Input, and losses by what they score.", False)

    def run(self) -> None:
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.formats.upgrading import upgrade_weights_file

        if bool(self.solver) == bool(self.model or self.weights):
            raise UsageError("Give --model, --weights or both, or else --solver.")
        if bool(self.model and self.weights) != bool(self.output_weights):
            raise UsageError("--output_weights goes with --model and --weights, and they need it.")
        if (self.deploy and not self.model) or (not self.deploy and (self.input_shape or self.stage or self.level)):
            raise UsageError("--deploy needs --model, and --input_shape, --level and --stage need --deploy.")
        if self.output == self.output_weights:
            raise UsageError("Give --output and --output_weights different names.")
        for output in filter(None, [self.output, self.output_weights]):
            check_output(output, [self.model, self.solver, self.weights])
        if self.model:
            self._upgrade_model(self.model)
        elif self.solver:
            self._upgrade_solver(self.solver)
        elif self.weights:
            upgrade_weights_file(self.weights, self.output)
        log.info("Wrote %s.", " and ".join(filter(None, [self.output, self.output_weights])))

    def _upgrade_model(self, path: str) -> None:
        from pycaffe_lite.formats.prototxt import read_net
        from pycaffe_lite.formats.upgrading import for_caffe
        from pycaffe_lite.formats.weights import read_weights, write_weights
        from pycaffe_lite.net.deploy import make_deploy

        old = make_deploy(self.load(path), self.shapes(), source=path) if self.deploy else read_net(path)
        net, weights = for_caffe(old, read_weights(self.weights) if self.weights else None)
        if self.output_weights:
            if not weights:
                raise CaffeError(f"No layer of {path} has weights in {self.weights}. Check that they belong together.")
            layers = {layer.name: (layer, weights.get(layer.name, [])) for layer in net.layer}
            write_weights(self.output_weights, net.name, layers.values())
        elif any(layer.type == "BN" for layer in old.layer):
            log.warning("BN became BatchNorm and Scale, which the old weights do not fit. Give --weights to convert.")
        self._write(net)

    def _upgrade_solver(self, path: str) -> None:
        from pycaffe_lite.formats.prototxt import read_solver
        from pycaffe_lite.formats.upgrading import for_caffe

        solver = read_solver(path)
        for net in (solver.net_param, solver.train_net_param, *solver.test_net_param):
            if net.layer:
                net.CopyFrom(for_caffe(net)[0])
        self._write(solver)

    def _write(self, message: Any) -> None:
        from pycaffe_lite.formats.prototxt import write_prototxt
        from pycaffe_lite.formats.upgrading import additions

        write_prototxt(self.output, message)
        if unknown := additions(message):
            log.warning("Kept, though Caffe 1.0 does not know them: %s.", ", ".join(unknown))


class CaffeTool(BaseCommand):
    """The arguments of Caffe's own upgrade tools."""

    source: str = argument("The file to read.")
    target: str = argument("The file to write.")
