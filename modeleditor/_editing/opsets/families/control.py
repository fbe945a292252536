"""Control flow, recurrent layers, and operators that have a training mode or another domain."""

from __future__ import annotations

from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.node_draft import NodeDraft, require
from modeleditor._editing.opsets.rules import DOWN, UP, attributes_became_inputs, spelled_below, step
from modeleditor._errors import ModelError
from modeleditor._graph.specs import spec_of

attributes_became_inputs("Dropout", 12, ("ratio", 1, np.float32))


@spelled_below(12, "Dropout")
def _dropout_that_keeps_all(draft: NodeDraft) -> list[Any] | None:
    x, ratio = draft.inputs[0], draft.constant(1)
    is_training = draft.is_computed(2) or draft.constant(2)
    if draft.source < 12 or (is_training and (ratio is None or ratio)):
        return None
    if not (is_training or draft.is_computed(1) or draft.uses_output(1)):
        return None
    return [x, draft.op("Expand", True, draft.shape_of(x))] if draft.uses_output(1) else [x]


@step(DOWN, 12, "Dropout")
def _dropout_for_inference(draft: NodeDraft) -> None:
    require(not draft.take_constant(2, "training_mode"), "training mode needs opset 12")
    draft.attributes.pop("seed", None)


@step(UP, 12, "Dropout")
@step(DOWN, 12, "Dropout")
@step(UP, 10, "Dropout")
@step(DOWN, 10, "Dropout")
def _only_first_output(draft: NodeDraft) -> None:
    require(not draft.uses_output(1), "its further outputs mean something else there")


@step(DOWN, 11, "If")
def _branches_of_one_shape(draft: NodeDraft) -> None:
    branches = (draft.attributes[name].outputs for name in ("then_branch", "else_branch"))
    for first, second in zip(*(map(spec_of, outputs) for outputs in branches), strict=True):
        sizes = [
            [dim if isinstance(dim, int) else None for dim in spec.dims or ()] for spec in (first, second)
        ]
        require(sizes[0] == sizes[1], f"branches that give {first} and {second} need opset 11")


@step(DOWN, 11, "Scan")
def _scan_axes_from_the_front(draft: NodeDraft) -> None:
    for name, values in (("scan_input_axes", draft.node.inputs), ("scan_output_axes", draft.node.outputs)):
        axes = list(draft.attributes.get(name, ()))
        for index in (index for index in range(-len(axes), 0) if axes[index] < 0):
            shape = getattr(values[index], "shape", None)
            require(shape is not None, f"its {name} need a rank, which is unknown")
            axes[index] += len(shape or ())
            draft.attributes[name] = tuple(axes)


@step(UP, 9, "Scan")
@step(DOWN, 9, "Scan")
def _scan_batches(draft: NodeDraft) -> None:
    raise ModelError("Scan has a batch axis before opset 9, and none from then on")


@spelled_below(16, "Identity")
def _passing_on_a_container(draft: NodeDraft) -> Value | None:
    kind = spec_of(draft.node.outputs[0]).kind
    is_newer = isinstance(kind, tuple) and (kind[0] == "optional" or draft.target < 14)
    return draft.inputs[0] if is_newer and not draft.node.outputs[0].is_graph_output() else None


@spelled_below(18, "OptionalGetElement", "OptionalHasElement")
def _element_that_is_not_optional(draft: NodeDraft) -> Value | None:
    given = draft.input(0)
    kind = None if given is None else spec_of(given._ir).kind
    if given is not None and (kind is None or (isinstance(kind, tuple) and kind[0] == "optional")):
        return None
    return given if draft.op_type == "OptionalGetElement" else draft.value(given is not None)


@spelled_below(14, "RNN", "GRU", "LSTM")
def _batch_first(draft: NodeDraft) -> list[Value | None] | None:
    if not draft.attributes.get("layout"):
        return None
    for index in (0, 5, 6):  # the sequence and the initial states
        if draft.input(index) is not None:
            draft.inputs[index] = draft.op("Transpose", draft.inputs[index], perm=[1, 0, 2])
    return [
        None if result is None else draft.op("Transpose", result, perm=[1, 0, 2] if index else [2, 0, 1, 3])
        for index, result in enumerate(draft.rebuilt_outputs(layout=None))
    ]


@step(UP, 2, "LabelEncoder")
@step(DOWN, 2, "LabelEncoder")
def _label_encoder(draft: NodeDraft) -> None:
    raise ModelError("version 2 of LabelEncoder is a different operator")
