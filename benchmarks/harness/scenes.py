"""Made-up projects, one small and one large, in sizes that no kernel was tuned to."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from pycaffe_lite import TEST, NetSpec
from pycaffe_lite import layers as L
from pycaffe_lite.predict.predictions import Predictions

CLASSES, BATCH = 13, 20
SOLVER = (
    'net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed" momentum: 0.9 max_iter: 5 snapshot_prefix: "trained" '
    "solver_mode: CPU"
)


@dataclass(frozen=True)
class Scene:
    images: int
    channels: int
    side: int
    widths: tuple[int, ...]  # Of the convolutions, and then of the hidden inner product.
    rows: int  # Of the predictions and of the metrics.

    def write(self, folder: Path) -> None:
        rng = np.random.default_rng(0)
        self._write_images(folder, rng)
        for name, text in {
            "net": self._net(reads_data=True),
            "deploy": self._net(),
            "binary": self._net(reads_data=True, inner="BinaryConv"),
            "solver": SOLVER,
        }.items():
            (folder / f"{name}.prototxt").write_text(text)
        names = [f"{row}.jpg" for row in range(self.rows)]
        for name in "ab":
            Predictions(rng.dirichlet(np.ones(121), self.rows).astype(np.float32), names).save(folder / f"{name}.csv")
        (folder / "labels.txt").write_text("".join(f"{name} {rng.integers(121)}\n" for name in names))
        metrics = "".join(f"{row},train,total_loss,{1 / (1 + row)}\n" for row in range(self.rows))
        (folder / "metrics.csv").write_text(f"iteration,net,name,value\n{metrics}")

    def _write_images(self, folder: Path, rng: np.random.Generator) -> None:
        (folder / "images").mkdir()
        for number in range(self.images):
            blotches = rng.integers(256, size=(self.side // 8, self.side // 8, self.channels), dtype=np.uint8)
            size = rng.integers(self.side, 2 * self.side, 2).tolist()
            cv2.imwrite(str(folder / f"images/{number}.jpg"), cv2.resize(blotches, size))
        lines = [f"{number}.jpg {rng.integers(CLASSES)}\n" for number in range(self.images)]
        (folder / "list.txt").write_text("".join(lines))

    def _net(self, reads_data: bool = False, inner: str = "Convolution") -> str:
        net, filler = NetSpec(), {"weight_filler": {"type": "xavier"}}
        if reads_data:
            source = {"source": "db", "backend": 1, "batch_size": BATCH, "transform_param": {"scale": 1 / 255}}
            net.data, net.label = L.Data(ntop=2, **source)
        else:
            net.data = L.Input(shape={"dim": [BATCH, self.channels, self.side, self.side]})
        x = net.data
        for number, width in enumerate(self.widths[:-1]):
            kind, stride = (inner, 1) if number else ("Convolution", 1 + (self.side > 100))
            x = getattr(L, kind)(x, num_output=width, kernel_size=3, pad=1, stride=stride, **filler)
            net[f"conv{number}"] = x
            x = L.ReLU(L.Scale(L.BatchNorm(x, in_place=True), bias_term=True, in_place=True), in_place=True)
            x = L.Pooling(x, pool="MAX", kernel_size=2, stride=2)
        net.hidden = L.InnerProduct(x, num_output=self.widths[-1], **filler)
        net.scores = L.InnerProduct(L.ReLU(net.hidden, in_place=True), num_output=CLASSES, **filler)
        if reads_data:
            net.loss = L.SoftmaxWithLoss(net.scores, net.label)
            net.accuracy = L.Accuracy(net.scores, net.label, include={"phase": TEST})
        else:
            net.prob = L.Softmax(net.scores)
        return str(net.to_proto())


SCENES = {
    "small": Scene(images=200, channels=1, side=44, widths=(11, 23, 37, 61), rows=1000),
    "large": Scene(images=1000, channels=3, side=224, widths=(27, 53, 107, 213, 1531), rows=50_000),
}
