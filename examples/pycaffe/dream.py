"""Gradients of the input: a saliency map, then DeepDream's ascent on one layer at two sizes."""

from pathlib import Path

import caffe
import numpy as np

Path("dream.prototxt").write_text("force_backward: true\n" + Path("deploy.prototxt").read_text())
net = caffe.Net("dream.prototxt", "lenet.caffemodel", caffe.TEST)
picture, layer = net.blobs["data"], net.blobs["pool1"]
# A little noise, since equal pixels tie in max pooling and rounding would pick the winner.
image = caffe.io.load_image("sample.pgm", color=False) + np.random.RandomState(0).rand(84, 84, 1) * 0.1

picture.data[0, 0] = caffe.io.resize_image(image, (28, 28))[:, :, 0]
prob = net.forward()["prob"]
saliency = net.backward(prob=(prob == prob.max()).astype(np.float32))["data"]
print("saliency", np.abs(saliency).sum())

for side in (28, 40):
    picture.reshape(1, 1, side, side)
    picture.data[0, 0] = caffe.io.resize_image(image, (side, side))[:, :, 0]
    for step in range(5):
        net.forward(end="pool1")
        layer.diff[:] = layer.data
        net.backward(start="pool1")
        picture.data[:] += 0.02 * picture.diff / np.abs(picture.diff).mean()
        if step in (0, 4):
            print("side", side, "step", step, "energy", (layer.data**2).mean())
