"""A loss written as a Python layer, against the built-in one."""

from pathlib import Path

import caffe
import numpy as np
from caffe import layers as L


class SquaredError(caffe.Layer):
    def setup(self, bottom, top):
        if len(bottom) != 2:
            raise ValueError("SquaredError compares two bottoms.")

    def reshape(self, bottom, top):
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.error = bottom[0].data - bottom[1].data
        top[0].data[...] = (self.error**2).sum() / bottom[0].num / 2

    def backward(self, top, propagate_down, bottom):
        if propagate_down[0]:
            bottom[0].diff[...] = self.error / bottom[0].num


def compare(name, loss, **options):
    n = caffe.NetSpec()
    n.x, n.y = L.Input(shape=[{"dim": [8, 5]}, {"dim": [8, 2]}], ntop=2)
    n.fit = L.InnerProduct(n.x, num_output=2, weight_filler={"type": "constant", "value": 0.1})
    n.loss = loss(n.fit, n.y, **options)
    Path("regression.prototxt").write_text(str(n.to_proto()))

    net, random = caffe.Net("regression.prototxt", caffe.TRAIN), np.random.RandomState(0)
    value = net.forward(x=random.randn(8, 5), y=random.randn(8, 2))["loss"].item()
    net.backward()
    print(name, "loss", value, "gradient", np.linalg.norm(net.params["fit"][0].diff))


if __name__ == "__main__":
    compare("built-in", L.EuclideanLoss)
    compare("Python", L.Python, module="python_layer", layer="SquaredError", loss_weight=1)
