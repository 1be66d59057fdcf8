"""Write a small LeNet and its solver with NetSpec, and train it. The argument is the folder of train_db and test_db."""

import sys
from pathlib import Path

import caffe
import numpy as np
from caffe import layers as L
from caffe import params as P
from caffe.proto import caffe_pb2


def lenet(n):
    n.conv1 = L.Convolution(n.data, num_output=8, kernel_size=5, weight_filler={"type": "xavier"})
    n.pool1 = L.Pooling(n.conv1, pool=P.Pooling.MAX, kernel_size=4, stride=4)
    n.fc1 = L.InnerProduct(n.pool1, num_output=32, weight_filler={"type": "xavier"})
    n.relu1 = L.ReLU(n.fc1, in_place=True)
    n.score = L.InnerProduct(n.relu1, num_output=10, weight_filler={"type": "xavier"})


for part in ("train", "test"):
    n = caffe.NetSpec()
    source = str(Path(sys.argv[1], part + "_db"))
    n.data, n.label = L.Data(source=source, batch_size=50, transform_param={"scale": 1 / 255}, ntop=2)
    lenet(n)
    n.loss = L.SoftmaxWithLoss(n.score, n.label)
    Path(part + ".prototxt").write_text(str(n.to_proto()))

n = caffe.NetSpec()
n.data = L.Input(shape={"dim": [1, 1, 28, 28]})
lenet(n)
n.prob = L.Softmax(n.score)
Path("deploy.prototxt").write_text(str(n.to_proto()))

settings = caffe_pb2.SolverParameter(train_net="train.prototxt", base_lr=0.02, momentum=0.9, lr_policy="fixed")
settings.test_net.append("test.prototxt")
settings.test_iter.append(1)
settings.test_interval = settings.max_iter = 1000
settings.test_initialization = False
settings.solver_mode = caffe_pb2.SolverParameter.CPU
Path("solver.prototxt").write_text(str(settings))

caffe.set_mode_cpu()
solver = caffe.get_solver("solver.prototxt")
# NumPy's numbers in place of the fillers', so that every Caffe starts from the same weights.
random = np.random.RandomState(0)
for weights, _ in solver.net.params.values():
    weights.data[...] = random.randn(*weights.shape) / np.sqrt(weights.data[0].size)

for _ in range(4):
    solver.step(20)
    print("iteration", solver.iter, "loss", float(solver.net.blobs["loss"].data))

tester, hits = solver.test_nets[0], []
tester.share_with(solver.net)
for _ in range(4):
    tester.forward()
    hits.extend(tester.blobs["score"].data.argmax(1) == tester.blobs["label"].data)
print("accuracy", np.mean(hits))

solver.net.save("lenet.caffemodel")
pixels = np.rint(tester.blobs["data"].data[0, 0] * 255).astype(np.uint8).repeat(3, 0).repeat(3, 1)
Path("sample.pgm").write_bytes(b"P5 84 84 255\n" + pixels.tobytes())
print("label of sample.pgm", int(tester.blobs["label"].data[0]))
