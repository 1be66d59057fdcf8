"""Binary convolutions and inner products."""

from abc import ABC

from pycaffe_lite.layers import binarisers
from pycaffe_lite.layers.quantised import QuantisedConvolution, QuantisedInnerProduct, QuantisedLayer, Quantiser
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import require
from pycaffe_lite.limits import MAX_BINARY_BASES
from pycaffe_lite.proto import caffe_pb2

_SCALES = {
    caffe_pb2.BinaryConvParameter.NONE: binarisers.SignWeights,
    caffe_pb2.BinaryConvParameter.MEAN_ABS: binarisers.XnorWeights,
    caffe_pb2.BinaryConvParameter.FAN_IN: binarisers.FanInWeights,
}


class BinaryLayer(QuantisedLayer, ABC):
    def quantisers(self) -> tuple[Quantiser, Quantiser]:
        options = self.spec.binary_conv_param
        return _SCALES[options.weight_scale](), binarisers.Sign() if options.binarize_input else Quantiser()


class ABCLayer(QuantisedLayer, ABC):
    def quantisers(self) -> tuple[Quantiser, Quantiser]:
        options = self.spec.abc_conv_param
        for name, fewest in ("weight_bases", 1), ("activation_bases", 0):
            count = getattr(options, name)
            require(
                fewest <= count <= MAX_BINARY_BASES, f"{name} is {count}; set it from {fewest} to {MAX_BINARY_BASES}."
            )
        weights = binarisers.PackedABCWeights if options.packed else binarisers.ABCWeights
        inputs = binarisers.ABCActivations(options.activation_bases) if options.activation_bases else Quantiser()
        return weights(options.weight_bases, options.channel_wise), inputs


@register()
class BinaryConv(BinaryLayer, QuantisedConvolution):
    """A Convolution with the signs of its filters and, with `binarize_input`, of its input.

    The sign of 0 is +1, and padding adds zero. See [binary networks](binary.md). Blobs: latent filters, which the
    solver keeps between -1 and 1; bias.
    """

    options = ("convolution_param", "binary_conv_param")


@register()
class BinaryInnerProduct(BinaryLayer, QuantisedInnerProduct):
    """An InnerProduct that is binary as a BinaryConv is."""

    options = ("inner_product_param", "binary_conv_param")


@register()
class ABCConv(ABCLayer, QuantisedConvolution):
    """A Convolution whose filters and input are each a weighted sum of a few binary bases, as in ABC-Net.

    See [binary networks](binary.md). Blobs: latent filters, bias, and a shift and a beta for each activation basis. The
    last two keep their first values when a weights file lacks them, so a Convolution's weights load.
    """

    options = ("convolution_param", "abc_conv_param")


@register()
class ABCInnerProduct(ABCLayer, QuantisedInnerProduct):
    """An InnerProduct that is binary as an ABCConv is."""

    options = ("inner_product_param", "abc_conv_param")
