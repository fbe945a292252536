"""Folds an inference BatchNormalization into the weights of the Conv before it."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._rewrites.matching import Matcher, operands, rule
from modeleditor._rewrites.values import constant_array


@rule("BatchNormalization")
def batch_norm(match: Matcher, norm: ir.Node) -> bool:
    """In inference mode, after a float32 Conv that nothing else reads, if all parameters are constant."""
    rewriter, conv = match.rewriter, match.sole_producer(norm.inputs[0], "Conv")
    is_inference = len(norm.outputs) == 1 and not norm.attributes.get_int("training_mode")
    # Rescaled float16 weights would lose digits or overflow.
    if (
        conv is None
        or not is_inference
        or not norm.attributes.get_int("spatial", 1)
        or norm.outputs[0].dtype != ir.DataType.FLOAT
    ):
        return False
    x, *stored = operands(conv)
    arrays = [
        array for value in (*operands(norm)[1:], *stored) if (array := constant_array(value)) is not None
    ]
    # Many layers may share one weight, and each gets a copy.
    if len(arrays) != 4 + len(stored) or not rewriter.may_store(arrays[4].nbytes, stored[0]):
        return False
    folded = _fold(norm.attributes.get_float("epsilon", 1e-5), *arrays)
    if folded is None:
        return False
    inputs = [x, *(rewriter.constant(array, stored[0].name) for array in folded)]
    fused = rewriter.node("Conv", inputs, dict(conv.attributes), like=norm.outputs, name=conv.name)
    return rewriter.substitute(norm.outputs, [fused], before=norm)


def _fold(
    epsilon: float,
    scale: np.ndarray,
    shift: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray] | None:
    if any(
        vector.shape != weights.shape[:1]
        for vector in (scale, shift, mean, variance, bias)
        if vector is not None
    ):
        return None
    try:
        with np.errstate(all="raise"):
            factor = scale.astype(np.float64) / np.sqrt(variance.astype(np.float64) + epsilon)
            offset = ((0 if bias is None else bias) - mean.astype(np.float64)) * factor + shift
            scaled = weights * factor.astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))
            new_bias = offset.astype(np.float32)
    except FloatingPointError:
        return None
    return (scaled, new_bias) if np.isfinite(factor).all() and np.isfinite(new_bias).all() else None
