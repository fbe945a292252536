"""What onnxruntime's optimiser writes for a U-Net."""

from __future__ import annotations

from . import MODERATE, Draft, generator
from .microsoft import MICROSOFT


@generator("BiasAdd", domain=MICROSOFT)
def bias_add(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(3, 3)
    case.emit(case.array(shape, dtype, MODERATE), case.weights(shape[-1:], dtype), case.weights(shape, dtype))
