"""Conversions between element types."""

from __future__ import annotations

from ..kernels.map import Operand, cast, elementwise
from ..kernels.typed import output_type
from ..shaders.elements import BOOL, ELEMENTS, REALS, STORABLE, U8
from ..tracing import Builder, Node, Tensor, View, operator


@operator("Cast", since=6, types=REALS)
def cast_to(
    b: Builder, x: View, *, node: Node, to: int, saturate: int = 1, round_mode: str = "up"
) -> Operand:
    return cast(b, x, output_type(node), saturate, round_mode)


@operator("CastLike", types=REALS)
def cast_like(b: Builder, x: View, like: View, *, saturate: int = 1, round_mode: str = "up") -> Operand:
    return cast(b, x, like.dtype, saturate, round_mode)


@operator("BitCast", types={dtype for dtype in STORABLE if not dtype.name.startswith("float6_")})
def bit_cast(b: Builder, x: Tensor, *, node: Node, to: int) -> Tensor:
    dtype = output_type(node)
    if ELEMENTS[dtype].bits != x.element.bits:
        raise ValueError(f"the bits of {x.dtype} cannot be read as {dtype}")
    if dtype == BOOL:
        return elementwise(b, "min(x, 1u)", BOOL, {"x": b.reinterpret(x, U8, x.shape)})
    return b.reinterpret(x, dtype, x.shape)
