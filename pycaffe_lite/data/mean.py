"""The mean image of a database."""

import os
from contextlib import closing

import numpy as np
from tqdm import tqdm

from pycaffe_lite.data.feed import Prefetcher, open_feed
from pycaffe_lite.data.sources import holds_datums
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import open_database
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.proto import caffe_pb2

_BATCH = 64


def mean_image(path: StrPath, size: int = 0, keep_aspect_ratio: bool = False, color: bool = False) -> np.ndarray:
    """Average a database's images, as channels x height x width. `size` fits each to a square, as a layer would."""
    with closing(open_database(path)) as database:
        compact, batch_size = not holds_datums(database), min(_BATCH, len(database.keys))
    if not size and (compact or keep_aspect_ratio):
        raise CaffeError(f"The mean of {path} needs a size to fit the images to. Give the net's crop_size as --size.")
    layer = caffe_pb2.LayerParameter(
        type="CompactData" if compact else "Data",
        top=["data"],
        data_param={"source": os.fspath(path), "batch_size": batch_size},
        transform_param={
            "crop_size": size,
            "resize": size > 0,
            "keep_aspect_ratio": keep_aspect_ratio,
            "force_color": color,
        },
    )
    with open_feed(layer, caffe_pb2.TEST, 0) as feed, closing(Prefetcher(feed)) as batches:
        total = np.zeros(feed.shapes[0][1:])
        for draw in tqdm(range(0, feed.records, batch_size), unit=" batches", disable=None, leave=False):
            total += batches.get(draw)[0][: feed.records - draw].sum(axis=0, dtype=np.float64)
        return (total / feed.records).astype(np.float32)
