"""The nodes whose results are views, which a replay need not make again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._interface.node import Node
from .._operators.kernels import bind
from .._operators.movement import flattened, reshaped
from .._operators.operands import along, axis_index, int_vector
from .ownership import owner_of
from .steps import Bound

VIEWS = frozenset(
    {
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)


def _are_views(operands: Sequence[Any], result: Any) -> bool:
    if operands[0].dtype.hasobject:
        return False
    results = result if isinstance(result, tuple) else (result,)
    return all(type(y) is np.ndarray and owner_of(y) is owner_of(operands[0]) for y in results)


def bind_view(node: Node, make_dense: Callable[[], Bound]) -> Bound:
    """`make_dense` gives a copy into row-major order, for a new shape that no view has.

    It must spoil a recording if NumPy makes it.
    """
    kernel, deciding = bind(node), range(1, len(node.inputs))
    if node.op_type == "Gather":
        return Bound(_picking(kernel, node.attributes.get("axis", 0)), _are_views, deciding)
    if node.op_type not in ("Reshape", "Flatten"):
        return Bound(kernel, _are_views, deciding)
    dense = make_dense()

    def reshape(x: np.ndarray, *shape: np.ndarray) -> np.ndarray:
        if x.flags.c_contiguous:
            return kernel(x, *shape)
        if shape:
            sizes = reshaped(x.shape, int_vector(shape[0], "shape"), node.attributes.get("allowzero", 0))
        else:
            sizes = flattened(x.shape, node.attributes.get("axis", 1))
        try:
            return x.reshape(sizes, copy=False)
        except ValueError:
            kept = _pixel_axes(x, sizes)
        if not kept:
            return kernel(dense.kernel(x), *shape)
        pixels = dense.kernel(x.transpose(0, *range(-kept, 0), *range(1, x.ndim - kept)))
        return np.moveaxis(pixels.reshape(sizes[0], *sizes[2:], sizes[1]), -1, 1)

    def vouch(operands: Sequence[Any], result: Any) -> bool:
        return _are_views(operands, result) or bool(dense.vouch and not operands[0].dtype.hasobject)

    return Bound(reshape, vouch, deciding)


def _pixel_axes(x: np.ndarray, sizes: Sequence[int]) -> int:
    """How many, if the new shape only merges channels that lie within pixels, as a channel shuffle does."""
    kept = len(sizes) - 2
    is_merge = 0 < kept < x.ndim - 2 and (x.shape[0], *x.shape[-kept:]) == (sizes[0], *sizes[2:])
    return kept if is_merge and x.itemsize in x.strides[1:-kept] else 0


def _picking(gather: Callable[..., np.ndarray], axis: int) -> Callable[..., np.ndarray]:
    def pick(x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if indices.ndim or not x.size:
            return gather(x, indices)
        return x[along(axis_index(axis, x.ndim), int(indices))]

    return pick
