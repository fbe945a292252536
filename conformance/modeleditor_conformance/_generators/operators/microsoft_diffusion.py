"""What onnxruntime's optimiser writes for a U-Net."""

from __future__ import annotations

import math

from . import MODERATE, Draft, generator
from .convolution import conv_shapes
from .linear import factors
from .microsoft import MICROSOFT
from .normalization import EPSILONS, samples


@generator("BiasAdd", domain=MICROSOFT)
def bias_add(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(3, 3)
    case.emit(case.array(shape, dtype, MODERATE), case.weights(shape[-1:], dtype), case.weights(shape, dtype))


@generator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(case: Draft) -> None:
    dtype, (batch, pixels, half) = case.type(), case.shape(3, 3, empty=False)
    case.emit(case.array((batch, pixels, 2 * half), dtype, MODERATE), case.weights((2 * half,), dtype))


@generator("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def group_norm(case: Draft) -> None:
    dtype, parameter_type, groups = case.type(), case.type("M"), case.pick((1, 2, 3, 4, 32))
    batch, channels, pixels = case.size(3), groups * case.between(1, 5), (case.size(9), case.size(9))
    channels_last = case.attribute("channels_last", 0, 1)
    case.attribute("epsilon", *EPSILONS)
    shape, flat = (
        (batch, *each, channels) if channels_last else (batch, channels, *each) for each in (pixels, (1, 1))
    )
    case.emit(
        samples(case, shape, dtype),
        *(case.weights((channels,), parameter_type) for _ in range(2)),
        skip=case.weights(case.pick((shape, flat, (batch, channels))), dtype) if case.has("skip") else None,
        bias=case.weights((channels,), dtype) if case.optional("bias") else None,
        groups=groups,
        activation=case.below(2),
        outputs=1 + case.optional("S"),
    )


@generator("NhwcConv", domain=MICROSOFT)
def channels_last_convolution(case: Draft) -> None:
    dtype, (shape, weights) = case.type(), conv_shapes(case)
    operands = factors(
        case,
        [(first, *rest, channels) for first, channels, *rest in (shape, weights)],
        dtype,
        math.prod(weights[1:]),
    )
    case.emit(*operands, case.weights(weights[:1], dtype) if case.flag() else None)
