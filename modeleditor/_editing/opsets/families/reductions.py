"""Operators that reduce, rank or normalise along axes."""

from __future__ import annotations

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.shapes import END, named_axes, reshaped
from modeleditor._editing.opsets.node_draft import NodeDraft, fixed_size, widened
from modeleditor._editing.opsets.rules import DOWN, UP, attributes_became_inputs, spelled_below, step

_PLAIN = ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd")
_COMPOSITE = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")

attributes_became_inputs("TopK", 10, ("k", 1, np.int64))


def _axes_without_an_attribute(draft: NodeDraft) -> Value | None:
    x, axes = draft.inputs[0], draft.input(1)
    if axes is None or axes.shape == (0,):
        if not draft.attributes.get("noop_with_empty_axes"):
            return (
                None
                if axes is None
                else draft.op(draft.op_type, x, keepdims=draft.attributes.get("keepdims"))
            )
        if draft.op_type in _PLAIN:
            return x
        return draft.op(draft.op_type, draft.op("Unsqueeze", x, axes=[0]), axes=[0], keepdims=0)
    if not draft.is_computed(1):
        return None
    fixed_size(axes, 0)  # else there may be none, which means all
    # Each axis becomes two, with its size on the second if it is to be reduced.
    rank, shape = draft.rank, draft.shape_of(x)
    is_reduced = draft.op("Equal", named_axes(draft, axes, rank), 1)
    pairs = draft.op(
        "Concat", *(draft.op("Where", is_reduced, *two) for two in ((1, shape), (shape, 1))), axis=0
    )
    pairs = draft.op("Gather", pairs, np.arange(2 * rank, dtype=np.int64).reshape(2, rank).T.ravel())
    result = draft.op(draft.op_type, reshaped(draft, x, pairs), axes=list(range(1, 2 * rank, 2)), keepdims=0)
    return result if draft.attributes.get("keepdims", 1) else draft.op("Squeeze", result, axes)


def _drop_unneeded_noop(draft: NodeDraft) -> None:
    if draft.attributes.get("axes"):
        draft.attributes.pop("noop_with_empty_axes", None)


for _name in (*_PLAIN, *_COMPOSITE):
    _version = 13 if _name == "ReduceSum" else 18
    spelled_below(_version, _name)(_axes_without_an_attribute)
    attributes_became_inputs(_name, _version, ("axes", 1, np.int64))
    step(DOWN, _version, _name)(_drop_unneeded_noop)


@spelled_below(12, "ArgMax", "ArgMin")
def _last_index(draft: NodeDraft) -> Value | None:
    if not draft.attributes.get("select_last_index"):
        return None
    x, axis = draft.inputs[0], draft.attributes.get("axis", 0)
    draft.inputs[0] = draft.op("Slice", x, [-1], [-END], [axis], [-1])
    return draft.size_of(x, axis) - 1 - draft.rebuilt(select_last_index=None)


@spelled_below(11, "TopK")
def _smallest(draft: NodeDraft) -> list[Value] | None:
    if draft.attributes.get("largest", 1) or draft.dtype.kind != "f":
        return None
    draft.inputs[0] = -draft.inputs[0]
    values, indices = draft.rebuilt(largest=None)
    return [-values, indices]


@step(DOWN, 11, "TopK")
def _always_sorted(draft: NodeDraft) -> None:
    draft.attributes.pop("sorted", None)  # 0 allows any order


@spelled_below(12, "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss_in_float32(draft: NodeDraft) -> list[Value | None] | None:
    """The sums in ONNX's body would overflow a float16, although the mean fits."""
    if draft.dtype != np.float16:
        return None
    draft.inputs = [None if value is None else widened(value) for value in draft.inputs]
    return [None if result is None else result.astype(np.float16) for result in draft.rebuilt_outputs()]


def _is_last_axis(draft: NodeDraft, axis: int) -> bool:
    shape = draft.inputs[0].shape
    return axis == -1 or (shape is not None and axis == len(shape) - 1)


@step(UP, 13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax_over_flattened_axes(draft: NodeDraft) -> None:
    axis, source = draft.attributes.setdefault("axis", 1), draft.inputs[0]
    if not _is_last_axis(draft, axis):
        draft.inputs[0], draft.attributes["axis"] = draft.op("Flatten", source, axis=axis), 1
        draft.finish = lambda result: _reshaped_like(draft, result, source)


def _reshaped_like(draft: NodeDraft, flat: Value, source: Value) -> Value:
    shape = draft.op("Shape", source)
    if draft.target >= 14:
        return draft.op("Reshape", flat, shape, allowzero=1)
    first = 1 if draft.node.attributes.get_int("axis", 1) > 0 else 0  # an empty batch stays in front
    if source.shape is not None and all(isinstance(size, int) and size for size in source.shape[first:]):
        return draft.op("Reshape", flat, shape)
    # Reshape cannot be asked for a size of 0 yet, so emptiness moves to an extra axis and Expand restores it.
    stacked = draft.op("Reshape", flat, draft.op("Concat", [-1], draft.op("Max", shape, 1), axis=0))
    return draft.op("Expand", draft.op("ReduceSum", stacked, [0], keepdims=0), shape)


@step(DOWN, 13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax_over_one_axis(draft: NodeDraft) -> None:
    axis = draft.attributes.setdefault("axis", -1)
    if not _is_last_axis(draft, axis):
        order = list(range(draft.rank))
        order[axis], order[-1] = order[-1], order[axis]
        draft.inputs[0], draft.attributes["axis"] = draft.op("Transpose", draft.inputs[0], perm=order), -1
        draft.finish = lambda result: draft.op("Transpose", result, perm=order)
