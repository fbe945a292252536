"""The flat, graph-free form in which providers see a node."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, slots=True)
class ValueType:
    """What is known of a value before any run."""

    kind: Literal["tensor", "sequence", "optional", "map", "unknown"] = "unknown"
    dtype: np.dtype[Any] | None = None
    """The innermost element type; `object` for strings."""
    shape: tuple[int | None, ...] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    name: str
    domain: str
    op_type: str
    version: int
    """The opset in which the operator last changed, at or below the model's."""
    inputs: tuple[str, ...]
    """Value names; "" stands for an omitted one, and none of those trails. Likewise `outputs`."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    """Those the model sets, as int, float, str, array, or a tuple of these."""
    input_types: tuple[ValueType | None, ...]
    output_types: tuple[ValueType | None, ...]
    shape_arithmetic: bool = False
    """The outputs follow from shapes and constants alone, so the host computes them once per plan."""
    constants: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    """The values of the inputs that are constant, by name. To keep the node is to keep these."""

    @property
    def reads_only_shape(self) -> bool:
        return self.op_type in ("Shape", "Size") and not self.domain

    def __str__(self) -> str:
        return f"{self.op_type} node {self.name!r}"
