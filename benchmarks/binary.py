"""Time binary nets beside the same nets in float32, in one run, and print the medians as Markdown."""

import argparse
import runpy
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness import report
from harness.contender import OURS, Contender, Settings, machine_is_busy, race
from harness.options import CORES, add_timing_options
from harness.workload import Workload
from pycaffe_lite import NetSpec
from pycaffe_lite import layers as L
from pycaffe_lite.formats.prototxt import read_net, write_prototxt
from pycaffe_lite.proto import caffe_pb2

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
Builder = runpy.run_path(str(EXAMPLES / "cifar10" / "generate.py"))["Builder"]
PEERS = ["onnxruntime", "openvino"]
FLOAT_TYPES = {"BinaryConv": "Convolution", "ABCConv": "Convolution", "ABCInnerProduct": "InnerProduct"}


def stack(batch: int, side: int, channels: int = 256, depth: int = 8) -> caffe_pb2.NetParameter:
    net = NetSpec()
    net.data = x = L.Input(shape={"dim": [batch, channels, side, side]})
    for number in range(depth):
        net[f"conv{number}"] = L.BinaryConv(
            x, num_output=channels, kernel_size=3, pad=1, bias_term=False, binarize_input=True
        )
        net[f"bn{number}"] = x = L.BatchNorm(net[f"conv{number}"])
    return net.to_proto()


def resnet18(batch: int) -> caffe_pb2.NetParameter:
    builder = Builder(model="resnet18", precision="xnor", style=1, weight_scale="MEAN_ABS")
    builder.net = net = NetSpec()
    net.data = L.Input(shape={"dim": [batch, 3, 32, 32]})
    net.scores = builder.classifier(net.data)
    return with_batch_norm(net.to_proto())


def with_batch_norm(net: caffe_pb2.NetParameter) -> caffe_pb2.NetParameter:
    """The harness fills and exports Caffe's own BatchNorm, which costs what BN does."""
    for layer in net.layer:
        if layer.type == "BN":
            layer.type = "BatchNorm"
            layer.ClearField("bn_param")
    return net


def with_abc(net: caffe_pb2.NetParameter) -> caffe_pb2.NetParameter:
    for layer in net.layer:
        if layer.type == "BinaryConv":
            layer.type = "ABCConv"
            layer.ClearField("binary_conv_param")
    return net


def as_float(binary: caffe_pb2.NetParameter) -> caffe_pb2.NetParameter:
    net = caffe_pb2.NetParameter.FromString(binary.SerializeToString())
    for layer in net.layer:
        layer.type = FLOAT_TYPES.get(layer.type, layer.type)
        layer.ClearField("binary_conv_param")
        layer.ClearField("abc_conv_param")
    return net


NETS = {
    "stack_1x28x28": lambda: stack(1, 28),
    "stack_8x14x14": lambda: stack(8, 14),
    "resnet18_1": lambda: resnet18(1),
    "resnet18_32": lambda: resnet18(32),
    "train_abc_lenet": lambda: with_batch_norm(read_net(EXAMPLES / "mnist" / "lenet_abc.prototxt")),
    "train_abc_resnet18": lambda: with_batch_norm(with_abc(Builder(model="resnet18", style=1, batch_size=64).build())),
}


def measure(name: str, folder: Path, options: argparse.Namespace) -> list[str]:
    def workload(net: caffe_pb2.NetParameter) -> Workload:
        write_prototxt(path := folder / f"{name}.prototxt", net)
        return Workload(path, {name: (1, 28, 28) if "lenet" in name else (3, 32, 32)})

    net = NETS[name]()
    binary, plain = workload(net), workload(as_float(net))
    entries = [(OURS, binary), (OURS, plain), *((peer, plain) for peer in options.peers if not plain.training)]
    with ExitStack() as processes:
        field = [processes.enter_context(Contender(*entry, Settings(options.threads))) for entry in entries]
        for contender in field:
            contender.warm_up()
        race(field, options.seconds, options.rounds)
        if machine_is_busy():
            print(f"{name}: something else was running.", file=sys.stderr)
        bits, floats, *peers = (contender.checked().milliseconds for contender in field)
    gain = f"{min(peers) / bits:.1f}x as fast" if peers else f"{bits / floats:.2f}x the time"
    return [name, *map(report.number, [bits, floats, *(peers or [None] * len(options.peers))]), gain]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help=f"the start of: {', '.join(NETS)}")
    parser.add_argument("--threads", type=int, default=CORES, help="for every engine (default: %(default)s)")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="for the forward passes")
    add_timing_options(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, Path(folder), options) for name in NETS if name.startswith(tuple(options.only))]
    print(report.table(["ms", "binary", "ours in float32", *options.peers, "binary against float32"], rows))


if __name__ == "__main__":
    main()
