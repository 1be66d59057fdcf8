"""An ONNX graph under construction, which works out at once whatever depends on constants alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from pycaffe_lite.extras import require

OPSET = 17
Axes = Sequence[int | str]  # A name stands for a length that is known only at run time.


class Builder:
    """Values are known by their names, which start with `scope`."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.onnx = require("onnx", "onnx")
        self.scope = ""
        self.constants: dict[str, np.ndarray] = {}
        self.producers: dict[str, Any] = {}  # The node that makes each value, oldest first.
        self._names = Counter(reserved)

    def constant(self, values: Any, dtype: type | None = None, kind: str = "constant") -> str:
        name = self._new_name(kind)
        self.constants[name] = np.asarray(values, dtype)
        return name

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(values, np.int64)

    def node(self, kind: str, *inputs: str, fold: bool = True, **attributes: Any) -> str:
        """Add an operator and return its output. Without `fold`, it stays even if all its inputs are constants."""
        name = self._new_name(kind)
        node = self.onnx.helper.make_node(kind, inputs, [name], name, **attributes)
        if fold and all(operand in self.constants for operand in inputs):
            evaluator = require("onnx.reference", "onnx").ReferenceEvaluator(node, opsets={"": OPSET})
            with np.errstate(all="ignore"):
                self.constants[name] = np.asarray(evaluator.run(None, {x: self.constants[x] for x in inputs})[0])
        else:
            self.producers[name] = node
        return name

    def model(self, name: str, inputs: Mapping[str, Axes], outputs: Mapping[str, tuple[str, Axes]]) -> Any:
        """The nodes that lead to `outputs`, which maps each public name to a value and its shape."""
        helper, renamed = self.onnx.helper, dict[str, str]()
        for public, (value, _) in outputs.items():
            is_free = value in self.producers and value not in renamed
            renamed[value if is_free else self.node("Identity", value, fold=False)] = public
        needed, nodes = set(renamed), []
        for value, node in reversed(self.producers.items()):
            if value in needed:
                needed.update(node.input)
                for names in (node.input, node.output):
                    names[:] = [renamed.get(old, old) for old in names]
                nodes.append(node)
        float32 = self.onnx.TensorProto.FLOAT
        graph = helper.make_graph(
            nodes[::-1],
            name,
            [helper.make_tensor_value_info(public, float32, axes) for public, axes in inputs.items()],
            [helper.make_tensor_value_info(public, float32, axes) for public, (_, axes) in outputs.items()],
            [self.onnx.numpy_helper.from_array(array, x) for x, array in self.constants.items() if x in needed],
        )
        return helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="pycaffe-lite",
            producer_version=version("pycaffe-lite"),
        )

    def _new_name(self, kind: str) -> str:
        name = stem = f"{self.scope}/{kind}"
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 1
        return name
