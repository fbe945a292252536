"""The simplifier's rewriter: it writes at the model's own opset, keeps names, and watches the file's size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._graph.graphs import is_used
from modeleditor._graph.storage import SharedTensor
from modeleditor._inference.engine import Inference
from modeleditor._rewrites.budget import Budget, Cost, cost_of_windows, element_count
from modeleditor._rewrites.matching import operands
from modeleditor._rewrites.rewriter import Evaluator, Rewriter, UniqueNames, take_over

QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"})
_WIDENED_ELEMENTS, _DEQUANTISED_ELEMENTS = 1024, 1
_WINDOWED = ("Conv", "MaxPool", "AveragePool")
_NOT_WEIGHTS = (ir.DataType.BOOL, ir.DataType.INT32)  # masks and indices
_NORMALISATIONS = ("LayerNormalization", "RMSNormalization")


class _WantedNames(UniqueNames):
    """Clashes are settled at the end, when it is known which values are left."""

    def unique(self, wanted: str | None) -> str:
        return wanted or "value"


class Simplifier(Rewriter):
    def __init__(
        self, opsets: dict[str, int], budget: Budget, evaluator: Evaluator, skip: Collection[str], growth: int
    ) -> None:
        """`growth` is how many bytes one rewrite may add to the weights."""
        super().__init__(opsets, _WantedNames(), budget, evaluator)
        self.skip, self._growth = skip, growth
        self.fired: Counter[str] = Counter()
        self.faulty: set[ir.Node] = set()  # those that inference refuses, or cannot judge
        self._inference = Inference(opsets)

    def may_change(self, node: ir.Node) -> bool:
        """Tools find a quantised operator by the quantisers around it, so each keeps its own."""
        return node not in self.faulty and node.op_type not in QUANTISERS

    def accepts(self, node: ir.Node) -> bool:
        # These compute float16 in float32, so they would not overflow where the original does.
        if node.op_type in _NORMALISATIONS and node.outputs[0].dtype != ir.DataType.FLOAT:
            return False
        try:
            return self._inference.outputs(node) is not None
        except ModelError:
            return False

    def cost_of(self, node: ir.Node) -> Cost | None:
        """A file is simplified once and loaded often, so more is worth computing than in a session."""
        return cost_of_windows(node) if node.op_type in _WINDOWED else super().cost_of(node)

    def may_fold(self, node: ir.Node) -> bool:
        if not self.may_change(node) or _widens_a_weight(node):
            return False
        if node.op_type in ("Cast", "CastLike") and node.outputs[0].dtype == ir.DataType.STRING:
            return False  # each runtime spells numbers in its own way
        # Where the size follows from the data, as for NonZero, it is at most that of an index for each axis.
        most = sum((element_count(v) or 0) * len(v.shape or ()) for v in operands(node))
        size = sum(_bytes(element_count(value) or most, value) for value in node.outputs if value.name)
        return size <= self._growth or size <= self._growth + sum(
            _freed(value, node) for value in set(operands(node))
        )

    def may_store(self, size: int, replaced: ir.Value | None = None) -> bool:
        if replaced is not None and len(replaced.uses()) == 1 and not replaced.is_graph_output():
            size -= _bytes(element_count(replaced) or 0, replaced)
        return size <= self._growth and self.budget.spend(Cost(max(size, 0)))

    def redirect(self, old: ir.Value, new: ir.Value) -> bool:
        if not old.is_graph_output():
            old.replace_all_uses_with(new)
            return True
        producer = new.producer()
        if producer is None or producer.graph is not old.graph or new.is_graph_output():
            return False
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        take_over(new, old)
        return True

    def substitute(self, old: Sequence[ir.Value], nodes: Sequence[ir.Node], before: ir.Node) -> bool:
        """The last node also inherits the annotations of the one whose name it has."""
        last = nodes[-1]
        namesake = next((node for node in _near(before) if node.name == last.name), before)
        last.doc_string = namesake.doc_string
        last.metadata_props.update(namesake.metadata_props)
        for value, new in zip(old, last.outputs, strict=True):
            take_over(new, value)
        return super().substitute(old, nodes, before)

    def become_constants(
        self, node: ir.Node, arrays: Sequence[np.ndarray | None]
    ) -> dict[ir.Value, np.ndarray]:
        shared = [v.const_value for v in operands(node) if isinstance(v.const_value, SharedTensor)]
        old = {value.name: value for value in node.outputs}
        made = super().become_constants(node, arrays)
        for value, array in made.items():
            take_over(value, old[value.name])
            # A view of a mapped file or of the user's array needs the same guard.
            for tensor in shared:
                if value.dtype is not None and np.may_share_memory(array, tensor.numpy()):
                    value.const_value = SharedTensor(array, value.dtype, tensor.guard)
        self.fired["constant_folding"] += 1
        return made


def _near(node: ir.Node) -> list[ir.Node]:
    """The node and its producers, three deep."""
    found = level = [node]
    for _ in range(3):
        level = [
            maker for user in level for value in user.inputs[:2] if value and (maker := value.producer())
        ]
        found = found + level
    return found


def _bytes(count: int, value: ir.Value) -> int:
    return count * (64 if value.dtype in (None, ir.DataType.STRING) else value.dtype.bitwidth) // 8


def _freed(value: ir.Value, node: ir.Node) -> int:
    is_shared = value.is_graph_output() or any(user is not node for user, _ in value.uses())
    return 0 if is_shared or not is_used(value) else _bytes(element_count(value) or 0, value)


def _widens_a_weight(node: ir.Node) -> bool:
    if node.op_type not in ("Cast", "CastLike"):
        return False
    source = operands(node)[0]
    before, after = _bytes(8, source), _bytes(8, node.outputs[0])
    most = _DEQUANTISED_ELEMENTS if before <= 8 else _WIDENED_ELEMENTS
    return after > before and source.dtype not in _NOT_WEIGHTS and (element_count(source) or 0) > most
