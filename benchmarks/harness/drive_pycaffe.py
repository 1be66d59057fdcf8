"""pycaffe-lite and real Caffe, both through pycaffe's public API."""

import importlib

from harness import values


def load(job: dict) -> tuple:
    caffe = importlib.import_module(job["module"])
    if job["module"] == "pycaffe_lite":
        caffe.set_threads(job["threads"])
    if job["gpu"]:
        caffe.set_mode_gpu()
    solver = caffe.get_solver(job["solver"]) if job["training"] else None
    net = solver.net if job["training"] else caffe.Net(job["net"], caffe.TEST)
    return drive(job, net, solver)


def drive(job: dict, net, solver) -> tuple:
    for layer, blobs in net.params.items():
        for index, blob in enumerate(blobs):
            blob.data[...] = values.weights(job, layer, index, blob.data.shape)
    batch = values.inputs(job)

    def step() -> None:
        for name, array in batch.items():
            net.blobs[name].data[...] = array
        solver.step(1)

    def forward() -> None:
        net.forward(**batch)

    return step if job["training"] else forward, lambda: [net.blobs[name].data for name in job["outputs"]]
