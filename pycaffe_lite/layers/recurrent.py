"""Recurrent layers, unrolled over time."""

from abc import abstractmethod
from collections.abc import Sequence
from math import prod
from typing import ClassVar

from pycaffe_lite.graph import functions as fn
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Shape
from pycaffe_lite.layers.base import Context, GraphLayer, Weight
from pycaffe_lite.layers.fillers import weight
from pycaffe_lite.layers.maths import sigmoid, tanh
from pycaffe_lite.layers.registry import register
from pycaffe_lite.layers.shapes import listed, positive, require, rows
from pycaffe_lite.limits import MAX_TIME_STEPS


class Recurrent(GraphLayer):
    """What RNN and LSTM share: all but the step."""

    options = ("recurrent_param",)
    gates: ClassVar[int]
    memories: ClassVar[int]  # How many tensors pass from step to step. The first is h.

    @abstractmethod
    def step(self, gates: Tensor, cont: Tensor, memory: Sequence[Tensor]) -> Sequence[Tensor]:
        """The next memory, given the sum of all the products and the bias."""

    def output(self, net: Context, hidden: Tensor) -> Tensor:
        """The rows of the top, given those of h."""
        return hidden

    @property
    def _exposed(self) -> int:
        return self.memories if self.spec.recurrent_param.expose_hidden else 0

    def declare(self, *bottoms: Shape) -> list[Weight]:
        options, exposed = self.spec.recurrent_param, self._exposed
        require(
            len(bottoms) - exposed in (2, 3) and len(self.spec.top) == 1 + exposed,
            f"with expose_hidden: {str(options.expose_hidden).lower()} it takes {2 + exposed} or {3 + exposed} bottoms "
            f"and {1 + exposed} top(s), not {len(bottoms)} and {len(self.spec.top)}.",
        )
        (x, cont, *static), size = bottoms[: len(bottoms) - exposed], positive(options, "num_output")
        require(len(cont) == 2 and x[:2] == cont and all(x), f"x must be (T, N, ...) and cont (T, N), not {x}, {cont}.")
        require(
            x[0] <= MAX_TIME_STEPS, f"it has {x[0]:,} time steps; the limit is {MAX_TIME_STEPS:,}. Use several passes."
        )
        for shape in static:
            require(shape[:1] == x[1:2] and all(shape), f"the static input must be ({x[1]}, ...), not {shape}.")
        inputs = [prod(x[2:]), *(prod(shape[1:]) for shape in static), size]
        first, *rest = (weight((self.gates * size, count), options, "weight_filler") for count in inputs)
        return [first, weight((self.gates * size,), options, "bias_filler"), *rest]

    def forward(self, net: Context, x: Tensor, cont: Tensor, *rest: Tensor) -> list[Tensor]:
        (steps, streams), size = cont.shape, self.spec.recurrent_param.num_output
        static, exposed = rest[: len(rest) - self._exposed], rest[len(rest) - self._exposed :]
        one = (1, streams, size)
        require(all(h.shape == one for h in exposed), f"each hidden state must be {one}, not {listed(exposed)}.")
        state = None if exposed else net.state((self.memories, streams, size))
        # Joining copies the state, which is overwritten before the backward pass reads it.
        initial = fn.concat(exposed, 0) if state is None else fn.concat([state, state], 0)
        memory: Sequence[Tensor] = [rows(fn.detach(initial).narrow(0, i, 1), 2) for i in range(self.memories)]

        driven = fn.inner_product(rows(x, 2), net.weights[0]) + net.weights[1]
        constant = fn.inner_product(rows(static[0]), net.weights[2]) if static else 0
        hidden = []
        for time in range(steps):
            carries = fn.detach(cont).narrow(0, time, 1).reshape((streams, 1))
            recurrent = fn.inner_product(memory[0] * carries, net.weights[2 + len(static)])
            memory = self.step(recurrent + driven.narrow(0, time * streams, streams) + constant, carries, memory)
            hidden.append(memory[0])

        final = [fn.detach(part).reshape(one) for part in memory]
        if state is not None:
            net.update(state, fn.concat(final, 0))
        return [self.output(net, fn.concat(hidden, 0)).reshape((steps, streams, size)), *final[: self._exposed]]


@register()
class RNN(Recurrent):
    """h = tanh(W_xh x + b_h + W_hh cont h), and the top is tanh(W_ho h + b_o).

    Bottoms and state are as for LSTM, with h alone. Blobs: W_xh, b_h, that of the static input if any, W_hh, W_ho, b_o.
    """

    bottoms, tops = (2, 4), (1, 2)
    gates = memories = 1

    def declare(self, *bottoms: Shape) -> list[Weight]:
        blobs = super().declare(*bottoms)
        return [*blobs, blobs[-1], blobs[1]]  # W_ho and b_o have the shapes and fillers of W_hh and b_h.

    def step(self, gates: Tensor, cont: Tensor, memory: Sequence[Tensor]) -> Sequence[Tensor]:
        return [tanh(gates)]

    def output(self, net: Context, hidden: Tensor) -> Tensor:
        return tanh(fn.inner_product(hidden, net.weights[-2]) + net.weights[-1])


@register()
class LSTM(Recurrent):
    """Long short-term memory over T steps of N streams, with the gates in the order input, forget, output, cell.

    Bottoms: x (T, N, ...); cont (T, N), which is 0 where a sequence starts and otherwise 1; optionally a static input
    (N, ...). The state carries over from pass to pass. With `expose_hidden` it comes instead from two more bottoms, h
    and c, each (1, N, num_output), and goes to two more tops; as in Caffe, no gradient passes through those.
    Blobs: input weights, bias, the static input's weights if any, recurrent weights.
    """

    bottoms, tops = (2, 5), (1, 3)
    gates, memories = 4, 2

    def step(self, gates: Tensor, cont: Tensor, memory: Sequence[Tensor]) -> Sequence[Tensor]:
        return _lstm_step(gates, cont, memory[1])


@register()
class LSTMUnit(GraphLayer):
    """One step of an LSTM. Bottoms: c (1, N, D), the gates' inputs (1, N, 4 D), cont (1, N). Tops: c, h."""

    bottoms, tops = (3, 3), (2, 2)

    def forward(self, net: Context, cell: Tensor, gates: Tensor, cont: Tensor) -> list[Tensor]:
        require(
            cell.ndim == 3
            and cell.shape[:2] == cont.shape == (1, cell.shape[1])
            and gates.shape == (*cont.shape, 4 * cell.shape[2]),
            f"the bottoms must be (1, N, D), (1, N, 4 D) and (1, N), not {listed([cell, gates, cont])}.",
        )
        hidden, new_cell = _lstm_step(rows(gates, 2), fn.detach(cont).reshape((cont.size, 1)), rows(cell, 2))
        return [new_cell.reshape(cell.shape), hidden.reshape(cell.shape)]


def _lstm_step(gates: Tensor, cont: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    size = cell.shape[1]
    admit, forget, emit, candidate = (gates.narrow(1, index * size, size) for index in range(4))
    cell = sigmoid(forget) * cont * cell + sigmoid(admit) * tanh(candidate)
    return sigmoid(emit) * tanh(cell), cell
