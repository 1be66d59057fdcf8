"""Turn LeNet's inner products into convolutions, which then slide over an image of any size."""

from pathlib import Path

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format

definition = text_format.Merge(Path("deploy.prototxt").read_text(), caffe_pb2.NetParameter())
kernels = {"fc1": 6, "score": 1}
for layer in definition.layer:
    if layer.type == "InnerProduct":
        layer.convolution_param.num_output = layer.inner_product_param.num_output
        layer.convolution_param.kernel_size.append(kernels[layer.name])
        layer.ClearField("inner_product_param")
        layer.type, layer.name = "Convolution", layer.name + "_conv"
Path("sliding.prototxt").write_text(text_format.MessageToString(definition))

net = caffe.Net("deploy.prototxt", "lenet.caffemodel", caffe.TEST)
sliding = caffe.Net("sliding.prototxt", "lenet.caffemodel", caffe.TEST)
for name in kernels:
    for old, new in zip(net.params[name], sliding.params[name + "_conv"]):
        new.data.flat = old.data.flat
sliding.save("sliding.caffemodel")

image = caffe.io.resize_image(caffe.io.load_image("sample.pgm", color=False), (28, 28)).transpose(2, 0, 1)
print("original", net.forward(data=image[None])["prob"].max())

sliding.blobs["data"].reshape(1, 1, 28, 56)
heat = sliding.forward(data=np.tile(image, 2)[None])["prob"]
print("sliding", heat[0, :, 0, 0].max(), "in a map of", heat.shape)
