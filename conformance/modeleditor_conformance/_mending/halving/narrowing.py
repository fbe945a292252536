"""A model's nodes and weights that may be narrow or wide, and what any such choice does to its values."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor import Model
from modeleditor.internal import (
    Retyping,
    editable,
    fed_inputs,
    reads_any_type,
    retyped,
    retyping,
    subgraphs,
    walk,
)

from ..._check.ideal import Compute, Operands, Run, Step, is_real
from ..._check.specimen import Specimen, is_constant
from ..._oracle.estimate import FLOAT64, Array, Estimate
from ..._oracle.precision import precision_of

Item = ir.Node | ir.Value
"""A node, or a large weight. Either may be kept wide."""

# A smaller weight saves less than a Cast costs.
_LARGE_ELEMENTS = 128


class Narrowing:
    """The model has one of the two types. A choice is the set of items that are wide."""

    def __init__(self, specimen: Specimen, narrow: ir.DataType, wide: ir.DataType, *, lowers: bool) -> None:
        self.specimen, self.lowers = specimen, lowers
        self.narrow, self.wide = narrow.numpy(), wide.numpy()
        self.precision = precision_of(self.narrow, "ieee")
        self._source, self._target = (wide, narrow) if lowers else (narrow, wide)
        self.nodes: dict[ir.Node, Retyping] = {}
        self.fixed: dict[ir.Node, str] = {}
        """The nodes that cannot change type, and why."""
        self._control: dict[ir.Node, Retyping] = {}
        for node in specimen.listed:
            found = retyping(node, specimen.opsets, self._source, self._target)
            if isinstance(found, str):
                self.fixed[node] = found
            elif found:
                (self._control if subgraphs(node) else self.nodes)[node] = found
        defaults = set(fed_inputs(specimen.graph))
        read = dict.fromkeys(value for node in specimen.listed for value in node.inputs if value)
        self._weights = {
            value: tensor
            for value in read
            if (value.const_value is not None or ((maker := value.producer()) and is_constant(maker)))
            and value not in defaults
            and not value.is_graph_output()
            and (tensor := ir.convenience.get_const_tensor(value)) is not None
            and tensor.dtype == self._source
        }
        self.weights = {
            value: size
            for value, tensor in self._weights.items()
            if lowers and (size := math.prod(tensor.shape.numpy())) > _LARGE_ELEMENTS
        }
        """The large ones, with their numbers of elements. They are stored narrow whoever reads them."""
        self.defaults = [value for value in defaults if value.const_value is not None and value.dtype == wide]
        self._converted = functools.cache(self._convert)

    def is_subject(self, estimate: Estimate | None) -> bool:
        return is_real(estimate) and estimate is not None and estimate.dtype == self._source.numpy()

    def narrowed(self, x: Estimate) -> Estimate:
        """As a GPU may hold it, with subnormal numbers flushed to zero."""
        value = x.value.astype(self.narrow).astype(FLOAT64)
        return Estimate(np.where(np.abs(value) < self.precision.smallest_normal, 0.0, value), x.dtype)

    def widely(self, node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        """The step of the model with every node wide."""
        return [self._stored(result, is_narrow=node in self.fixed) for result in compute(operands)]

    def _stored(self, x: Estimate, *, is_narrow: bool) -> Estimate:
        if not is_real(x):
            return x
        dtype = self.wide if self.is_subject(x) and not is_narrow else x.dtype
        return Estimate(x.value.astype(dtype).astype(FLOAT64), x.dtype)

    def step(self, kept: Collection[Item]) -> Step:
        def operand(node: ir.Node, index: int, x: Any) -> Any:
            value = node.inputs[index]
            if node in self.nodes and node not in kept and index in self.nodes[node].inputs:
                return self.narrowed(x)
            if value in self.weights and value not in kept:
                return Estimate(self._converted(value).astype(FLOAT64), x.dtype)
            return x

        def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            given = [operand(node, index, x) for index, x in enumerate(operands)]
            if node not in self.nodes or node in kept:
                return self.widely(node, given, compute)
            positions = self.nodes[node].outputs
            return [self.narrowed(x) if i in positions else x for i, x in enumerate(compute(given))]

        return step

    def _convert(self, weight: ir.Value) -> Array:
        with np.errstate(over="ignore"):
            return Run(self.specimen).read(weight).value.astype(self._target.numpy())

    def moved(self, kept: Collection[Item]) -> dict[ir.Node, Retyping]:
        """The nodes that change type. What a loop carries stays wide, or becomes so beside a raised node."""
        moved = {node: found for node, found in self.nodes.items() if (node in kept) != self.lowers}
        for node, found in () if self.lowers else self._control.items():
            makers = (value.producer() for value in node.inputs if value)
            readers = (reader for value in node.outputs for reader, _ in value.uses())
            if any(other in moved for other in (*walk([node]), *makers, *readers)):
                moved[node] = found
        return moved

    def build(self, kept: Collection[Item]) -> Model:
        moved = self.moved(kept)

        def is_stored_anew(weight: ir.Value) -> bool:
            if weight in self.weights:
                return weight not in kept
            uses = [(node, index) for node, index in weight.uses() if not reads_any_type(node, index)]
            is_small = math.prod(self._weights[weight].shape.numpy()) <= _LARGE_ELEMENTS
            is_only_for_moved = all(node in moved and index in moved[node].inputs for node, index in uses)
            return is_small and is_only_for_moved and len(uses) == len(weight.uses())

        weights = {weight: self._converted(weight) for weight in self._weights if is_stored_anew(weight)}
        return editable(retyped(self.specimen.model, moved, weights, self._source, self._target))
