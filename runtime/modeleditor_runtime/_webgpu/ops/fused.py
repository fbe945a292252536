"""Chains of elementwise operators that the fusion passes merged."""

from __future__ import annotations

from ..._interface.fused import DOMAIN
from ..kernels.fusion import chain
from ..shaders.elements import FLOATS
from ..tracing import Builder, Tensor, View, operator


@operator("Elementwise", domain=DOMAIN, types=FLOATS)
def elementwise(b: Builder, first: View, *others: View, steps: str = "[]") -> Tensor:
    return chain(steps, others).apply(b, first, first.dtype)
