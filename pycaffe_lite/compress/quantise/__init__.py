"""Integer models: `quantise(Model.load(net, weights), Widths(Bits(8, 8))).save(prefix)`.

`Conversion` has the separate steps, for training and searching in between.
"""

from pycaffe_lite.compress.model import Model
from pycaffe_lite.compress.quantise.conversion import Conversion
from pycaffe_lite.compress.quantise.samples import Data, take_samples
from pycaffe_lite.compress.quantise.widths import Bits, Widths

__all__ = ["Bits", "Conversion", "Widths", "quantise", "take_samples"]


def quantise(model: Model, widths: Widths | None = None, data: Data | None = None, records: int = 512) -> Model:
    """Calibrate on `records` of the net's own data, or of `data`, and return the integer model."""
    conversion = Conversion(model, widths or Widths(), take_samples(model, records, data).batches)
    return conversion.integer_model(conversion.choice)
