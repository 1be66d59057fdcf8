"""pycaffe-lite quantize"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.compressing import TuningCommand
from pycaffe_lite.cli.parsing import UsageError

if TYPE_CHECKING:
    from pycaffe_lite.compress.quantise import Widths

_LAYER_BITS = re.compile(r"(.+?)\s*=\s*(?:float|(\d{1,9})(?:/(\d{1,9}))?(?:/(\d{1,9}))?)")
_COMPARED_BATCHES = 2


class Command(TuningCommand):
    """Turn a model into integers, and report its size, time and accuracy before and after.

      pycaffe-lite quantize --model net.prototxt --weights net.caffemodel --bits 8 --output int8
      pycaffe-lite quantize --model net.prototxt --weights net.caffemodel --bits 4 --solver s.prototxt --output int4
      pycaffe-lite quantize --model net.prototxt --weights net.caffemodel --search 40 --output mixed

    Every command loads int8.prototxt and int8.caffemodel like any other model. Each layer's integers and scales are in
    int8_factors.npz and int8_factors.csv, and its error is in int8_layers.csv.
    """

    bits: int = flag("The width of weights and activations, from 2 to 16.", 8)
    weight_bits: int | None = flag("Another width for the weights.", None)
    activation_bits: int | None = flag("Another width for the activations.", None)
    bias_bits: int = flag("The width of the biases: 16 or 31.", 31)
    layer_bits: list[str] = flag("For a layer or a type: NAME=WEIGHTS/INPUT/BIAS, NAME=4/8, NAME=8 or NAME=float.", [])
    data: str | None = flag("A .npy or .npz file of inputs, in place of the net's own data.", None)
    records: int = flag("How many records to calibrate on.", 512, minimum=1)
    search: int | None = flag(
        "First search for widths in this many trials. Those given are the limits.", None, minimum=1
    )
    search_widths: list[int] = flag("The widths that a search may choose.", [4, 5, 6, 8, 16])
    search_records: int = flag("How many training records score each trial.", 2000, minimum=1)
    delta: float = flag("The percentage of accuracy that a search gives for half the bits.", 5.0, minimum=0)
    random_seed: int = flag("For the choice of records, and for the search.", 0, minimum=0)

    def run(self) -> None:
        from pycaffe_lite.compress.quantise import Conversion, factors, search, take_samples
        from pycaffe_lite.compress.report import compare
        from pycaffe_lite.formats.atomic import check_output
        from pycaffe_lite.solver.solver import load_solver

        widths, model = self.widths(), self.open_model()
        settings = self.search and search.Search(self.search, self.search_widths, self.delta, seed=self.random_seed)
        prefix = str(model.check_output(self.output)[0].with_suffix(""))
        for ending in (".prototxt", ".caffemodel", *factors.ENDINGS, *search.ENDINGS):
            check_output(prefix + ending, [self.model, self.weights, self.data, self.solver])
        if self.solver:
            load_solver(self.solver)  # A mistake in it should not wait for a search.

        batches = take_samples(model, self.records, self.data, self.random_seed).batches
        conversion = Conversion(model, widths, batches)
        choice, trained = conversion.choice, None
        if settings:
            samples = take_samples(model, self.search_records, self.data, self.random_seed + 1)
            found = search.find_widths(conversion, settings, samples, prefix)
            print(found, flush=True)
            choice = found.choice
        if self.solver:
            trained = self.tuned(conversion.training_model(choice), f"{prefix}_training")
        integer = conversion.integer_model(choice, trained)

        written = [*integer.save(prefix)]
        errors = factors.layer_errors(conversion, integer, batches[:_COMPARED_BATCHES])
        written += factors.write_factors(integer, errors, prefix)
        floats = [f"{node.name} ({node.layer.spec.type})" for node in conversion.structure.floats]
        print(factors.describe(errors))
        print(f"\nStayed float: {', '.join(floats) or 'no layer'}.")
        print(f"Wrote {', '.join(map(str, written))}\n", flush=True)
        print(compare(model, integer))

    def widths(self) -> Widths:
        from pycaffe_lite.compress.quantise import Bits, Widths

        weights, activations = (self.bits if own is None else own for own in (self.weight_bits, self.activation_bits))
        layers: dict[str, Bits | None] = {}
        for text in self.layer_bits:
            if not (match := _LAYER_BITS.fullmatch(text.strip())):
                raise UsageError(f"--layer_bits: '{text}' should be like conv1=8, conv1=4/8 or InnerProduct=float.")
            name, first, second, bias = match.groups()
            layers[name] = Bits(int(first), int(second or first), int(bias or self.bias_bits)) if first else None
        return Widths(Bits(weights, activations, self.bias_bits), layers)
