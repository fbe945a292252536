"""Chains of elementwise operators that the fusion passes merged."""

from __future__ import annotations

from ..._fused import DOMAIN
from ..builder import Builder
from ..elements import FLOATS
from ..kernels.fusion import chain
from ..registry import operator
from ..tensors import Tensor, View


@operator("Elementwise", domain=DOMAIN, types=FLOATS)
def elementwise(b: Builder, first: View, *others: View, steps: str = "[]") -> Tensor:
    return chain(steps, others).apply(b, first, first.dtype)
