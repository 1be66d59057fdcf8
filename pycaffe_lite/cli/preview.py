"""pycaffe-lite preview"""

import logging

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.model_flags import StateFlags
from pycaffe_lite.cli.running import Phase
from pycaffe_lite.errors import CaffeError, did_you_mean

log = logging.getLogger(__name__)


class Command(StateFlags):
    """Draw a contact sheet of what a net will see: each original, then its augmented forms, before the mean and scale.

    Example:
      pycaffe-lite preview --model=train_valid.prototxt --output=preview.png
    """

    model: str = flag("The net's prototxt.")
    output: str = flag("The picture to write.", "preview.png")
    phase: Phase = flag("The phase whose data layer to draw.", "TRAIN")
    layer: str | None = flag("The layer's name. Default: the first that reads images.", None)
    count: int = flag("How many records to show.", 16, minimum=1)
    variations: int = flag("How many random forms of each.", 6, minimum=1)
    random_seed: int = flag("Decides the augmentation.", 0)

    def run(self) -> None:
        from pycaffe_lite.data.contact_sheet import contact_sheet
        from pycaffe_lite.data.feed import IMAGE_FEED_TYPES, ImageFeed, open_feed
        from pycaffe_lite.formats.images import write_image
        from pycaffe_lite.net.wiring import select_layers
        from pycaffe_lite.proto import caffe_pb2

        net, phase = self.load(self.model), caffe_pb2.Phase.Value(self.phase)
        layers = [layer for layer in select_layers(net, phase) if layer.type in IMAGE_FEED_TYPES]
        chosen = next((layer for layer in layers if self.layer in (None, layer.name)), None)
        if chosen is None:
            named = f" named '{self.layer}'" if self.layer else ""
            hint = did_you_mean(self.layer or "", (layer.name for layer in layers)) or " Check --model and --phase."
            raise CaffeError(f"{self.model} has no {self.phase} layer{named} that reads images.{hint}")
        with open_feed(chosen, phase, self.random_seed) as feed:
            assert isinstance(feed, ImageFeed)
            write_image(self.output, contact_sheet(feed, self.count, self.variations))
        log.info("Wrote %s, from layer '%s' (%d records).", self.output, chosen.name, feed.records)
