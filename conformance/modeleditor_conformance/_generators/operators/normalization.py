"""Normalisations."""

from __future__ import annotations

import math

import numpy as np

from ..choices import PAST_LOOP_LIMIT
from ..networks import IMAGES, TOKENS
from . import MODERATE, Draft, Shape, generator
from .reduction import reduced_shape

EPSILONS = (1e-2, 1e-6, 1e-12, 1.0)
_STYLES = (*MODERATE, "large-mean", "nan")


def samples(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    return case.array(shape, dtype, _STYLES)


def image_shape(case: Draft, low: int = 3) -> Shape:
    return (1, 2, PAST_LOOP_LIMIT) if case.is_large() else case.shape(low, 5, empty=False, real=IMAGES)


@generator("LayerNormalization", "RMSNormalization")
def layer_norm(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case, empty=False, real=TOKENS)
    axis = case.axis(len(shape)) if case.flag() else None
    normalized = shape[-1 if axis is None else axis :]
    if not case.is_real and case.one_in(16) and len(normalized) < len(shape):
        shape = (0, *shape[1:])
    case.attribute("epsilon", *EPSILONS)
    case.attribute("stash_type", 1)
    parameters = [
        case.weights(case.broadcastable(shape) if case.one_in(5) else normalized, dtype)
        for _ in range(1 + case.optional("B"))
    ]
    outputs = [True, case.optional("Mean"), case.optional("InvStdDev")] if case.one_in(3) else [True]
    case.emit(samples(case, shape, dtype), *parameters, axis=axis, outputs=outputs)


@generator("BatchNormalization")
def batch_norm(case: Draft) -> None:
    dtype, shape = case.type(), image_shape(case, 2)
    mixed = case.version >= 15 and case.one_in(6)
    scale_type, mean_type = (case.type("T1"), case.type("T2")) if mixed else (dtype, dtype)
    case.attribute("epsilon", *EPSILONS)
    training = case.attribute("training_mode", 0, 0, 1)
    if training:
        case.attribute("momentum", 0.5, 0.99)
    channels = shape[1:] if case.attribute("spatial", 1, 0) == 0 else shape[1:2]
    case.emit(
        samples(case, shape, dtype),
        case.weights(channels, scale_type),
        case.weights(channels, scale_type),
        case.array(channels, mean_type, MODERATE),
        case.uniform(channels, *case.pick(((0.5, 2), (1e-3, 1e-2), (10, 1000))), mean_type),
        outputs=3 if training else 1,
    )


@generator("InstanceNormalization", "GroupNormalization")
def group_norm(case: Draft) -> None:
    dtype, shape = case.type(), image_shape(case)
    case.attribute("epsilon", *EPSILONS)
    if case.op_type == "GroupNormalization":
        groups = math.gcd(shape[1], 32) if case.is_real else case.pick((1, 2, 2, 3, 4))
        case.attributes["num_groups"] = groups
        shape = shape if case.is_real else (shape[0], groups * min(shape[1], 4), *shape[2:])
    scale, bias = (case.weights(shape[1:2], dtype) for _ in range(2))
    case.emit(samples(case, shape, dtype), scale, bias, rank=len(shape))


@generator("LpNormalization")
def lp_norm(case: Draft) -> None:
    dtype, shape = case.type(), reduced_shape(case)
    case.attribute("p", 1, 1, 2)
    case.emit(samples(case, shape, dtype), axis=case.axis(len(shape)) if case.flag() else None)


@generator("MeanVarianceNormalization")
def mean_variance_norm(case: Draft) -> None:
    # Before version 29 the defining function adds a float32 constant, so it exists for no other type.
    dtype = case.type(only=lambda dtype: case.version >= 29 or dtype == np.float32)
    shape = case.shape(1, 5, empty=False)
    # ONNX's checker rejects the default axes of version 13.
    default = len(shape) == 4 and case.version != 13 and case.flag()
    case.attribute("epsilon", *EPSILONS)
    axes = None if default else case.axes(len(shape), negative=False)
    case.emit(case.array(shape, dtype, MODERATE), axes=axes, rank=len(shape))


@generator("LRN")
def local_response_norm(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(4, 4, empty=False) if not case.one_in(4) else image_shape(case)
    case.attribute("alpha", 1.0, 0.1)
    case.attribute("beta", 0.5, 1.0)
    case.attribute("bias", 2.0, 0.5)
    case.emit(case.array(shape, dtype, MODERATE), size=case.pick((3, 1, 5, 3, 2, 4)))
