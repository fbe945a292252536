"""Layer and RMS normalisation, with com.microsoft's forms that first add a skip connection."""

from __future__ import annotations

from typing import Any

from ..._operators.kernels import attributes_of
from ..._operators.operands import axis_index, require_shape
from ..kernels.map import elementwise
from ..kernels.rows import normalize
from ..shaders.elements import F32, FLOATS, DType
from ..tracing import Builder, Node, Tensor, View, operator


def _statistics_type(node: Node, positions: slice) -> DType | None:
    """The type of the mean and the inverse deviation, if the node has outputs for them."""
    named = zip(node.outputs[positions], node.output_types[positions], strict=True)
    return next((value_type.dtype for name, value_type in named if name and value_type), None)


def _double_statistics(node: Node) -> str | None:
    return "statistics in float64 are not supported" if node.attributes.get("stash_type") == 11 else None


@operator("LayerNormalization", types=FLOATS, declines=_double_statistics)
def layer_normalization(
    b: Builder,
    x: View,
    scale: View,
    bias: View | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> tuple[Tensor, ...]:
    statistics = _statistics_type(node, slice(1, 3))
    return normalize(b, x, axis_index(axis, x.ndim), scale, bias, epsilon, statistics=statistics)


@operator("RMSNormalization", types=FLOATS, declines=_double_statistics)
@operator("SimplifiedLayerNormalization", types=FLOATS, declines=_double_statistics)
def rms_normalization(
    b: Builder,
    x: View,
    scale: View,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: Node,
) -> tuple[Tensor, ...]:
    axis, statistics = axis_index(axis, x.ndim), _statistics_type(node, slice(1, 2))
    results = normalize(
        b, x, axis, scale, None, epsilon, center=False, dtype=scale.dtype, statistics=statistics
    )
    return results[::2]


@operator("SkipLayerNormalization", domain="com.microsoft", types=FLOATS)
def skip_layer_normalization(
    b: Builder,
    x: View,
    skip: View,
    gamma: View,
    beta: View | None = None,
    bias: View | None = None,
    *,
    epsilon: float = 1e-12,
    node: Node,
) -> tuple[Tensor | None, ...]:
    require_shape(bias, "bias", x.shape[-1:])
    operands = {"x": x, "skip": skip} | ({} if bias is None else {"bias": bias})
    total = elementwise(b, " + ".join(operands), F32, operands, shape=x.shape)
    statistics = _statistics_type(node, slice(1, 3))
    axis, center = axis_index(-1, x.ndim), node.op_type == "SkipLayerNormalization"
    y, *moments = normalize(
        b, total, axis, gamma, beta, epsilon, center=center, dtype=x.dtype, statistics=statistics
    )
    if len(node.outputs) > 3 and x.dtype != F32:
        total = elementwise(b, "total", x.dtype, {"total": total})
    return (y, *moments, total) if moments else (y, None, None, total)


@operator("SkipSimplifiedLayerNormalization", domain="com.microsoft", types=FLOATS)
@attributes_of(skip_layer_normalization)
def skip_rms_normalization(
    b: Builder, x: View, skip: View, gamma: View, bias: View | None = None, **attributes: Any
) -> tuple[Tensor | None, ...]:
    return skip_layer_normalization(b, x, skip, gamma, None, bias, **attributes)
