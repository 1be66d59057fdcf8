"""pycaffe-lite extract_features"""

import logging
from typing import Literal

from pycaffe_lite.cli.command import BaseCommand, argument
from pycaffe_lite.cli.parsing import UsageError

log = logging.getLogger(__name__)


class Command(BaseCommand):
    """Run a net on its TEST data, and store each sample of some blobs in a database of float Datums.

    Example:
      pycaffe-lite extract_features trained.caffemodel net.prototxt fc7,prob fc7_db,prob_db 10 lmdb
    """

    weights: str = argument("The trained weights.")
    model: str = argument("The net's prototxt, with a data layer.")
    blobs: str = argument("The blobs to store, separated by commas.")
    databases: str = argument("A new database for each blob, separated by commas.")
    batches: int = argument("How many batches to run.")
    backend: Literal["leveldb", "lmdb"] = argument("The kind of database: leveldb or lmdb.", "leveldb")
    mode: Literal["CPU", "GPU"] = argument("CPU or GPU.", "CPU")
    device_id: int = argument("The GPU's number.", 0)

    def run(self) -> None:
        from pycaffe_lite.devices.selection import choose_device
        from pycaffe_lite.net.features import extract_features
        from pycaffe_lite.net.net import Net
        from pycaffe_lite.proto import caffe_pb2

        blobs, databases = ([part.strip() for part in text.split(",")] for text in (self.blobs, self.databases))
        if not len(blobs) == len(databases) == len(set(databases)) or self.batches < 1:
            raise UsageError("Give each blob a database of its own, and run at least one batch.")
        net = Net(self.model, caffe_pb2.TEST, device=choose_device(self.device_id if self.mode == "GPU" else None))
        net.copy_from(self.weights, strict=True)
        counts = extract_features(net, dict(zip(databases, blobs, strict=True)), self.batches, self.backend)
        for blob, database in zip(blobs, databases, strict=True):
            log.info("Wrote %d samples of '%s' to %s.", counts[database], blob, database)
