"""The half of record.py that runs under another Python (3.6 or later), beside Caffe or OpenCV 4.

A result is one vector: for each array, its number of axes, its shape and its values.
"""

import sys
from pathlib import Path

import numpy as np


def caffe_results(model, weights, given):
    """The tops, the blobs after the pass, and the gradients of the bottoms and the blobs."""
    import caffe

    net = caffe.Net(model, weights, int(given["phase"]))
    bottoms, tops = ([net.blobs[name] for name in names["it"]] for names in (net.bottom_names, net.top_names))
    for name in net.bottom_names["it"]:
        net.blobs[name].data[...] = given[name]
    net.forward()
    blobs = list(net.params.get("it", []))
    results = [blob.data.copy() for blob in tops + blobs]
    if not given["backward"]:
        return results
    for name in net.top_names["it"]:
        net.blobs[name].diff[...] = given[name]
    net.backward()
    return results + [blob.diff for blob in bottoms + blobs]


def opencv_results(model, weights, given):
    import cv2

    net = cv2.dnn.readNetFromCaffe(model, weights)
    for name in given:
        if name.startswith("in"):
            net.setInput(given[name], name)
    top = net.forward()
    if "DetectionOutput" in Path(model).read_text():
        # OpenCV pads the table with zeros, and does not keep SSD's order: by image, class and confidence.
        rows = top[0, 0][top[0, 0].any(axis=1)]
        top = rows[np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0]))][None, None]
    return [top]


if __name__ == "__main__":
    results = {"caffe": caffe_results, "opencv": opencv_results}[sys.argv[1]]
    for case in sorted(Path(sys.argv[2]).iterdir()):
        arrays = results(str(case / "net.prototxt"), str(case / "weights.caffemodel"), np.load(str(case / "given.npz")))
        parts = [part for array in arrays for part in ([array.ndim], array.shape, array.ravel())]
        np.save(str(case / "result.npy"), np.concatenate(parts).astype(np.float32))
