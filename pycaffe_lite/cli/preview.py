"""pycaffe-lite preview"""

import logging
from pathlib import Path
from typing import Literal

from pycaffe_lite.cli.command import BaseCommand, flag
from pycaffe_lite.errors import CaffeError, did_you_mean

log = logging.getLogger(__name__)


class Command(BaseCommand):
    """Draw a contact sheet of what a net will see: each original, then its augmented forms, before the mean and scale.

    Example:
      pycaffe-lite preview --model=train_valid.prototxt --outfile=preview.png
    """

    model: str = flag("The net's prototxt.")
    outfile: str = flag("The picture to write.", "preview.png")
    phase: Literal["TRAIN", "TEST"] = flag("The phase whose data layer to draw.", "TRAIN")
    stage: list[str] = flag("The net's stages, separated by commas.", [])
    layer: str | None = flag("The layer's name. Default: the first that reads images.", None)
    count: int = flag("How many records to show.", 16, minimum=1)
    variations: int = flag("How many random forms of each.", 6, minimum=1)
    random_seed: int = flag("Decides the augmentation.", 0)

    def run(self) -> None:
        from pycaffe_lite.data.contact_sheet import contact_sheet
        from pycaffe_lite.data.feed import IMAGE_FEED_TYPES, ImageFeed, open_feed
        from pycaffe_lite.formats.images import write_image
        from pycaffe_lite.formats.paths import resolve_paths
        from pycaffe_lite.formats.prototxt import read_net
        from pycaffe_lite.net.wiring import select_layers
        from pycaffe_lite.proto import caffe_pb2

        net, phase = read_net(self.model), caffe_pb2.Phase.Value(self.phase)
        resolve_paths(net, Path(self.model).parent)
        net.state.MergeFrom(caffe_pb2.NetState(phase=phase, stage=self.stage))
        layers = [layer for layer in select_layers(net) if layer.type in IMAGE_FEED_TYPES]
        chosen = next((layer for layer in layers if self.layer in (None, layer.name)), None)
        if chosen is None:
            named = f" named '{self.layer}'" if self.layer else ""
            hint = did_you_mean(self.layer or "", (layer.name for layer in layers)) or " Check --model and --phase."
            raise CaffeError(f"{self.model} has no {self.phase} layer{named} that reads images.{hint}")
        with open_feed(chosen, phase, self.random_seed) as feed:
            assert isinstance(feed, ImageFeed)
            write_image(self.outfile, contact_sheet(feed, self.count, self.variations))
        log.info("Wrote %s, from layer '%s' (%d records).", self.outfile, chosen.name, feed.records)
