"""Operators spelled out in older ones, where the function body in ONNX's schema computes something else."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.node_draft import NodeDraft, known_dtype, require


def _cast(value: Value, dtype: Any) -> Value:
    return value if known_dtype(value) == dtype else value.astype(dtype)


def _standardized(draft: NodeDraft, x: Value, axes: list[int]) -> list[Value]:
    """The result, the mean and the inverse deviation. ONNX's E[x²] - E[x]² cancels when the mean is large."""
    stash = ir.DataType(draft.attributes.get("stash_type", 1)).numpy()
    wide = _cast(x, np.float64 if x.dtype == np.float64 else stash)
    mean = draft.op("ReduceMean", wide, axes=axes)
    centred = wide - mean
    variance = draft.op("ReduceMean", centred * centred, axes=axes)
    inverse = draft.op("Reciprocal", draft.op("Sqrt", variance + draft.attributes.get("epsilon", 1e-5)))
    statistics = [_cast(value, stash) for value in (mean, inverse)[: len(draft.node.outputs) - 1]]
    return [_cast(centred * inverse, x.dtype), *statistics]


def _layer_normalization(draft: NodeDraft) -> list[Value]:
    """ONNX's body also flattens the scale, which moves one that broadcasts onto another axis."""
    x, axis = draft.inputs[0], draft.attributes.get("axis", -1)
    if axis >= 0 and x.shape is None and len(draft.node.outputs) == 1:
        (flat,) = _standardized(draft, draft.op("Flatten", x, axis=axis), [1])
        result, statistics = draft.op("Reshape", flat, draft.op("Shape", x)), []
    else:
        result, *statistics = _standardized(draft, x, list(range(axis, 0 if axis < 0 else draft.rank)))

    def shaped(factor: Value) -> Value:
        # Runtimes also take the flattened form.
        sizes = (x.shape or ())[axis:]
        fixed = len(sizes) > 1 and all(isinstance(size, int) for size in sizes)
        flattened = fixed and factor.shape == (np.prod(sizes),) and factor.shape != sizes[-1:]
        return draft.op("Reshape", factor, list(sizes)) if flattened and np.prod(sizes) else factor

    result = result * shaped(draft.inputs[1])
    return [result if draft.input(2) is None else result + shaped(draft.inputs[2]), *statistics]


def _group_normalization(draft: NodeDraft) -> list[Value]:
    x, groups, rank = draft.inputs[0], draft.attributes["num_groups"], draft.rank
    per_group = draft.builder.state.model.opset_imports[""] < 21
    channels = x.shape[1] if isinstance(x.shape[1], int) else -1
    # Zeros copy the other sizes, so this holds for an empty tensor too.
    spatial = [0] * (rank - 2)
    size = channels // groups if channels >= 0 else -1
    grouped = draft.op("Reshape", draft.op("Unsqueeze", x, axes=[1]), [0, groups, size, *spatial])
    (result,) = _standardized(draft, grouped, list(range(2, rank + 1)))
    scale, bias = (
        draft.op("Reshape", factor, [groups, 1 if per_group else -1, *[1] * (rank - 2)])
        for factor in draft.inputs[1:]
    )
    joined = draft.op("Reshape", result * scale + bias, [0, 1, channels, *spatial])
    return [draft.op("Squeeze", joined, axes=[1])]


def _celu(draft: NodeDraft) -> list[Value]:
    """ONNX's body holds only for a positive alpha, overflows, and turns a scalar into a vector."""
    x, alpha = draft.inputs[0], draft.attributes.get("alpha", 1.0)
    below = draft.op("Relu", -x) / -alpha
    curve = draft.op("Elu", below) if alpha > 0 else draft.op("Exp", below) - 1
    return [draft.op("Relu", x) + curve * alpha]


def _affine_grid(draft: NodeDraft) -> list[Value]:
    """ONNX's body squeezes away a batch of 1, and divides by zero on an axis of 1."""
    theta, size = draft.inputs
    count: Any = (size.shape or (None,))[0]
    count = count - 2 if isinstance(count, int) else (theta.shape or (None, None))[1]
    require(isinstance(count, int), "that needs the number of its axes, which is unknown")
    dtype = np.float64 if theta.dtype == np.float64 else np.float32
    matrix = draft.op("Unsqueeze", _cast(theta, dtype), axes=list(range(1, count + 1)))
    grid = draft.op("Gather", matrix, count, axis=count + 2)
    for column in range(count):
        length = draft.op("Gather", size, count + 1 - column)
        steps, extent = draft.op("Range", 0, length, 1).astype(dtype), length.astype(dtype)
        if draft.attributes.get("align_corners"):
            positions = 2 * steps / draft.op("Max", extent - 1, 1) - 1
        else:
            positions = (2 * steps + 1) / extent - 1
        positions = draft.op("Unsqueeze", positions, axes=list(range(1, column + 2)))
        grid = grid + positions * draft.op("Gather", matrix, column, axis=count + 2)
    return [_cast(grid, theta.dtype)]


# Each gives the node's outputs.
DEFINITIONS: dict[str, Callable[[NodeDraft], list[Value]]] = {
    "LayerNormalization": _layer_normalization,
    "GroupNormalization": _group_normalization,
    "Celu": _celu,
    "AffineGrid": _affine_grid,
}
