"""Give each stored tensor a layout, and write each pass as a step."""

from collections.abc import Sequence

from pycaffe_lite.graph import integers, ops
from pycaffe_lite.graph.device import Device
from pycaffe_lite.graph.fusion import Fusion, Pass, domain, operands, resolve
from pycaffe_lite.graph.steps import Apply, Combine, Formula, Map, Step
from pycaffe_lite.graph.tensor import Tensor
from pycaffe_lite.graph.view import Order, View, channels_last


class Schedule:
    """`steps[phase]` lists each step with the layer that it came from."""

    def __init__(self, device: Device, phases: Sequence[Sequence[Tensor]]) -> None:
        self._device = device
        self._fusion = Fusion(phases, device.fuses_epilogues)
        self._views: dict[Tensor, View] = {}
        self.steps: list[list[tuple[Step, str]]] = [[] for _ in phases]
        for self._phase, roots in enumerate(phases):
            for walk in self._fusion.passes:
                if walk.phase == self._phase:
                    self._emit(walk)
            for root in roots:
                self.view(root)

    def view(self, tensor: Tensor) -> View:
        """Where a stored tensor is."""
        tensor = resolve(tensor)
        if tensor not in self._views:
            self._views[tensor] = self._derive_view(tensor)
        return self._views[tensor]

    def _derive_view(self, tensor: Tensor) -> View:
        match tensor.op:
            case ops.Source(view) | ops.Assign((view, *_)):
                return view
            case ops.Table(values):
                view = self._device.new_view(tensor.shape)
                view.buffer.owner = ops.Table
                self._device.upload(view, values)
                return view
            case ops.Transpose(axes):
                return self.view(tensor.inputs[0]).transpose(axes)
            case ops.Narrow(axis, start):
                return self.view(tensor.inputs[0]).narrow(axis, start, tensor.shape[axis])
        source = self.view(tensor.inputs[0])
        if reshaped := source.reshape(tensor.shape):
            return reshaped
        plain = View.dense(source.shape)
        self.steps[self._phase].append((Map.copy(source, plain), tensor.origin))
        return View.dense(tensor.shape, buffer=plain.buffer)

    def _emit(self, walk: Pass) -> None:
        step: Step
        if (first := walk.primitive) is not None:
            if first in self._views:  # The primitive before it has done its work.
                return
            inputs, (op, last) = tuple(self.view(operand) for operand in first.inputs), self._with_reader(first)
            self._views[last] = output = View.dense(last.shape, self._device.result_order(op, last.ndim))
            step = Apply(op, inputs, output, self._map(walk) if walk.members else None)
        else:
            first, step = walk.members[0], self._map(walk)
        self.steps[self._phase].append((step, first.origin))

    def _with_reader(self, tensor: Tensor) -> tuple[ops.Primitive, Tensor]:
        """The operation to run and what it makes: the tensor's own, or one that includes its only reader."""
        assert isinstance(tensor.op, ops.Primitive)
        readers = self._fusion.readers[tensor]
        if len(readers) == 1 and tensor not in self._fusion.roots and (op := integers.joined(tensor, readers[0])):
            return op, readers[0]
        return tensor.op, tensor

    def _map(self, walk: Pass) -> Map:
        shape = domain(walk.members[0])
        code = _Code(list(walk.leaves))
        inputs = [self.view(leaf) for leaf in walk.leaves]
        order = self._order(walk, [view for view in inputs if view.shape == shape])
        results: list[tuple[int, Combine]] = []
        outputs: list[View] = []
        for member in walk.members:
            if isinstance(member.op, ops.Assign):
                results += [(code.value(operand), "store") for operand in operands(member)]
                outputs += member.op.targets
            elif isinstance(member.op, ops.Reduce):
                # Once broadcast, an empty result would look like a sum over nothing, which must be filled in.
                results.append((code.value(operands(member)[0]), member.op.how if member.size else "store"))
                outputs.append(self._allocate(member, order))
            elif member in self._fusion.roots or not self._fusion.users[member].issubset(walk.members):
                results.append((code.value(member), "store"))
                outputs.append(self._allocate(member, order))
        return Map(
            shape,
            Formula(tuple(code.instructions), tuple(results)),
            tuple(view.broadcast(shape) for view in inputs),
            tuple(code.constants),
            tuple(view.broadcast(shape) for view in outputs),
        )

    def _order(self, walk: Pass, large_inputs: list[View]) -> Order:
        """Channels-last where a primitive reads the result or an input already is; otherwise as the first input."""
        preferred = channels_last(len(domain(walk.members[0])))
        readers = [reader for member in walk.members for reader in self._fusion.readers[member]]
        feeds_images = any(isinstance(r.op, ops.Primitive) and operands(r)[0] in walk.members for r in readers)
        if feeds_images or not large_inputs or any(view.strides[1:2] == (1,) for view in large_inputs):
            return preferred
        return large_inputs[0].order

    def _allocate(self, tensor: Tensor, order: Order) -> View:
        view = View.dense(tensor.shape, order)
        for reader in self._fusion.readers[tensor]:
            if isinstance(reader.op, ops.Concat):
                axis, whole = reader.op.axis, self._views.setdefault(reader, View.dense(reader.shape, order))
                start = sum(part.shape[axis] for part in reader.inputs[: reader.inputs.index(tensor)])
                view = whole.narrow(axis, start, tensor.shape[axis])
        self._views[tensor] = view
        return view


class _Code:
    """The instructions of a formula, with each distinct one written once."""

    def __init__(self, leaves: list[Tensor]) -> None:
        self.instructions: dict[tuple[str, tuple[int, ...]], int] = {}
        self.constants: list[float] = []
        self._values = {leaf: self._add("input", index) for index, leaf in enumerate(leaves)}

    def _add(self, function: str, *arguments: int) -> int:
        return self.instructions.setdefault((function, arguments), len(self.instructions))

    def value(self, tensor: Tensor) -> int:
        if tensor not in self._values:
            match tensor.op:
                case ops.Scalar(0):
                    position = self._add("zero")
                case ops.Scalar(number):
                    position = self._add("constant", len(self.constants))
                    self.constants.append(number)
                case ops.Elementwise("copy"):
                    position = self.value(operands(tensor)[0])
                case ops.Elementwise(function):
                    position = self._add(function, *map(self.value, operands(tensor)))
            self._values[tensor] = position
        return self._values[tensor]
