"""Operators that select or overwrite elements by position."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.element_types import chosen
from modeleditor._editing.opsets.families.shapes import END, reshaped, sliced
from modeleditor._editing.opsets.node_draft import (
    NodeDraft,
    cast,
    fixed_size,
    known_dtype,
    known_shape,
    require,
)
from modeleditor._editing.opsets.rules import (
    DOWN,
    UP,
    attributes_became_inputs,
    new_choices,
    spelled_below,
    step,
)
from modeleditor._graph.sizes import onnx_slice

attributes_became_inputs("Slice", 10, ("starts", 1, np.int64), ("ends", 2, np.int64), ("axes", 3, np.int64))
new_choices(29, "reduction", ("mean",), "ScatterElements", "ScatterND")


def positions(draft: NodeDraft, x: Value, axis: int, trailing: int = 0) -> Value:
    """Those along an axis, followed by so many axes of 1."""
    steps = draft.op("Range", 0, draft.size_of(x, axis), 1)
    return draft.op("Unsqueeze", steps, axes=list(range(1, trailing + 1))) if trailing else steps


@step(DOWN, 11, "Slice")
def _slice_axes_from_the_front(draft: NodeDraft) -> None:
    axes = draft.constant(3)
    if axes is not None and (axes < 0).any():
        draft.inputs[3] = axes % draft.rank


@step(DOWN, 10, "Slice")
def _slice_without_steps(draft: NodeDraft) -> None:
    steps = draft.take_constant(4, "steps")
    require(steps is None or (steps == 1).all(), "steps other than 1 need opset 10")


@spelled_below(10, "Slice")
def _steps_by_gathering(draft: NodeDraft) -> Value | None:
    x, (starts, ends, axes, steps) = draft.inputs[0], map(draft.constant, range(1, 5))
    if starts is None or ends is None or steps is None or draft.is_computed(3) or (steps == 1).all():
        return None
    bounds = zip(starts.tolist(), ends.tolist(), steps.tolist(), strict=True)
    for axis, (start, end, stride) in zip(
        range(len(starts)) if axes is None else axes.tolist(), bounds, strict=True
    ):
        if stride == 1:
            x = sliced(draft, x, axis, start, end)
        else:
            size = fixed_size(x, axis)
            kept = range(size)[onnx_slice(size, start, end, stride)]
            x = draft.op("Gather", x, np.array(kept, np.int64), axis=axis)
    return x


@step(DOWN, 11, "Gather")
def _indices_from_the_front(draft: NodeDraft) -> None:
    data, indices, axis = draft.inputs[0], draft.constant(1), draft.attributes.get("axis", 0)
    if indices is None or (indices >= 0).all():
        return
    position, behind = axis % draft.rank if axis < 0 else axis, np.asarray(indices < 0, np.int64)
    size = data.shape and data.shape[position]
    if not isinstance(size, int):
        size = draft.op("Gather", draft.op("Shape", data), position)
    draft.inputs[1] = size * behind + indices.astype(np.int64)


def _replace_negative_classes(draft: NodeDraft, replacement: Callable[[Value, Value], Value]) -> None:
    """From opset 11 they count from the back. Before it they select nothing."""
    indices, known = draft.inputs[0], draft.constant(0)
    if known_dtype(indices).kind == "u" or (known is not None and (known >= 0).all()):
        return
    if indices.dtype not in (np.int32, np.int64):
        indices = indices.astype(np.int64)
    depth = draft.op("Reshape", draft.inputs[1].astype(indices.dtype), np.zeros(0, np.int64))
    draft.inputs[0] = draft.op("Where", indices < 0, replacement(indices, depth), indices)


step(UP, 11, "OneHot")(lambda draft: _replace_negative_classes(draft, lambda _, depth: depth))
step(DOWN, 11, "OneHot")(lambda draft: _replace_negative_classes(draft, operator.add))


@spelled_below(14, "Trilu")
def _triangle(draft: NodeDraft) -> Value:
    x, k = draft.inputs[0], draft.input(1)
    rows, columns = positions(draft, x, -2, 1), positions(draft, x, -1)
    left, right = (columns, rows) if k is None else (columns - rows, k)
    outside = left < right if draft.attributes.get("upper", 1) else left > right
    if draft.dtype == np.bool_:
        return x & ~outside
    zero = np.array("" if draft.dtype.kind == "O" else 0, draft.dtype)
    return chosen(draft, outside, draft.value(zero), x)


def _with_batch_positions(draft: NodeDraft, indices: Value, count: int) -> Value:
    """Rows of coordinates, led by their positions along the first axes of the data."""
    rank, indices = len(known_shape(indices)), cast(indices, np.int64)
    column = draft.op("Concat", sliced(draft, draft.shape_of(indices), 0, 0, rank - 1), [1], axis=0)
    leading = [
        draft.op("Expand", positions(draft, draft.inputs[0], axis, rank - 1 - axis), column)
        for axis in range(count)
    ]
    return draft.op("Concat", *leading, indices, axis=-1)


@spelled_below(12, "GatherND")
def _gather_in_batches(draft: NodeDraft) -> Value | None:
    if not (count := draft.attributes.get("batch_dims")):
        return None
    return draft.op("GatherND", draft.inputs[0], _with_batch_positions(draft, draft.inputs[1], count))


@spelled_below(24, "TensorScatter")
def _write_into_a_cache(draft: NodeDraft) -> Value:
    cache, update, starts = *draft.inputs[:2], draft.input(2)
    axis = draft.attributes.get("axis", -2) % draft.rank
    places = positions(draft, update, axis, 1)
    if starts is not None:
        places = places + draft.op("Unsqueeze", starts, axes=list(range(1, axis + 2)))
    if draft.attributes.get("mode") == "circular":
        places = places % draft.op("Max", draft.size_of(cache, axis), 1)
    column = draft.op("Concat", sliced(draft, draft.shape_of(update), 0, 0, axis + 1), [1], axis=0)
    indices = _with_batch_positions(draft, draft.op("Expand", places, column), axis)
    return draft.op("ScatterND", cache, indices, update)


@step(UP, 11, "Scatter")
def _scatter_elements(draft: NodeDraft) -> None:
    draft.op_type = "ScatterElements"


@step(DOWN, 11, "ScatterElements")
def _scatter(draft: NodeDraft) -> None:
    draft.op_type, known = "Scatter", draft.constant(1)
    if known is None or (known < 0).any():
        indices, axis = cast(draft.inputs[1], np.int64), draft.attributes.get("axis", 0) % draft.rank
        draft.inputs[1] = draft.op(
            "Where", indices < 0, indices + draft.size_of(draft.inputs[0], axis), indices
        )


_COMBINING = {"add": ("Add", "Or"), "mul": ("Mul", "And"), "max": ("Max", "Or"), "min": ("Min", "And")}


def _has_repeats(draft: NodeDraft, axis: int) -> bool:
    """Whether two updates may go to one place."""
    indices = draft.constant(1)
    if indices is None or (indices < 0).any():
        return True
    if draft.op_type == "ScatterElements":
        return not np.diff(np.sort(indices, axis), axis=axis).all()
    rows = indices.reshape(math.prod(indices.shape[:-1]), indices.shape[-1])
    return len(np.unique(rows, axis=0)) < len(rows)


@spelled_below(18, "ScatterElements", "ScatterND")
def _scatter_with_reduction(draft: NodeDraft) -> Value | None:
    """Read, combine and write back. Updates that may meet take turns in a Loop."""
    reduction = draft.attributes.get("reduction")
    if reduction not in _COMBINING or (reduction in ("add", "mul") and draft.target >= 16):
        return None
    data, indices, updates = draft.inputs
    combining = _COMBINING[reduction][draft.dtype == np.bool_]
    axis = draft.attributes.get("axis", 0)
    along = {"axis": axis} if draft.op_type == "ScatterElements" else {}

    def update(data: Value, indices: Value, updates: Value) -> Value:
        present = draft.op(draft.op_type.replace("Scatter", "Gather"), data, indices, **along)
        return draft.op(draft.op_type, data, indices, draft.op(combining, present, updates), **along)

    if not _has_repeats(draft, axis) or (not along and len(known_shape(indices)) == 1):
        return update(data, indices, updates)
    if not along and (leading := len(known_shape(indices)) - 1) > 1:
        indices = draft.op("Flatten", indices, axis=leading)
        rest = sliced(draft, draft.shape_of(updates), 0, leading, END)
        updates = reshaped(draft, updates, draft.op("Concat", draft.size_of(indices, [0]), rest, axis=0))

    def turn(index: Value, proceeds: Value, current: Value) -> tuple[Value, Value]:
        place = draft.op("Reshape", index, [1])
        return proceeds, update(
            current, *(draft.op("Gather", part, place, axis=axis) for part in (indices, updates))
        )

    return draft.op("Loop", draft.size_of(indices, axis), True, data, body=turn)
