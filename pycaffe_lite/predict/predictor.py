"""Predicts with a training prototxt, or any other, and its own preprocessing."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import TypeAlias

from pycaffe_lite.data.feed import FEED_TYPES, ImageFeed
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.dialects import upgrade_net
from pycaffe_lite.formats.paths import StrPath
from pycaffe_lite.graph.device import Device
from pycaffe_lite.net.net import Net, Weights, load_net
from pycaffe_lite.net.specs import forward_only, input_layer
from pycaffe_lite.net.wiring import select_layers
from pycaffe_lite.predict.head import find_head
from pycaffe_lite.predict.images import Images, find
from pycaffe_lite.predict.inputs import SOURCE_TYPES, Inputs
from pycaffe_lite.predict.job import Job
from pycaffe_lite.predict.metrics import Score
from pycaffe_lite.predict.predictions import Predictions
from pycaffe_lite.predict.rows import Rows
from pycaffe_lite.proto import caffe_pb2

log = logging.getLogger(__name__)

Model: TypeAlias = StrPath | caffe_pb2.NetParameter


class Predictor:
    """`Predictor("train_valid.prototxt", "best.caffemodel").predict(images, passes=16)`.

    A list of `weights` is an ensemble, whose outputs are averaged. `blob` or `score_index` chooses the output.
    `transform` is the content of a transform_param, whose settings replace the net's own.
    """

    def __init__(
        self,
        model: Model,
        weights: Weights | Sequence[Weights],
        *,
        blob: str | None = None,
        score_index: int | None = None,
        phase: int = caffe_pb2.TEST,
        stages: Iterable[str] = (),
        level: int | None = None,
        transform: str = "",
        class_names: Sequence[str] | None = None,
        device: Device | None = None,
    ) -> None:
        if isinstance(model, str | os.PathLike):
            message, self._source = load_net(model), os.fspath(model)
        else:
            message, self._source = upgrade_net(deepcopy(model)), "The net"
        self._weights = [weights] if isinstance(weights, str | os.PathLike | bytes | Mapping) else list(weights)
        if not self._weights:
            raise CaffeError("No weights were given. Name a .caffemodel.")
        message.state.MergeFrom(caffe_pb2.NetState(stage=[stages] if isinstance(stages, str) else stages, level=level))
        training = [layer for layer in select_layers(message, caffe_pb2.TRAIN) if layer.type in FEED_TYPES]
        try:
            self._head = find_head(select_layers(message, phase), blob, score_index)
        except CaffeError as error:
            raise CaffeError(f"{self._source}: {error}") from error
        sources = [layer for layer in self._head.layers if layer.type in SOURCE_TYPES]
        self._inputs = Inputs(sources, training, phase, transform)
        self._phase, self._device = phase, device
        self._nets: dict[bool, list[Net]] = {}
        self._names_were_given = class_names is not None
        self.class_names = self._inputs.class_names() if class_names is None else list(class_names)

    def predict(
        self,
        images: Images | None = None,
        passes: int = 1,
        *,
        seed: int = 0,
        root: StrPath = "",
        batch_size: int | None = None,
        iterations: int | None = None,
    ) -> Predictions:
        """Return a row for each image, averaged over `passes` augmented passes. Without `images`, use the net's data.

        `images` is a folder, a list file (with names under `root`), a database, or files and arrays. An array is
        height x width, with or without channels (BGR), from 0 to 255. `iterations` fixes the number of batches.
        """
        with self.job(images, passes, seed=seed, root=root, batch_size=batch_size, iterations=iterations) as job:
            return job.join([job.run(job.share(0, 1))])

    @contextmanager
    def job(
        self,
        images: Images | None = None,
        passes: int = 1,
        *,
        seed: int = 0,
        root: StrPath = "",
        batch_size: int | None = None,
        iterations: int | None = None,
    ) -> Iterator[Job]:
        """What `predict` does, for a caller that shows progress or shares out the batches."""
        if passes < 1:
            raise CaffeError(f"passes is {passes}. Give 1 or more.")
        with ExitStack() as stack:
            found = None if images is None else find(images, self.class_names, root)
            feeds, tops = self._inputs.open(stack, found, seed, batch_size, augmented=passes > 1)
            if passes > 1 and self._phase == caffe_pb2.TEST and not any(feed.is_random for feed in feeds):
                log.warning("The net does not augment its data, so one pass does for all %d. See --transform.", passes)
                passes = 1
            rows = Rows(feeds, tops, passes, iterations)
            nets = self._nets_for(rows, seed, on_own_data=images is None)
            job = Job(nets, self._head, rows, self._label(rows), self._checked_names(rows))
            if self._names_were_given and len(self.class_names or ()) != job.columns:
                raise CaffeError(
                    f"{len(self.class_names or ())} classes are named, but '{self._head.blob}' has {job.columns} "
                    "values a row. Name each class once, in the order of the labels."
                )
            yield job

    def _label(self, rows: Rows) -> str | None:
        if self._head.label is not None:
            return self._head.label if self._head.label in rows.tops else None
        before = sum(len(feed.shapes) for feed in rows.feeds[: rows.feeds.index(rows.main)])
        has_labels = isinstance(rows.main, ImageFeed) or len(rows.main.shapes) == 2
        return rows.tops[before + 1] if has_labels else None

    def _checked_names(self, rows: Rows) -> list[str] | None:
        ours, theirs = self.class_names, rows.main.class_names
        if ours and theirs and rows.main.labelled and ours != theirs and not self._names_were_given:
            raise CaffeError(
                f"{rows.main.source} numbers its classes differently from the net's data. "
                "Pack it again, with --classes naming the training database."
            )
        return ours or theirs

    def _nets_for(self, rows: Rows, seed: int, on_own_data: bool) -> list[Net]:
        shapes = rows.shapes
        if on_own_data not in self._nets:
            message = self._deployed(shapes, on_own_data)
            nets = [Net(message, self._phase, device=self._device, source=self._source) for _ in self._weights]
            for net, weights in zip(nets, self._weights, strict=True):
                if net.params:
                    net.copy_from(weights, strict=True)
            self._nets[on_own_data] = nets
        for net in self._nets[on_own_data]:
            net.seed = seed
            for name in net.inputs:
                net.blobs[name].reshape(*shapes[name])
            net.reshape()
        return self._nets[on_own_data]

    def _deployed(self, shapes: dict[str, tuple[int, ...]], on_own_data: bool) -> caffe_pb2.NetParameter:
        """The layers of the head, with inputs in place of the data layers."""
        body = [forward_only(layer) for layer in self._head.layers if layer.type not in SOURCE_TYPES]
        message = caffe_pb2.NetParameter(layer=[input_layer("(inputs)", shapes), *body])
        by_batch = [layer for layer in message.layer if layer.type == "BN" and not layer.bn_param.moving_average]
        if by_batch and not on_own_data and self._phase == caffe_pb2.TEST:
            log.info("The BN layers use their running statistics, so that no image depends on the others in its batch.")
            for layer in by_batch:
                layer.bn_param.moving_average = True
        return message


def evaluate(
    model: Model, weights: Weights | Sequence[Weights], passes: int = 1, *, iterations: int | None = None
) -> Score:
    """Return the log loss and the accuracy of a net on its own TEST data: each record once, or `iterations` batches."""
    return Predictor(model, weights).predict(passes=passes, iterations=iterations).score
