"""Time pycaffe's main calls in a scene's folder, and print JSON. Caffe's own Python 3.6 runs this too."""

import json
import time

import caffe
import numpy as np

MODEL = "deploy.prototxt", "trained_iter_5.caffemodel"
seconds = {}


def timed(name, work, repeats=1):
    """With repeats, the best of them."""
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds[name] = min(time.perf_counter() - start, seconds.get(name, np.inf))
    return result


def load():
    net = caffe.Net(*MODEL, caffe.TEST)
    net.forward()
    return net


def edit_and_forward():
    net.params["conv1"][0].data[0] *= 0.5
    net.forward()


def reshape_and_forward():
    net.blobs["data"].reshape(*net.blobs["data"].data[1:].shape)
    net.forward()


def prepare_images():
    transformer = caffe.io.Transformer({"data": batch.shape})
    transformer.set_transpose("data", (2, 0, 1))
    for number in range(len(batch)):
        transformer.preprocess("data", caffe.io.load_image(f"images/{number}.jpg", color=batch.shape[1] == 3))


timed("Net and its first forward, imports included", load)
net = timed("Net and its first forward", load)
batch = np.ones_like(net.blobs["data"].data)
timed("forward", lambda: net.forward(data=batch), 3)
timed("forward_all on 2.5 batches", lambda: net.forward_all(data=np.concatenate([batch, batch, batch[::2]])))
timed("forward, and read an inner blob", lambda: net.forward(blobs=["conv1"]), 2)
timed("Edit a weight, and forward", edit_and_forward, 2)
timed("reshape to a new batch size, and forward", reshape_and_forward, 2)
timed("save", lambda: net.save("saved.caffemodel"))
timed("io.load_image and Transformer.preprocess for a batch", prepare_images, 2)
solver = caffe.get_solver("solver.prototxt")
timed("Solver.step", lambda: solver.step(1), 2)
print(json.dumps(seconds))
