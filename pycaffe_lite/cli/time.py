from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from pycaffe_lite.cli.command import flag
from pycaffe_lite.cli.running import NetCommand, Phase
from pycaffe_lite.formats.columns import in_columns

if TYPE_CHECKING:
    from pycaffe_lite.net.net import Net


class Command(NetCommand):
    """Time a net's forward and backward passes, whole and layer by layer.

      pycaffe-lite time --model train_val.prototxt

    Layers that are fused into one kernel count as the first of them, and the rest show a dash.
    """

    model: str = flag("The net's prototxt file.")
    weights: list[str] = flag("Weights to time it with. Default: the fillers'.", [])
    iterations: int = flag("How many passes to average.", 50, minimum=1)
    phase: Phase = flag("The phase of the net.", "TRAIN")

    def run(self) -> None:
        net = self.open_net(self.model, self.phase)
        if self.weights:
            net.copy_from(*self.weights)
        engine = net.engine

        def both() -> None:
            engine.forward(engine.whole)
            engine.backward(0, engine.whole.last)

        total = self._mean_seconds(net, both)
        forward = self._mean_seconds(net, lambda: engine.forward(engine.whole))
        engine.backward(0, engine.whole.last)
        by_layer = engine.profile(self.iterations)

        rows = [("Layer", "Type", "Forward ms", "Backward ms", "Share")]
        everything = sum(sum(seconds.values()) for seconds in by_layer) or 1
        for name in dict.fromkeys(net._layer_names):
            ahead, back = (f"{1e3 * seconds[name]:.3f}" if name in seconds else "-" for seconds in by_layer)
            share = sum(seconds[name] for seconds in by_layer) / everything
            rows.append((name, net.layer_dict[name].type, ahead, back, f"{share:.1%}"))
        print(in_columns(rows, "<<>>>"))
        print(f"\nWhole passes on the {net.device.name}, averaged over {self.iterations}:")
        print(f"Average Forward pass: {1e3 * forward:.3f} ms.")
        print(f"Average Backward pass: {1e3 * max(total - forward, 0) if by_layer[1] else 0:.3f} ms.")
        print(f"Average Forward-Backward: {1e3 * total:.3f} ms.")

    def _mean_seconds(self, net: Net, work: Callable[[], object]) -> float:
        for _ in range(2):  # Compile, and touch the memory.
            work()
        net.device.synchronise()
        start = time.perf_counter()
        for _ in range(self.iterations):
            work()
        net.device.synchronise()
        return (time.perf_counter() - start) / self.iterations
