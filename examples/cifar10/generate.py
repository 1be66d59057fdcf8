"""Write a ResNet-18 or a Merge-and-Run ResNet for CIFAR-10, float or binary, at any width.

Only the first convolution and the last layer of a binary net stay float.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from pycaffe_lite import TEST, TRAIN, NetSpec
from pycaffe_lite import layers as L
from pycaffe_lite.errors import CaffeError
from pycaffe_lite.formats.prototxt import write_prototxt

BLOCKS = {"resnet18": (2, 2, 2, 2), "mr20": (1, 1, 1, 1), "mr32": (1, 2, 2, 2)}
PRECISIONS = ("float", "binary", "xnor")
PIXELS = {"mean_value": [114, 123, 125], "scale": 1 / 64}
FILLER = {"type": "msra"}


@dataclass
class Builder:
    model: str = "mr20"
    precision: str = "binary"
    style: int = 2
    width: int = 64
    weight_scale: str = "NONE"
    batch_size: int = 128
    pad: int = 4
    label_smoothing: float = 0
    data: str = "data"

    def build(self):
        self.net = net = NetSpec()
        source = {"source": f"{self.data}/train_db", "batch_size": self.batch_size, "shuffle": True}
        augment = {"pad": self.pad, "pad_value": 120, "crop_size": 32, "mirror": True}
        net.data, net.label = L.Data(ntop=2, include={"phase": TRAIN}, transform_param=PIXELS | augment, **source)
        net.scores = self.classifier(net.data)
        net.loss = L.SoftmaxWithLoss(net.scores, net.label, softmax_param={"label_smoothing": self.label_smoothing})
        net.accuracy = L.Accuracy(net.scores, net.label, include={"phase": TEST})
        message = net.to_proto()
        test = L.Data(include={"phase": TEST}, transform_param=PIXELS, source=f"{self.data}/test_db", batch_size=100)
        message.layer.insert(1, test.fn.options())
        message.layer[1].name, message.layer[1].top[:] = "data", ["data", "label"]
        message.name = f"{self.model} {self.precision}, style {self.style}, width {self.width}"
        return message

    def classifier(self, images):
        paths = [self.convolve("stem", images, self.width, is_float=True)]
        for stage, count in enumerate(BLOCKS[self.model]):
            for block in range(count):
                is_last = (stage, block) == (3, count - 1)
                paths = self.block(
                    f"s{stage + 1}b{block + 1}", paths, self.width << stage, stage and not block, is_last
                )
        normalised = self.add("head_bn", L.BN(*paths, moving_average=True, var_eps=1e-5, decay=0.9))
        pooled = self.add("head_pool", L.Pooling(normalised, pool="AVE", global_pooling=True))
        return L.InnerProduct(pooled, num_output=10, weight_filler={"type": "xavier"})

    def block(self, name, paths, width, widens, is_last):
        """A Merge-and-Run block has two paths, and adds one shortcut, made from both, to each."""
        left, right = paths[0], paths[-1]
        if widens:
            merged = left if self.style == 1 and left is right else self.add(f"{name}_both", L.Concat(left, right))
            if self.style == 1:
                shortcut = self.convolve(f"{name}_down", merged, width, side=1, stride=2)
            else:
                shortcut = self.add(f"{name}_down", L.Pooling(merged, pool="AVE", kernel_size=2, stride=2))
        else:
            shortcut = left if left is right else self.add(f"{name}_mean", L.Eltwise(left, right, coeff=[0.5, 0.5]))
        inputs = {name: left} if self.model == "resnet18" else {f"{name}_left": left, f"{name}_right": right}
        branches = {path: self.branch(path, x, width, 2 if widens else 1) for path, x in inputs.items()}
        if is_last:
            return [self.add(f"{name}_sum", L.Eltwise(*branches.values(), shortcut))]
        return [self.add(f"{path}_sum", L.Eltwise(y, shortcut)) for path, y in branches.items()]

    def branch(self, name, x, width, stride):
        for number in (1, 2):
            x = self.add(f"{name}_bn{number}", L.BN(x, affine=False, moving_average=True, var_eps=1e-5, decay=0.9))
            if self.precision != "xnor":  # There the sign is the activation.
                x = self.add(f"{name}_relu{number}", L.ReLU(x, in_place=True))
            x = self.convolve(f"{name}_conv{number}", x, width, stride=stride if number == 1 else 1)
        return x

    def convolve(self, name, x, width, side=3, stride=1, is_float=False):
        options = {"num_output": width, "kernel_size": side, "pad": side // 2, "stride": stride}
        options |= {"bias_term": False, "weight_filler": FILLER}
        if is_float or self.precision == "float":
            return self.add(name, L.Convolution(x, **options))
        signs = {"weight_scale": self.weight_scale, "binarize_input": self.precision == "xnor"}
        return self.add(name, L.BinaryConv(x, **options, **signs))

    def add(self, name, top):
        self.net[name] = top
        return top


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--model", choices=BLOCKS, default=Builder.model, help="the architecture")
    add("--precision", choices=PRECISIONS, default=Builder.precision, help="binary weights; xnor: binary inputs too")
    add(
        "--style",
        type=int,
        choices=(1, 2),
        default=Builder.style,
        help="shortcuts shrink by 1x1 convolution or pooling",
    )
    add("--width", type=int, default=Builder.width, help="of the first stage; each later one doubles it")
    add(
        "--weight_scale", choices=("NONE", "MEAN_ABS", "FAN_IN"), default=Builder.weight_scale, help="of binary weights"
    )
    add("--batch_size", type=int, default=Builder.batch_size, help="for training")
    add("--pad", type=int, default=Builder.pad, help="training images move by up to this many pixels")
    add("--label_smoothing", type=float, default=Builder.label_smoothing, help="from 0 to 1")
    add("--data", default=Builder.data, help="the folder of train_db and test_db")
    add("--output", type=Path, default=Path(__file__).with_name("net.prototxt"), help="the file to write")
    options = vars(parser.parse_args(argv))
    output = options.pop("output")
    if min(options["width"], options["batch_size"]) < 1 or options["pad"] < 0:
        parser.error("--width and --batch_size must be 1 or more, and --pad 0 or more")
    try:
        write_prototxt(output, Builder(**options).build())
    except CaffeError as error:
        sys.exit(f"Error: {error}")
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
