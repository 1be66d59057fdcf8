"""A Caffe net as the nn.Module that a PyTorch user would write: stock layers, called by straight-line code."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from harness import values
from pycaffe_lite.formats.prototxt import read_net

Layer = Any  # a LayerParameter


class Apply(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class ExportedLRN(torch.autograd.Function):
    """Exports as ONNX's own operator, which the engines have kernels for, and not as PyTorch's chain of small ones."""

    @staticmethod
    def forward(context: Any, x: Tensor, size: int, alpha: float, beta: float, k: float) -> Tensor:
        return nn.functional.local_response_norm(x, size, alpha, beta, k)

    @staticmethod
    def symbolic(graph: Any, x: Any, size: int, alpha: float, beta: float, k: float) -> Any:
        return graph.op("LRN", x, size_i=size, alpha_f=alpha, beta_f=beta, bias_f=k)


def _sides(param: Any, field: str, default: int) -> tuple[int, int]:
    prefix = field.removesuffix("_size")
    if prefix != "dilation" and param.HasField(f"{prefix}_h"):
        return getattr(param, f"{prefix}_h"), getattr(param, f"{prefix}_w")
    value = getattr(param, field)
    sides = [value] if isinstance(value, int) else list(value) or [default]
    return sides[0], sides[-1]


def _window(param: Any) -> tuple[tuple[int, int], ...]:
    return _sides(param, "kernel_size", 0), _sides(param, "stride", 1), _sides(param, "pad", 0)


def _convolution(layer: Layer, x: Tensor) -> nn.Module:
    param = layer.convolution_param
    dilation = _sides(param, "dilation", 1)
    return nn.Conv2d(x.shape[1], param.num_output, *_window(param), dilation, param.group, param.bias_term)


def _inner_product(layer: Layer, x: Tensor) -> nn.Module:
    linear = nn.Linear(x[0].numel(), layer.inner_product_param.num_output, layer.inner_product_param.bias_term)
    return linear if x.ndim == 2 else nn.Sequential(nn.Flatten(), linear)


def _pooling(layer: Layer, x: Tensor) -> nn.Module:
    param = layer.pooling_param
    kind = {param.MAX: nn.MaxPool2d, param.AVE: nn.AvgPool2d}[param.pool]
    if param.global_pooling:
        return nn.AdaptiveAvgPool2d(1) if param.pool == param.AVE else kind(tuple(x.shape[2:]))
    floor, ceil = (kind(*_window(param), ceil_mode=mode) for mode in (False, True))
    return ceil if param.round_mode == param.CEIL and ceil(x).shape != floor(x).shape else floor


def _batch_norm(layer: Layer, x: Tensor, affine: bool = False) -> nn.Module:
    return (nn.BatchNorm2d if x.ndim == 4 else nn.BatchNorm1d)(x.shape[1], layer.batch_norm_param.eps, affine=affine)


def _relu(layer: Layer, x: Tensor) -> nn.Module:
    slope, in_place = layer.relu_param.negative_slope, layer.top == layer.bottom
    return nn.LeakyReLU(slope, in_place) if slope else nn.ReLU(in_place)


def _lrn(layer: Layer, x: Tensor) -> nn.Module:
    param = layer.lrn_param
    if param.norm_region != param.ACROSS_CHANNELS:
        raise NotImplementedError("LRN within a channel has no PyTorch counterpart here")
    settings = param.local_size, param.alpha, param.beta, param.k
    plain = nn.LocalResponseNorm(*settings)
    return Apply(lambda x: ExportedLRN.apply(x, *settings) if torch.jit.is_tracing() else plain(x))


def _slice(layer: Layer, x: Tensor) -> nn.Module:
    axis, points, parts = layer.slice_param.axis, list(layer.slice_param.slice_point), len(layer.top)
    sizes = [end - start for start, end in zip([0, *points], [*points, x.shape[axis]], strict=True)]
    sizes = sizes if points else [x.shape[axis] // parts] * parts
    return Apply(lambda x: x.split(sizes, axis))


def _concat(layer: Layer, *_: Tensor) -> nn.Module:
    axis = layer.concat_param.axis
    return Apply(lambda *parts: torch.cat(parts, axis))


def _eltwise(layer: Layer, *_: Tensor) -> nn.Module:
    param, factors = layer.eltwise_param, list(layer.eltwise_param.coeff)
    if factors:
        return Apply(lambda *parts: sum(factor * part for factor, part in zip(factors, parts, strict=True)))
    combine = {param.SUM: torch.add, param.PROD: torch.mul, param.MAX: torch.maximum}[param.operation]
    return Apply(lambda *parts: functools.reduce(combine, parts))


def _loss(layer: Layer, scores: Tensor, labels: Tensor) -> nn.Module:
    return Apply(lambda scores, labels: nn.functional.cross_entropy(scores.flatten(1), labels.flatten()))


# Each takes the layer and samples of its inputs.
BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "BatchNorm": _batch_norm,
    "Concat": _concat,
    "Convolution": _convolution,
    "Dropout": lambda layer, x: nn.Dropout(layer.dropout_param.dropout_ratio),
    "ELU": lambda layer, x: nn.ELU(layer.elu_param.alpha),
    "Eltwise": _eltwise,
    "Flatten": lambda layer, x: nn.Flatten(layer.flatten_param.axis, layer.flatten_param.end_axis),
    "InnerProduct": _inner_product,
    "LRN": _lrn,
    "Pooling": _pooling,
    "PReLU": lambda layer, x: nn.PReLU(1 if layer.prelu_param.channel_shared else x.shape[1]),
    "ReLU": _relu,
    "ReLU6": lambda layer, x: nn.ReLU6(),
    "Sigmoid": lambda layer, x: nn.Sigmoid(),
    "Slice": _slice,
    "Softmax": lambda layer, x: nn.Softmax(layer.softmax_param.axis),
    "SoftmaxWithLoss": _loss,
    "TanH": lambda layer, x: nn.Tanh(),
}


def input_tensors(job: dict) -> dict[str, Tensor]:
    tensors = {name: torch.from_numpy(array) for name, array in values.inputs(job).items()}
    return {name: tensor.long() if name in job["classes"] else tensor for name, tensor in tensors.items()}


@torch.no_grad()
def build(job: dict) -> nn.Module:
    """Return a module that takes the job's inputs and returns its outputs, with the weights that every engine has."""
    root, graph = nn.Module(), fx.Graph()
    samples = {name: tensor[:1] for name, tensor in input_tensors(job).items()}
    nodes = {name: fx.Proxy(graph.placeholder(f"input{index}")) for index, name in enumerate(samples)}
    layers = [layer for layer in read_net(job["net"]).layer if layer.type != "Input"]
    while layers:
        layer = layers.pop(0)
        tops, given = layer.top, [samples[name] for name in layer.bottom]
        if layer.type == "BatchNorm" and layers and layers[0].type == "Scale" and layers[0].bottom == layer.top:
            module, scale = _batch_norm(layer, *given, affine=True), layers.pop(0)
            _fill(job, scale.name, [module.weight, module.bias][: 1 + scale.scale_param.bias_term])
            tops = scale.top
        elif layer.type in BUILDERS:
            module = BUILDERS[layer.type](layer, *given)
        else:
            raise NotImplementedError(f"{layer.type} has no PyTorch counterpart here")
        blobs = [module.running_mean, module.running_var] if layer.type == "BatchNorm" else list(module.parameters())
        _fill(job, layer.name, blobs)

        name = f"layer{len(graph.nodes)}"
        root.add_module(name, module.eval())
        node = fx.Proxy(graph.call_module(name, tuple(nodes[bottom].node for bottom in layer.bottom)))
        sample = module(*given)
        for index, top in enumerate(tops):
            nodes[top], samples[top] = (node[index], sample[index]) if layer.type == "Slice" else (node, sample)
    graph.output(tuple(nodes[name].node for name in job["outputs"]))
    return fx.GraphModule(root, graph).train(job["training"])


def _fill(job: dict, layer: str, blobs: Sequence[Tensor]) -> None:
    for index, blob in enumerate(blobs):
        blob.copy_(torch.from_numpy(values.weights(job, layer, index, blob.shape)))
