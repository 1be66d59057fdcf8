"""pycaffe-lite pack"""

from pycaffe_lite.cli.compressing import CompressingCommand


class Command(CompressingCommand):
    """Store the weights of binary layers as bits, and report the model's size, time and accuracy before and after.

      pycaffe-lite pack --model lenet_xnor.prototxt --weights xnor_iter_9000.caffemodel --output packed

    Every command loads packed.prototxt and packed.caffemodel like any other model.
    """

    def run(self) -> None:
        from pycaffe_lite.compress.binary import pack
        from pycaffe_lite.compress.report import compare

        model = self.open_model()
        packed = pack(model)
        print("Wrote {} and {}".format(*packed.save(self.output)))
        print(compare(model, packed))
