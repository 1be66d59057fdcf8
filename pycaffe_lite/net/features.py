"""Storing a net's blobs in databases, as Caffe's extract_features does."""

from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.databases import Labelling, new_database, write_records
from pycaffe_lite.formats.records import array_to_datum
from pycaffe_lite.net.net import Net

_HELD_BYTES = 64 * 2**20


def extract_features(net: Net, blobs: Mapping[str, str], batches: int, backend: str) -> dict[str, int]:
    """`blobs` maps each new database to the blob whose samples it gets. Return how many each got."""
    if net.inputs:
        raise CaffeError(f"Nothing fills the input '{net.inputs[0]}' of {net.source}. Give a net with a data layer.")
    counts = dict.fromkeys(blobs, 0)
    held: dict[str, list[tuple[bytes, bytes]]] = {path: [] for path in blobs}
    held_bytes = 0
    with ExitStack() as stack:
        folders = {path: stack.enter_context(new_database(path, Labelling(labelled=False))) for path in blobs}
        for batch in range(batches):
            results = net.forward(list(blobs.values()))
            for path, name in blobs.items():
                held_bytes += results[name].nbytes
                for sample in np.atleast_1d(results[name]):
                    datum = array_to_datum(sample.reshape(*(*sample.shape, 1, 1)[:2], -1))
                    held[path].append((b"%010d" % counts[path], datum.SerializeToString()))
                    counts[path] += 1
            if held_bytes > _HELD_BYTES or batch == batches - 1:
                held_bytes = 0
                for path, records in held.items():
                    write_records(folders[path], backend, records)
                    records.clear()
    return counts
