"""One test case: a model, and what to feed it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import onnx


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """A valid, self-contained model with its inputs.

    Attributes:
        label: An operator name, "<domain>.<operator>", "graph", "fusion:<pattern>" or "rewrite:<pattern>".
        model: The model. Its weights are inline.
        feeds: A value for each graph input.
        warmup_feeds: Valid feeds of other shapes for the same model, or None.
        features: What the case reaches, such as "empty", "nan" or "rank:5".
        dtype: The NumPy name of the main element type.
        opset: The imported version of the operator's domain.
    """

    label: str
    model: onnx.ModelProto
    feeds: dict[str, Any]
    warmup_feeds: dict[str, Any] | None = None
    features: frozenset[str] = frozenset()
    dtype: str = ""
    opset: int = 0

    def __repr__(self) -> str:
        operators = " ".join(node.op_type for node in self.model.graph.node)
        shapes = {name: getattr(value, "shape", type(value).__name__) for name, value in self.feeds.items()}
        return f"<Case {self.label}, opset {self.opset}, {self.dtype}: {operators} on {shapes}>"
