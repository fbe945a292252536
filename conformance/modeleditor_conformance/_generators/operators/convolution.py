"""Convolution and pooling."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..networks import CONVOLUTIONS, POOLS, TRANSPOSED_CONVOLUTIONS, Layer
from ..types import INT64, is_float, is_integer
from ..windows import Window, draw_window, per_axis, spatial_rank
from . import ANY, MODERATE, ORDERED, Draft, Shape, generator
from .linear import factors
from .normalization import image_shape

# Input channels, output channels, groups and kernel size, as in image networks: fast paths begin here.
_NETWORK_LAYERS = (
    (3, 32, 1, 7),
    (32, 32, 1, 3),
    (64, 64, 1, 3),
    (64, 72, 1, 1),
    (130, 64, 1, 1),
    (48, 48, 48, 3),
    (40, 40, 40, 5),
    (64, 64, 4, 3),
)


def batch_size(case: Draft) -> int:
    return 0 if case.one_in(25) else case.size(3)


def channel_groups(case: Draft) -> tuple[int, int, int]:
    """The number of groups, and each group's input and output channels."""
    form = case.below(6)
    if form == 4:  # depthwise
        return case.pick((2, 3, 4, 5, 8, 17)), 1, case.pick((1, 1, 2))
    sizes = (1, 2, 3, 4, 4, 5, 8, 9, 16, 33)[: 7 if form == 5 else 10]
    return case.between(2, 3) if form == 5 else 1, case.pick(sizes), case.pick(sizes)


def _layer_input(case: Draft, layer: Layer) -> Shape:
    return (case.pick((1, 1, 1, 2)), layer.inputs, *layer.sizes)


def conv_layer(case: Draft) -> tuple[Shape, Shape, dict[str, Any]]:
    """The shapes of the input and the weights, and the attributes."""
    if layer := case.real(CONVOLUTIONS):
        weights = (layer.outputs, layer.inputs // layer.groups, *layer.window)
        return _layer_input(case, layer), weights, layer.attributes | {"group": layer.groups}
    if case.one_in(16):
        case.features.add("network-size")
        inputs, outputs, groups, kernel = case.pick(_NETWORK_LAYERS)
        sizes = per_axis(case, 2, (7, 8, 14, 15, 28))
        attributes = {"pads": [kernel // 2] * 4, "strides": [case.pick((1, 1, 2))] * 2, "group": groups}
        return (case.size(2), inputs, *sizes), (outputs, inputs // groups, kernel, kernel), attributes
    window = draw_window(case, spatial_rank(case))
    groups, inputs, outputs = channel_groups(case)
    shape = (batch_size(case), groups * inputs, *window.sizes)
    weights = (groups * outputs, inputs, *window.kernel)
    return shape, weights, window.attributes | {"group": groups if groups > 1 else None}


def conv_shapes(case: Draft) -> tuple[Shape, Shape]:
    """The shapes of the input and the weights. Sets the attributes."""
    if case.is_large(100):
        case.attributes["pads"] = [1, 1, 1, 1]
        return (1, 2, 1030, 1021), (4, 2, 3, 3)
    shape, weights, attributes = conv_layer(case)
    case.attributes |= attributes
    case.attribute("kernel_shape", list(weights[2:]))
    return shape, weights


@generator("Conv")
def conv(case: Draft) -> None:
    dtype, (shape, weights) = case.type(), conv_shapes(case)
    bias = case.weights(weights[:1], dtype) if case.flag() else None
    case.emit(*factors(case, [shape, weights], dtype, math.prod(weights[1:])), bias)


@generator("ConvTranspose")
def conv_transpose(case: Draft) -> None:
    dtype, rank = case.type(), spatial_rank(case)
    if layer := case.real(TRANSPOSED_CONVOLUTIONS):
        case.attributes |= layer.attributes | {"group": layer.groups}
        return case.emit(
            case.array(_layer_input(case, layer), dtype),
            case.weights((layer.inputs, layer.outputs // layer.groups, *layer.window), dtype),
            case.weights((layer.outputs,), dtype) if case.flag() else None,
        )
    groups, inputs, outputs = channel_groups(case)
    sizes = [case.size(9 if rank < 3 else 3) for _ in range(rank)]
    kernel, strides = per_axis(case, rank, (1, 2, 3, 3, 4)), per_axis(case, rank, (1, 2, 2, 3))
    dilations = per_axis(case, rank, (2, 1)) if case.one_in(4) else [1] * rank
    # Version 1 splits automatic padding one way by its text and the other way in every runtime.
    mode = case.pick(
        ("", "pads", "pads", "VALID", "SAME_UPPER", "SAME_LOWER", "output_shape")[
            : 7 if case.version >= 11 else 4
        ]
    )
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    if mode.startswith("SAME"):
        strides = [min(pair) for pair in zip(strides, extents, strict=True)]
    extra = [case.below(stride) for stride in strides] if case.flag() else None
    full = [strides[i] * (sizes[i] - 1) + extents[i] + (extra[i] if extra else 0) for i in range(rank)]
    if mode == "pads":
        case.attributes["pads"] = [min(case.below(3), (size - 1) // 2) for size in full * 2]
    elif mode == "output_shape":
        case.attributes["output_shape"] = [max(size - case.below(4), sizes[i]) for i, size in enumerate(full)]
    elif mode:
        case.attributes["auto_pad"] = mode
    case.attribute("kernel_shape", kernel)
    data = case.array((batch_size(case), groups * inputs, *sizes), dtype, MODERATE)
    case.emit(
        data,
        case.weights((groups * inputs, outputs, *kernel), dtype),
        case.weights((groups * outputs,), dtype) if case.flag() else None,
        strides=strides if max(strides) > 1 else None,
        dilations=dilations if max(dilations) > 1 else None,
        output_padding=extra,
        group=groups if groups > 1 else None,
    )


@generator("DeformConv")
def deform_conv(case: Draft) -> None:
    dtype, window = case.type(), draw_window(case, 2, automatic=False)
    groups, offset_groups, batch = case.between(1, 2), case.between(1, 2), case.size(2)
    inputs, outputs = offset_groups * case.between(1, 2), groups * case.between(1, 3)
    taps = offset_groups * math.prod(window.kernel)
    case.attribute("kernel_shape", list(window.kernel))
    case.emit(
        case.weights((batch, groups * inputs, *window.sizes), dtype),
        case.weights((outputs, inputs, *window.kernel), dtype),
        case.array((batch, 2 * taps, *window.outputs), dtype, ("ties", "small", "normal")),
        case.weights((outputs,), dtype) if case.flag() else None,
        case.uniform((batch, taps, *window.outputs), 0, 1, dtype) if case.flag() else None,
        group=groups,
        offset_group=offset_groups,
        **window.attributes,
    )


@generator("CausalConvWithState")
def causal_conv(case: Draft) -> None:
    dtype, (batch, channels, length) = case.type(), case.shape(3, 3, empty=False, budget=600)
    kernel = case.between(1, 5)
    history = (kernel - 1) * (case.attribute("dilation", 2, 3) or 1)
    case.attribute("activation", "silu", "swish", "none")
    case.emit(
        case.array((batch, channels, length), dtype, MODERATE),
        case.weights((channels, 1, kernel), dtype),
        case.weights((channels,), dtype) if case.flag() else None,
        case.weights((batch, channels, history), dtype) if case.flag() else None,
        outputs=2,
    )


@generator("MaxPool", "AveragePool", "LpPool")
def pool(case: Draft) -> None:
    dtype = case.type()
    if layer := case.real(POOLS):
        case.attribute("ceil_mode", 0, 1)
        window = Window(layer.sizes, layer.window, (), layer.attributes)
        batch, channels, *_ = _layer_input(case, layer)
    elif case.is_large(100):
        window = Window((1030, 1021), (2, 2), (1029, 1020), {})
        batch, channels = 1, 4
    else:
        window = draw_window(
            case,
            spatial_rank(case),
            pooling=True,
            dilated=case.has("dilations"),
            ceil=case.has("ceil_mode"),
        )
        batch, channels = batch_size(case), case.size(9)
    case.attribute("count_include_pad", 1, 1, 0)
    case.attribute("p", 1, 3)
    indexed = case.optional("Indices")
    shape = (batch, channels, *window.sizes)
    if indexed:
        # Which of two equal maxima is reported is not defined, so neighbours differ.
        case.attribute("storage_order", 1)
        count = math.prod(shape)
        distinct = (
            case.rng().permutation(count) if is_float(dtype) and count < 256 else np.arange(count) * 37 % 251
        )
        data = (distinct - (0 if dtype.kind == "u" else 125)).astype(dtype).reshape(shape)
    else:
        data = case.array(shape, dtype, ORDERED if case.op_type == "MaxPool" or is_integer(dtype) else ANY)
    case.emit(data, kernel_shape=list(window.kernel), outputs=1 + indexed, **window.attributes)


@generator("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(case: Draft) -> None:
    dtype, shape = case.type(), image_shape(case)
    case.attribute("p", 1, 3)
    case.emit(case.array(shape, dtype, ORDERED))


@generator("MaxUnpool")
def max_unpool(case: Draft) -> None:
    dtype, rank = case.type("T1"), spatial_rank(case)
    shape = case.shape(rank + 2, rank + 2, empty=False, budget=100)
    kernel, strides = per_axis(case, rank, (2, 1, 3)), per_axis(case, rank, (2, 1, 3))
    pads = [case.below((size + 1) // 2) for size in kernel * 2] if case.flag() else [0] * 2 * rank
    sizes = [(shape[2 + i] - 1) * strides[i] + kernel[i] - pads[i] - pads[rank + i] for i in range(rank)]
    result = [*shape[:2], *sizes]
    indices = case.rng().choice(math.prod(result), shape, replace=False).astype(INT64)
    # A larger output_shape is left out: the text and ONNX's own example number its elements differently.
    case.emit(
        case.array(shape, dtype),
        indices,
        result if case.one_in(3) else None,
        kernel_shape=kernel,
        strides=strides,
        pads=pads if any(pads) else None,
        rank=len(shape),
    )


@generator("Col2Im")
def column_to_image(case: Draft) -> None:
    dtype, window = case.type(only=is_float), draw_window(case, case.pick((2, 2, 2, 3)), automatic=False)
    shape = (case.size(2), case.between(1, 3) * math.prod(window.kernel), math.prod(window.outputs))
    data = case.array(shape, dtype, MODERATE)
    case.emit(data, list(window.sizes), list(window.kernel), rank=2 + len(window.sizes), **window.attributes)
