"""Load the model that the page chose, with its data, and refuse any that would reach outside the working folder."""

from dataclasses import replace
from pathlib import Path

from pycaffe_lite.compress.model import Model
from pycaffe_lite.data.feed import IMAGE_FEED_TYPES, open_list
from pycaffe_lite.data.hdf5_feed import listed_files
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.extras import require
from pycaffe_lite.formats.databases import is_database
from pycaffe_lite.formats.paths import INPUT_FIELDS, walk
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.proto import caffe_pb2
from pycaffe_lite.web.folder import Folder
from pycaffe_lite.web.order import Order

_REFUSED = {"Python": "would run code", "HDF5Output": "would write a file"}
_BATCH_SIZE = 64


def load(folder: Folder, order: Order) -> Model:
    """The working directory must be the folder."""
    for name in order.net, order.weights, order.train_data, order.test_data:
        folder.path(name)
    model = Model.load(order.net, order.weights or None)
    net = model.edited()
    for spec in net.layer:
        if spec.type in _REFUSED:
            raise CaffeError(
                f"Layer '{spec.name}' is a {spec.type} layer, which {_REFUSED[spec.type]}, so this page refuses the "
                "net. If you trust it, use the command line."
            )
        if spec.transform_param.debug_display:
            spec.transform_param.ClearField("debug_display")
    if order.train_data or order.test_data:
        _attach_data(net, order)
    _check_reach(folder, net)
    return replace(model, net=net)


def _attach_data(net: caffe_pb2.NetParameter, order: Order) -> None:
    if not any(spec.type in IMAGE_FEED_TYPES for spec in net.layer):
        _feed_the_input(net, order)
    for phase, source in (caffe_pb2.TRAIN, order.train_data), (caffe_pb2.TEST, order.test_data):
        if not source:
            continue
        feeds = [spec for spec in select_layers(net, phase) if spec.type in IMAGE_FEED_TYPES]
        if len(feeds) != 1 or not (feeds[0].include or feeds[0].exclude):
            raise CaffeError(
                f"{order.net} needs exactly one image layer of its own in the {caffe_pb2.Phase.Name(phase)} phase to "
                "take other data. Use the data that it names."
            )
        spec = next(spec for spec in net.layer if spec == feeds[0])
        if is_database(source) == (spec.type == "ImageData"):
            wanted = "a list of images" if spec.type == "ImageData" else "a database"
            raise CaffeError(f"Layer '{spec.name}' reads {wanted}, and {source} is not one. Choose other data.")
        (spec.image_data_param if spec.type == "ImageData" else spec.data_param).source = source
        if not Path(spec.image_data_param.root_folder).exists():
            spec.image_data_param.ClearField("root_folder")


def _feed_the_input(net: caffe_pb2.NetParameter, order: Order) -> None:
    """Give a deploy net data layers in place of its input, and a loss in place of its last Softmax."""
    first, *body = net.layer or [caffe_pb2.LayerParameter()]
    shapes = [tuple(shape.dim) for shape in first.input_param.shape]
    if not body or not body[-1].top or len(first.top) != 1 or [len(shape) for shape in shapes] != [4]:
        raise CaffeError(f"{order.net} does not start with one input of images, so it cannot be given data here.")
    if not order.test_data:
        raise CaffeError(f"{order.net} names no data of its own. Choose the test data too.")
    _, channels, height, width = shapes[0]
    label, feeds = f"{first.top[0]}_label", []
    for phase, source in (caffe_pb2.TRAIN, order.train_data), (caffe_pb2.TEST, order.test_data):
        spec = caffe_pb2.LayerParameter(name=first.name, top=[first.top[0], label], include=[{"phase": phase}])
        reading = {"batch_size": _BATCH_SIZE, "shuffle": phase == caffe_pb2.TRAIN}
        if is_database(source):
            spec.MergeFrom(caffe_pb2.LayerParameter(type="Data", data_param=reading))
            spec.transform_param.crop_size = height if height == width else 0
        else:
            form = {"new_height": height, "new_width": width, "is_color": channels == 3}
            spec.MergeFrom(caffe_pb2.LayerParameter(type="ImageData", image_data_param=reading | form))
        spec.transform_param.MergeFrom(
            caffe_pb2.TransformationParameter(scale=order.scale, mean_file=order.mean or None)
        )
        feeds += [spec] if source else []
    scores = body.pop().bottom[0] if body[-1].type == "Softmax" else body[-1].top[0]
    loss = caffe_pb2.LayerParameter(name="loss", type="SoftmaxWithLoss", bottom=[scores, label], top=["loss"])
    net.CopyFrom(caffe_pb2.NetParameter(name=net.name, layer=[*feeds, *body, loss]))


def _check_reach(folder: Folder, net: caffe_pb2.NetParameter) -> None:
    for part in walk(net):
        for field, value in part.ListFields():
            if field.name in INPUT_FIELDS and is_database(path := folder.path(value)):
                for file in path.iterdir():
                    folder.path(file)
    for spec in net.layer:
        listed = spec.image_data_param
        if spec.type == "ImageData" and Path(listed.source).is_file():
            images = open_list(listed.source, listed.root_folder)
            for index in range(len(images.names)):
                folder.path(images.path(index))
        if spec.type == "HDF5Data" and Path(spec.hdf5_data_param.source).is_file():
            for file in listed_files(spec.hdf5_data_param.source):
                _check_hdf5(folder.path(file))


def _check_hdf5(path: Path) -> None:
    """HDF5 has three ways of its own to take values from another file."""
    h5py = require("h5py", "hdf5")

    def leads_out(name: str, link: object) -> str | None:
        item = file[name] if isinstance(link, h5py.HardLink) else None
        is_elsewhere = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_elsewhere or isinstance(link, h5py.ExternalLink) else None

    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            if name := file.visititems_links(leads_out):
                raise CaffeError(f"'{name}' in {path.name} is kept in another file, which this page does not follow.")
