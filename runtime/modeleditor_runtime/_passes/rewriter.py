"""What passes use to read and change the graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor import ModelError
from modeleditor.internal import (
    as_tensor,
    is_used,
    require_densifiable,
    require_expandable,
    tensors_in_use,
    walk,
)

from .._errors import InvalidGraph
from .._graph.lowering import OPSET, lower_node
from .._interface.fused import DOMAIN
from .._interface.lineup import Lineup
from .._interface.node import Node
from .budget import Budget
from .copying import UniqueNames, working_copy


class Rewriter:
    def __init__(
        self,
        source: ir.Model,
        overridden: Collection[str],
        providers: Lineup,
        forced_to_cpu: Collection[str],
    ) -> None:
        tensors = list(tensors_in_use(source))
        try:
            require_expandable(source)
            require_densifiable(tensors)
        except ModelError as error:
            raise InvalidGraph(str(error)) from None
        self.budget = Budget(tensors)
        self.merged_bytes = 0  # of the weights that `merge_projections` has copied
        self.names = UniqueNames()
        self.model = working_copy(source, overridden, self.names)
        self.opsets = self.model.opset_imports
        self.providers = providers
        self.forced_to_cpu = forced_to_cpu

    def lower(self, node: ir.Node) -> Node:
        return lower_node(node, self.opsets)

    def constant(self, array: np.ndarray, hint: str | None) -> ir.Value:
        value = ir.Value(name=self.names.unique(hint))
        set_constant(value, array)
        return value

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        like: Sequence[ir.Value],
        name: str | None,
        domain: str = "",
        opset: int | None = None,
    ) -> ir.Node:
        """A new node, in no graph yet, whose outputs have the types and shapes of `like`."""
        outputs = [ir.Value(name=self.names.unique(v.name), type=v.type, shape=v.shape) for v in like]
        node = ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, name=name)
        node.meta[OPSET] = opset
        return node

    def substitute(self, old: Sequence[ir.Value], nodes: Sequence[ir.Node], before: ir.Node) -> bool:
        """Let the last of `nodes` compute `old`, if the first provider claims them all."""
        if not all(map(self._is_claimed, nodes)):
            for node in nodes:
                detach(node)
            return False
        assert before.graph is not None
        before.graph.insert_before(before, nodes)
        for value, new in zip(old, nodes[-1].outputs, strict=True):
            self.redirect(value, new)
        for value in old:
            remove_if_unused(value.producer())
        return True

    def _is_claimed(self, node: ir.Node) -> bool:
        provider = self.providers.preferred
        # Our own fused operators have no schema from which to work out their shapes.
        return not (node.domain == DOMAIN and provider.fixed_shapes) and not provider.decline(
            self.lower(node)
        )

    def redirect(self, old: ir.Value, new: ir.Value) -> bool:
        """Point every use of `old` at `new`. False if `old` must stay, as a graph output of its own."""
        if not old.is_graph_output():
            old.replace_all_uses_with(new)
            return True
        producer = new.producer()
        if producer is None or producer.graph is not old.graph or new.is_graph_output():
            for user, index in old.uses():
                user.replace_input_with(index, new)
            return False
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        old.name, new.name = new.name, old.name
        return True

    def become_constants(
        self, node: ir.Node, arrays: Sequence[np.ndarray | None]
    ) -> dict[ir.Value, np.ndarray]:
        """Remove the node, and put constants with these values in the place of its outputs."""
        made = {}
        for old, array in zip(node.outputs, arrays, strict=False):
            if array is not None and old.name:
                new = ir.Value(name=old.name)
                set_constant(new, array)
                made[new] = array
                old.replace_all_uses_with(new, replace_graph_outputs=True)
        remove_if_unused(node)
        return made


def set_constant(value: ir.Value, array: np.ndarray) -> None:
    value.const_value = as_tensor(array, value.name)
    value.type, value.shape = ir.TensorType(value.const_value.dtype), ir.Shape(array.shape)


def detach(node: ir.Node) -> None:
    """Make the node, and those in its bodies, stop counting as users of their inputs."""
    for inner in walk([node]):
        for index in range(len(inner.inputs)):
            inner.replace_input_with(index, None)


def remove_if_unused(start: ir.Node | None) -> None:
    """Remove a node that nothing reads, and then those that only it read."""
    pending = [start]
    while pending:
        node = pending.pop()
        if node is None or node.graph is None or any(map(is_used, node.outputs)):
            continue
        pending += (value.producer() for value in node.inputs if value is not None)
        detach(node)
        node.graph.remove(node)
