"""Classify an image file, by hand with a Transformer and then with a Classifier."""

import sys

import caffe

net = caffe.Net("deploy.prototxt", "lenet.caffemodel", caffe.TEST)
image = caffe.io.load_image(sys.argv[1], color=False)

transformer = caffe.io.Transformer({"data": net.blobs["data"].data.shape})
transformer.set_transpose("data", (2, 0, 1))
net.blobs["data"].data[...] = transformer.preprocess("data", image)
prob = net.forward()["prob"][0]
print("class", prob.argmax(), "probability", prob.max())

for name in ("conv1", "pool1", "fc1"):
    print(name, net.blobs[name].data.shape, "mean", net.blobs[name].data.mean())

classifier = caffe.Classifier("deploy.prototxt", "lenet.caffemodel", image_dims=(30, 30))
prob = classifier.predict([image], oversample=False)[0]
print("centre crop: class", prob.argmax(), "probability", prob.max())
