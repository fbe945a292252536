"""One node with its actual inputs: all that a bound or a ruling looks at."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from .._claims.claims import Precision as Claimed
from . import definitions
from .estimate import Array, Estimate, distance, map_tensors
from .evaluators import Evaluator, by_definition
from .operation import Operation
from .precision import Arithmetic, Precision, precision_of


@dataclass(slots=True)
class Site:
    node: Operation
    inputs: list[Any]
    """An `Estimate` for each input; None for an omitted one."""
    arithmetic: Arithmetic
    in_graph: bool
    """Other nodes stand beside this one, so an optimiser may merge them or keep extra precision."""
    evaluator: Evaluator = by_definition
    """It gives the results, and whatever a bound asks for: a faulty kernel must not widen a bound either."""
    claimed: Claimed = "float32"
    results: list[Any] = field(default_factory=list)
    dtypes: list[Any] = field(default_factory=list)
    """The declared element type of each result."""
    shape_open: bool = False
    may_be_flat: bool = False
    undefined: str | None = None
    """Why a target may refuse to run this node at all."""

    @property
    def operator(self) -> str:
        return self.node.operator

    @property
    def result(self) -> Array:
        return self.results[0]

    @property
    def precision(self) -> Precision:
        """That of the first result."""
        return precision_of(self.dtypes[0], self.arithmetic)

    @property
    def values(self) -> list[Any]:
        return [None if given is None else given.value for given in self.inputs]

    @property
    def is_exact(self) -> bool:
        return all(given is None or given.is_exact for given in self.inputs)

    def input(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def given(self, indices: Sequence[int] | None = None) -> dict[int, Estimate]:
        """Those of the inputs at `indices` (by default, all) that are not omitted."""
        wanted = range(len(self.inputs)) if indices is None else indices
        return {index: self.inputs[index] for index in wanted if self.input(index) is not None}

    def exact_apart_from(self, indices: Any) -> bool:
        return all(given.is_exact for index, given in self.given().items() if index not in indices)

    def attribute(self, name: str, default: Any = None) -> Any:
        if name in self.node.attributes:
            return self.node.attributes[name]
        return _defaults(self.node.op_type, self.node.domain, self.node.version).get(name, default)

    def run(self, replacements: Mapping[int, Any], **attributes: Any) -> list[Any]:
        """Evaluate the node with some inputs, and perhaps some attributes, replaced."""
        node = self.node
        if attributes:
            node = dataclasses.replace(node, attributes={**node.attributes, **attributes})
        values = self.values
        for index, value in replacements.items():
            values[index] = map_tensors(np.asarray, value)
        return [map_tensors(np.asarray, result) for result in self.evaluator(node, values)]

    def swing(self, moved: Callable[[int], Mapping[int, Any]]) -> Array:
        """How far the result goes when the inputs are replaced by `moved(-1)` or by `moved(1)`."""
        low, high = (distance(self.result, self.run(moved(sign))[0]) for sign in (-1, 1))
        return np.maximum(low, high)

    def as_operator(self, op_type: str, version: int) -> Site:
        """Another operator's node, with these inputs and attributes."""
        node = dataclasses.replace(self.node, op_type=op_type, version=version)
        other = dataclasses.replace(self, node=node)
        other.results = other.run({})
        return other


@functools.cache
def _defaults(op_type: str, domain: str, version: int) -> dict[str, Any]:
    if not onnx.defs.has(op_type, version, domain):
        return definitions.defaults_of(f"{domain}.{op_type}".lstrip("."))
    defaults = {}
    for name, attribute in onnx.defs.get_schema(op_type, version, domain).attributes.items():
        if attribute.default_value.type:
            value = onnx.helper.get_attribute_value(attribute.default_value)
            defaults[name] = value.decode() if isinstance(value, bytes) else value
    return defaults
