"""pycaffe-lite compute_image_mean"""

import logging
from typing import Literal

from pycaffe_lite.cli.command import BaseCommand, argument, flag

log = logging.getLogger(__name__)

_UNUSED = "Not needed: the kind of database is found by looking."


class Command(BaseCommand):
    """Write the mean image of a database, and print the mean of each channel.

    Examples:
      pycaffe-lite compute_image_mean train_db mean.binaryproto
      pycaffe-lite compute_image_mean --size=48 compact_db mean.binaryproto
    """

    db: str = argument("A database of either form.")
    output: str | None = argument("The .binaryproto file to write.", None)
    db_backend: Literal["leveldb", "lmdb"] | None = argument(_UNUSED, None)
    size: int | None = flag("Fit each image to a square of this side. A compact database needs it.", None, minimum=1)
    keep_aspect_ratio: bool = flag("Pad to that square with white, in place of stretching.", False)
    force_color: bool = flag("Read a compact database in colour.", False)
    backend: Literal["leveldb", "lmdb"] | None = flag(_UNUSED, None)

    def run(self) -> None:
        from pycaffe_lite.data.mean import mean_image
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.formats.blobs import write_blob

        if self.output:
            check_output(self.output)
        mean = mean_image(self.db, self.size or 0, self.keep_aspect_ratio, self.force_color)
        for channel, plane in enumerate(mean):
            log.info("mean_value channel [%d]: %g", channel, plane.mean())
        if self.output:
            write_blob(self.output, mean)
            log.info("Wrote a mean of %d x %d x %d to %s", *mean.shape, self.output)
