"""pycaffe-lite draw"""

import logging
from typing import Literal

from pycaffe_lite.cli.command import BaseCommand, argument, flag
from pycaffe_lite.cli.parsing import UsageError

log = logging.getLogger(__name__)


class Command(BaseCommand):
    """Draw a net. A .dot file needs nothing more; .svg, .png and .pdf need the draw extra, which brings Graphviz.

    Examples:
      pycaffe-lite draw --model=deploy.prototxt --output=net.svg
      pycaffe-lite draw train_val.prototxt net.png --rankdir=LR --phase=TRAIN
    """

    files: list[str] = argument("The net and the picture, as Caffe's draw_net.py takes them.", [])
    model: str | None = flag("The net's prototxt.", None)
    output: str = flag("The picture to write.", "net.svg")
    rankdir: Literal["TB", "LR", "BT", "RL"] = flag("The direction of flow: top to bottom, left to right...", "TB")
    phase: Literal["TRAIN", "TEST", "ALL"] = flag("The layers to draw.", "ALL")

    def run(self) -> None:
        from pycaffe_lite.compat.draw import draw_net_to_file
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.net.net import load_net
        from pycaffe_lite.proto import caffe_pb2

        files = [*filter(None, [self.model]), *self.files]
        if len(files) not in (1, 2):
            raise UsageError("Give one net and one picture.")
        model, output = (*files, self.output)[:2]
        check_output(output, [model])
        phase = None if self.phase == "ALL" else caffe_pb2.Phase.Value(self.phase)
        draw_net_to_file(load_net(model), output, self.rankdir, phase)
        log.info("Wrote %s.", output)
