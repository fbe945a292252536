"""A session's rewriter, which accepts what the preferred provider claims."""

from __future__ import annotations

from collections.abc import Collection

import onnx_ir as ir

from modeleditor import ModelError
from modeleditor.internal import (
    Budget,
    Rewriter,
    UniqueNames,
    operands,
    require_densifiable,
    require_expandable,
    tensors_in_use,
)

from .._errors import InvalidGraph
from .._graph.lowering import find_kernel, lower_node
from .._interface.fused import DOMAIN
from .._interface.lineup import Lineup
from .._interface.node import Node
from .copying import working_copy

PRODUCTS = ("Conv", "MatMul", "Gemm")


def _feeds_a_product(node: ir.Node) -> bool:
    """Whether it dequantises weights for a product whose other factor is dequantised too."""

    def is_dequantizer(node: ir.Node | None) -> bool:
        return node is not None and (node.domain, node.op_type) == ("", "DequantizeLinear")

    return is_dequantizer(node) and any(
        user.op_type in PRODUCTS and index == 1 and is_dequantizer(operands(user)[0].producer())
        for user, index in node.outputs[0].uses()
    )


class SessionRewriter(Rewriter):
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
        names = UniqueNames()
        self.model = working_copy(source, overridden, names)
        super().__init__(self.model.opset_imports, names, Budget(tensors), find_kernel)
        self.merged_bytes = 0  # of the weights that `merge_projections` has copied
        self.providers = providers
        self.defers_weights = False
        """Whether quantised weights stay as they are, for integer kernels."""
        self.deferred: list[ir.Node] = []
        self.forced_to_cpu = set(forced_to_cpu)

    def lower(self, node: ir.Node) -> Node:
        return lower_node(node, self.opsets)

    def may_change(self, node: ir.Node) -> bool:
        return node.name not in self.forced_to_cpu

    def may_fold(self, node: ir.Node) -> bool:
        if self.defers_weights and _feeds_a_product(node):
            self.deferred.append(node)
            return False
        return True

    def accepts(self, node: ir.Node) -> bool:
        provider = self.providers.preferred
        if node.domain == DOMAIN and provider.fixed_shapes:
            return False  # it has no schema from which to work out its shapes
        return not provider.decline(self.lower(node))
