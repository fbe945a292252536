"""Pad and CenterCropPad."""

from __future__ import annotations

from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.shapes import END
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, require
from modeleditor._editing.opsets.rules import attributes_became_inputs, spelled_below

attributes_became_inputs("Pad", 11, ("pads", 1, np.int64), ("value", 2, None))


def on_every_axis(draft: NodeDraft, given: Value, axes: Any, others: Any, runs: int = 1) -> Value:
    """`others`, with `given` at these axes. Both hold so many runs of an element for each axis."""
    rank = draft.rank
    if isinstance(axes, Value):
        places = draft.op(
            "Concat", *(cast(axes, np.int64) % rank + run * rank for run in range(runs)), axis=0
        )
        return draft.op("ScatterElements", others, places, given)
    order = np.arange(runs * rank, dtype=np.int64).reshape(runs, rank)
    require(all(-rank <= axis < rank for axis in axes), f"its axes are out of range for rank {rank}")
    order[:, list(axes)] = runs * rank + np.arange(runs * len(axes)).reshape(runs, len(axes))
    return draft.op("Gather", draft.op("Concat", others, given, axis=0), order.ravel())


@spelled_below(19, "Pad")
def _wrap_by_gathering(draft: NodeDraft) -> Value | None:
    if draft.attributes.get("mode") != "wrap":
        return None
    if draft.input(3) is not None:
        return _pads_of_some_axes(draft)
    (x, pads), known, rank = draft.inputs[:2], draft.constant(1), draft.rank
    for axis in range(rank):
        if known is not None and not known[axis::rank].any():
            continue
        before, after = (draft.op("Gather", pads, index) for index in (axis, axis + rank))
        size = draft.size_of(draft.inputs[0], axis)
        places = draft.op("Range", -before, size + after, 1)
        if known is not None and (known[axis::rank] >= 0).all():
            places = places % draft.op("Max", size, 1)
        else:
            # Negative pads crop first, and what is left wraps around.
            first = draft.op("Max", -before, 0)
            left = size - first + draft.op("Min", after, 0)
            places = (places - first) % draft.op("Max", left, 1) + first
        x = draft.op("Gather", x, places, axis=axis)
    return x


@spelled_below(18, "Pad")
def _pads_of_some_axes(draft: NodeDraft) -> Value | None:
    if draft.input(3) is None:
        return None
    known = draft.constant(3)
    axes = draft.inputs[3] if known is None else known.tolist()
    draft.inputs[1] = on_every_axis(draft, draft.inputs[1], axes, np.zeros(2 * draft.rank, np.int64), runs=2)
    del draft.inputs[3]
    return draft.rebuilt()


@spelled_below(18, "CenterCropPad")
def _crop_or_pad(draft: NodeDraft) -> Value:
    """Unlike ONNX's body this ends in a Slice to the wanted sizes, where a change of size can find them."""
    x, wanted = draft.inputs[0], cast(draft.inputs[1], np.int64)
    axes = [axis % draft.rank for axis in draft.attributes.get("axes", range(draft.rank))]
    surplus = draft.size_of(x, axes) - wanted
    start = draft.op("Max", draft.op("Div", surplus, 2), 0)
    missing = draft.op("Max", -surplus, 0)
    before = draft.op("Div", missing, 2)
    pads = draft.op("Concat", before, missing - before, axis=0)
    padded = draft.op("Pad", x, pads, None, None if axes == list(range(draft.rank)) else axes)
    tail = draft.op("Slice", padded, start, [END] * len(axes), axes)
    return draft.op("Slice", tail, [0] * len(axes), wanted, axes)
