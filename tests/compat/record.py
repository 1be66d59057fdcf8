"""Calls that any pycaffe can answer. Run by BVLC Caffe 1.0 with scikit-image 0.15, this wrote recorded.npz."""

import os
import tempfile
from pathlib import Path

import numpy as np


def images(caffe, random):
    # Odd sides, so that no sample falls halfway between two pixels, where rounding noise would pick the nearest.
    for channels, order in [(1, 1), (3, 1), (3, 0), (3, 3), (2, 1), (4, 0)]:
        for size in (5, 6), (19, 9), (1, 23):
            image = random.uniform(-3, 250, (13, 11, channels)).astype(np.float32)
            yield f"resize {channels} {order} {size}", caffe.io.resize_image(image, size, order)
    yield "resize constant", caffe.io.resize_image(np.full((4, 4, 3), 7.0), (3, 5))
    yield "resize bytes", caffe.io.resize(random.randint(0, 256, (9, 7)).astype(np.uint8), (10, 12))
    yield "resize floats", caffe.io.resize(random.rand(9, 7, 4), (4, 12))
    yield "oversample", caffe.io.oversample(random.rand(2, 7, 8, 1), (4, 3))
    Path("colour.ppm").write_bytes(b"P6 13 12 255\n" + random.bytes(13 * 12 * 3))
    Path("grey.pgm").write_bytes(b"P5 3 2 255\n" + random.bytes(6))
    for name in "colour.ppm", "grey.pgm":
        for color in True, False:
            yield f"load {name} {color}", caffe.io.load_image(name, color)

    transformer = caffe.io.Transformer({"data": (2, 3, 5, 4)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (1, 2, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_input_scale("data", 0.1)
    for mean in random.rand(3), random.rand(3, 5, 4):
        transformer.set_mean("data", mean * 100)
        sample = transformer.preprocess("data", random.rand(9, 9, 3))
        yield f"preprocess {mean.shape}", sample
        yield f"deprocess {mean.shape}", transformer.deprocess("data", sample[None])


def messages(caffe, random):
    for array in random.randint(0, 256, (2, 3, 4)).astype(np.uint8), random.rand(2, 3, 4).astype(np.float32):
        datum = caffe.io.array_to_datum(array, 3)
        yield f"datum {array.dtype}", np.frombuffer(datum.SerializeToString(), np.uint8)
        yield f"datum array {array.dtype}", caffe.io.datum_to_array(datum).astype(array.dtype)
    arrays = [random.rand(2, 3).astype(np.float32), np.ones(4, np.float32)]
    yield "blob", np.frombuffer(caffe.io.array_to_blobproto(arrays[0], -arrays[0]).SerializeToString(), np.uint8)
    yield "blobs", caffe.io.blobprotovector_str_to_arraylist(caffe.io.arraylist_to_blobprotovector_str(arrays))[0]


def specs(caffe, random):
    from caffe import coord_map

    L, P, n = caffe.layers, caffe.params, caffe.NetSpec()
    n.data, label = L.DummyData(shape=[{"dim": [1, 3, 9, 9]}, {"dim": 1}], include={"phase": caffe.TEST}, ntop=2)
    n["conv/1"] = L.Convolution(n.data, num_output=2, kernel_size=3, pad=20, param=[{"lr_mult": 1}, {"name": "b"}])
    pool = L.Pooling(L.ReLU(n["conv/1"], in_place=True), pool=P.Pooling.AVE, kernel_size=2, stride=2, name="own")
    left, right = L.Slice(pool, ntop=2, slice_point=[1])
    n.sum = L.Eltwise(L.ReLU(right), L.ReLU(left), operation=P.Eltwise.SUM, coeff=[1, -0.5], propagate_down=[0, 1])
    n.up = L.Deconvolution(L.Dropout(pool), convolution_param={"num_output": 2, "kernel_size": 4, "stride": 2})
    n.cut = coord_map.crop(n.up, n.data)
    n.again = coord_map.crop(L.Convolution(n.cut, kernel_size=[3, 5], dilation=2, pad=7), n.cut)
    n.quiet = L.Silence(label, ntop=0)
    n.own = L.Python(n.sum, module="m", layer="K", param_str="{'a': 1}", loss_weight=2, bottom="extra")
    for name, net in ("spec", n.to_proto()), ("automatic", caffe.to_proto(n.sum, n.up)), ("top", pool.to_proto()):
        yield name, np.frombuffer(net.SerializeToString(), np.uint8)


def nets(caffe, random):
    n = caffe.NetSpec()
    n.data = caffe.layers.Input(shape={"dim": [2, 3, 6, 6]})
    n.score = caffe.layers.InnerProduct(n.data, num_output=3)
    Path("net.prototxt").write_text(str(n.to_proto()))
    net = caffe.Net("net.prototxt", caffe.TEST)
    numbers = [net._inputs, net._outputs, net._bottom_ids(1), net._top_ids(1), net._blobs[1].shape[1:]]
    yield "numbers", np.array([list(part) for part in numbers])
    net.params["score"][0].data[...] = random.randn(3, 108)
    net.save("net.caffemodel")
    options = {"mean": np.array([1.0, 2, 3]), "raw_scale": 5, "input_scale": 0.5, "channel_swap": (2, 1, 0)}
    pictures = list(random.rand(3, 12, 10, 3))
    classifier = caffe.Classifier("net.prototxt", "net.caffemodel", image_dims=(9, 8), **options)
    yield "centre", classifier.predict(pictures, oversample=False)
    # Caffe's own oversampling fails on Python 3 at its last step, so that is done here.
    crops = caffe.io.oversample([caffe.io.resize_image(picture, (9, 8)) for picture in pictures], (6, 6))
    scores = classifier.forward_all(data=np.array([classifier.transformer.preprocess("data", x) for x in crops]))
    yield "ten crops", scores["score"].reshape(3, 10, 3).mean(1)
    if caffe.__name__ != "caffe":
        yield "ten crops", classifier.predict(pictures)
    detector = caffe.Detector("net.prototxt", "net.caffemodel", **options)
    found = detector.detect_windows([("colour.ppm", np.array([[0, 0, 6, 6], [2, 3, 11, 8], [1, 1, 4, 13]]))])
    yield "windows", np.array([entry["prediction"] for entry in found])


def answers(caffe):
    """Writes into the working directory."""
    return [pair for group in (images, messages, specs, nets) for pair in group(caffe, np.random.RandomState(0))]


if __name__ == "__main__":
    import caffe

    target = Path(__file__).resolve().with_name("recorded.npz")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        np.savez_compressed(str(target), **dict(answers(caffe)))
