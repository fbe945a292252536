"""What onnxruntime's optimiser writes for a U-Net, from its schemas. Images have their channels last."""

from __future__ import annotations

from .microsoft import MICROSOFT
from .registry import Array, define


@define(MICROSOFT + "BiasAdd")
def bias_add(x: Array, bias: Array, skip: Array) -> Array:
    return x + bias + skip
