"""What the commands that turn one model into another have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.model_flags import StateFlags
from pycaffe_lite.cli.running import NetCommand

if TYPE_CHECKING:
    from pycaffe_lite.compress.model import Model


class CompressingCommand(StateFlags):
    model: str = flag("The net's prototxt file.")
    weights: str | None = flag("Its trained .caffemodel.")
    output: str = flag("The start of the names of the new .prototxt and .caffemodel.")

    def open_model(self) -> Model:
        """The new net keeps the stages and the level."""
        from pycaffe_lite.compress.model import Model

        model = Model.load(self.model, self.weights)
        model.check_output(self.output)
        self.add_to((net := model.edited()).state)
        return replace(model, net=net)


class TuningCommand(CompressingCommand, NetCommand):
    solver: str | None = flag("Then train with this solver. --model and --output replace its net and prefix.", None)
    gpu: str | None = flag("Train on the GPU with this number. Default: as the solver says.", None)

    def tuned(self, model: Model, prefix: str) -> Model:
        from pycaffe_lite.cli.progress import showing_progress
        from pycaffe_lite.compress.tuning import fine_tune

        assert self.solver
        return fine_tune(model, self.solver, prefix, showing_progress, self.device() if self.gpu else None)
