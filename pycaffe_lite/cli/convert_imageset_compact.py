"""pycaffe-lite convert_imageset_compact"""

import logging

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.packing import PackingCommand

log = logging.getLogger(__name__)

_UNUSED = "No effect, as in the fork: the layer decides."


class Command(PackingCommand):
    """Pack image files as they are, of any size, for COMPACT_DATA layers.

    Examples:
      pycaffe-lite convert_imageset_compact --shuffle images/ train.txt train_db
      pycaffe-lite convert_imageset_compact images/ train_db --valid_db=valid_db --classes=sampleSubmission.csv
    """

    gray: bool = flag(_UNUSED, False)
    resize_height: int = flag(_UNUSED, 0)
    resize_width: int = flag(_UNUSED, 0)

    def run(self) -> None:
        from pycaffe_lite.data.packing import CompactFormat

        if self.resize_height or self.resize_width:
            log.warning("A compact database keeps each file as it is. The layer's crop_size sets the size.")
        self.pack(CompactFormat())
