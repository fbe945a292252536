"""Normalisation layers. ONNX's own bodies for these compute something else, or with many more nodes."""

from __future__ import annotations

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.attention import by_its_definition
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, known_dtype, require
from modeleditor._editing.opsets.rules import DOWN, UP, spelled_below, step
from modeleditor._graph.specs import as_data_type


def _standardized(draft: NodeDraft, x: Value, axes: list[int]) -> list[Value]:
    """The result, the mean and the inverse deviation. ONNX's E[x²] - E[x]² cancels when the mean is large."""
    stash = _stash_type(draft)
    wide = cast(x, np.float64 if x.dtype == np.float64 else stash)
    mean = draft.op("ReduceMean", wide, axes=axes)
    centred = wide - mean
    variance = draft.op("ReduceMean", centred * centred, axes=axes)
    inverse = draft.op("Reciprocal", draft.op("Sqrt", variance + draft.attributes.get("epsilon", 1e-5)))
    statistics = [cast(value, stash) for value in (mean, inverse)[: len(draft.node.outputs) - 1]]
    return [cast(centred * inverse, x.dtype), *statistics]


@spelled_below(17, "LayerNormalization")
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


@spelled_below(21, "GroupNormalization")
def _group_normalization(draft: NodeDraft) -> list[Value]:
    x, groups, rank = draft.inputs[0], draft.attributes["num_groups"], draft.rank
    per_group = draft.source < 21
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


@step(UP, 21, "GroupNormalization")
def _scale_per_channel(draft: NodeDraft) -> None:
    channels = draft.op("Shape", draft.inputs[0], start=1, end=2)
    shape = draft.op("Concat", [1], draft.op("Div", channels, draft.attributes["num_groups"]), axis=0)
    for index in (1, 2):
        repeated = draft.op("Expand", draft.op("Reshape", draft.inputs[index], [-1, 1]), shape)
        draft.inputs[index] = draft.op("Reshape", repeated, [-1])


@spelled_below(23, "RMSNormalization")
def _rms_normalization(draft: NodeDraft) -> Value:
    (x, scale), axis = draft.inputs, draft.attributes.get("axis", -1)
    wide = cast(x, np.float64 if x.dtype == np.float64 else _stash_type(draft))
    mean = draft.op("ReduceMean", wide * wide, axes=list(range(axis, 0 if axis < 0 else draft.rank)))
    root = draft.op("Sqrt", mean + draft.attributes.get("epsilon", 1e-5))
    return cast(wide / root, known_dtype(scale)) * scale


def _stash_type(draft: NodeDraft) -> np.dtype:
    return as_data_type(draft.attributes.get("stash_type") or 1).numpy()


@spelled_below(15, "BatchNormalization")
def _batch_normalization_in_one_type(draft: NodeDraft) -> Value | None:
    dtypes = {value.dtype for value in draft.inputs}
    if len(dtypes) == 1 or None in dtypes or len(draft.node.outputs) > 1:
        return None
    result, widest = draft.dtype, np.float64 if np.dtype(np.float64) in dtypes else np.float32
    draft.inputs = [cast(value, widest) for value in draft.inputs]
    return cast(draft.rebuilt(), result)


@step(UP, 14, "BatchNormalization")
@step(DOWN, 14, "BatchNormalization")
def _normalization_for_inference(draft: NodeDraft) -> None:
    # Before opset 14, having further outputs is what selects training, whether they are read or not.
    require(not any(v.name for v in draft.node.outputs[1:]), "its further outputs mean something else there")


@step(UP, 13, "MeanVarianceNormalization")
@step(DOWN, 29, "MeanVarianceNormalization")
def _spell_out_default_axes(draft: NodeDraft) -> None:
    # ONNX's checker expands version 13 into a body that it cannot infer without them.
    draft.attributes.setdefault("axes", (0, 2, 3))


spelled_below(29, "MeanVarianceNormalization")(by_its_definition)
