"""Convolutions."""

from __future__ import annotations

from typing import Any

from ..._interface.fused import DOMAIN
from ..._operators.kernels import attributes_of
from ..kernels.products.conv import channels_last_layout, convolve, convolve_transposed
from ..shaders.elements import FLOATS
from ..tracing import Builder, Packed, Tensor, View, operator

_PACKS = {1: lambda node, weight: channels_last_layout(weight)}


@operator("Conv", types=FLOATS, packs=_PACKS)
@operator("FusedConv", domain=DOMAIN, types=FLOATS, packs=_PACKS)
@attributes_of(convolve)
def conv(
    b: Builder, x: View, weight: View | Packed, bias: View | None = None, *operands: View, **attributes: Any
) -> Tensor:
    return convolve(b, x, weight, bias, operands, **attributes)


operator("ConvTranspose", types=FLOATS)(convolve_transposed)
