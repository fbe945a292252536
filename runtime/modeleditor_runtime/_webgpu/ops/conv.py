"""Convolutions."""

from __future__ import annotations

from typing import Any

from ..._interface.fused import DOMAIN
from ..kernels.products.conv import Sizes, channels_last_layout, convolve, convolve_transposed
from ..shaders.elements import FLOATS
from ..tracing.builder import Builder
from ..tracing.registry import operator
from ..tracing.tensors import Packed, Tensor, View

_PACKS = {1: lambda node, weight: channels_last_layout(weight)}


@operator("Conv", types=FLOATS, packs=_PACKS)
@operator("FusedConv", domain=DOMAIN, types=FLOATS, packs=_PACKS)
def conv(
    b: Builder, x: View, weight: View | Packed, bias: View | None = None, *operands: View, **attributes: Any
) -> Tensor:
    return convolve(b, x, weight, bias, operands=operands, **attributes)


@operator("ConvTranspose", types=FLOATS)
def conv_transpose(
    b: Builder,
    x: View,
    weight: View,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sizes = None,
    group: int = 1,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    return convolve_transposed(
        b,
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        output_padding=output_padding,
        output_shape=output_shape,
        pads=pads,
        strides=strides,
    )
