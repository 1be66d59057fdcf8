"""pycaffe-lite pack"""

from pycaffe_lite.cli.command import BaseCommand, flag


class Command(BaseCommand):
    """Store the weights of binary layers as bits, and report the model's size, time and accuracy before and after.

      pycaffe-lite pack --model lenet_xnor.prototxt --weights xnor_iter_9000.caffemodel --output packed

    Every command loads packed.prototxt and packed.caffemodel like any other model.
    """

    model: str = flag("The net's prototxt file.")
    weights: str = flag("Its trained .caffemodel.")
    output: str = flag("The start of the names of the new .prototxt and .caffemodel.")

    def run(self) -> None:
        from pycaffe_lite.compress.binary import pack
        from pycaffe_lite.compress.model import Model
        from pycaffe_lite.compress.report import compare

        model = Model.load(self.model, self.weights)
        model.check_output(self.output)
        packed = pack(model)
        print("Wrote {} and {}".format(*packed.save(self.output)))
        print(compare(model, packed))
