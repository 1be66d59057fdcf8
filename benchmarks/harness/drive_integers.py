"""pycaffe-lite on the 8-bit form of a net, calibrated on the batch that is timed."""

from dataclasses import replace

import pycaffe_lite
from harness import values
from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise import quantise


def load(job: dict) -> tuple:
    pycaffe_lite.set_threads(job["threads"])
    model, batch = Model.load(job["net"]), values.inputs(job)
    weights = {
        layer: [values.weights(job, layer, index, blob.shape) for index, blob in enumerate(blobs)]
        for layer, blobs in model.build().params.items()
    }
    net = quantise(replace(model, weights=weights), data=batch).build()
    return lambda: net.forward(**batch), lambda: [net.blobs[name].data for name in job["outputs"]]
