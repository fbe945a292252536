"""Computes nodes whose inputs are all constant, and drops those that change nothing."""

from __future__ import annotations

import math

import numpy as np
import onnx_ir as ir

from .._cpu import kernels
from .._lowering import constant_of, static_shape
from .._placement import is_random
from .rewriter import Rewriter, remove_if_unused

_MAX_GROWTH_ELEMENTS = 1 << 20


def fold(rewriter: Rewriter, node: ir.Node) -> bool:
    present = [value for value in node.inputs if value is not None]
    if any(value.const_value is None for value in present) or is_random(node):
        return False
    lowered = rewriter.lower(node)
    if kernels.REGISTRY.decline(lowered):
        return False
    inputs = [constant_of(value) for value in node.inputs[: len(lowered.inputs)]]
    # A large ConstantOfShape or Expand costs less to recompute than to keep.
    allowance = sum(array.size for array in inputs if array is not None) * 8 + _MAX_GROWTH_ELEMENTS
    if any(math.prod(d or 1 for d in static_shape(output) or ()) > allowance for output in node.outputs):
        return False
    try:
        results = kernels.evaluate(lowered, inputs)
    except Exception:
        # It may stand in a branch that is never taken. If it is, the run reports the error.
        return False
    if not all(
        isinstance(result, np.ndarray) for result, name in zip(results, lowered.outputs, strict=False) if name
    ):
        return False
    rewriter.become_constants(node, results)
    return True


def drop_identity(rewriter: Rewriter, node: ir.Node) -> bool:
    source = node.inputs[0] if node.inputs else None
    if node.domain or source is None or not _changes_nothing(node, source):
        return False
    dropped = rewriter.redirect(node.outputs[0], source)
    remove_if_unused(node)
    return dropped


def _changes_nothing(node: ir.Node, source: ir.Value) -> bool:
    match node.op_type:
        case "Identity":
            return True
        case "Cast" | "CastLike":
            # A saturating cast clamps the infinities of an 8-bit float.
            return (
                source.dtype is not None
                and source.dtype == node.outputs[0].dtype
                and "FLOAT8" not in source.dtype.name
            )
        case "Dropout":
            return len(node.outputs) == 1 and not is_random(node)
    return False
