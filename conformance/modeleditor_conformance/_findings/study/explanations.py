"""What a target does in place of the right thing, where one rule accounts for its result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

import numpy as np
from onnx import numpy_helper

from ..._cases.trial import Trial
from ..._cases.variants import copy_model, tensors_of
from ..._oracle import judge
from ..._oracle.estimate import Array, map_tensors
from ..examining import VALUE_SYMPTOMS, Examination, OracleFailure, Subject
from ..shrinking.graphs import checked
from ..shrinking.tensors import data_operands
from ..shrinking.types import retyped

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_WIDE = ("int64", "uint64", "uint32")
_INT32 = np.iinfo(np.int32)
IN_INT32, IN_FLOAT32 = "integers are computed in int32", "float64 is computed in float32"


def key_of(explanation: str) -> str:
    """For all that one rule explains, whatever the operator."""
    return f"any:wrong:{explanation.replace(' ', '-')}"


def explain(failure: Examination) -> str:
    if failure.judgement is None:
        return ""
    if types := re.search(r"expected type (\w+), got (\w+)$", failure.message):
        return f"{types[1]} results come as {types[2]}"
    if failure.message.endswith("expected shape [], got [1]"):
        return "scalar results come with one axis"
    if failure.symptom not in VALUE_SYMPTOMS:
        return ""
    with np.errstate(all="ignore"), contextlib.suppress(OracleFailure):
        return next(_narrowings(failure), "")
    return ""


def quantisation_slip(failure: Examination) -> str:
    """What the wrong results of one quantising node have in common, if anything."""
    nodes = [node.op_type for node in failure.trial.model.graph.node]
    if failure.symptom != "value" or len(nodes) > 1 or not nodes[0].startswith(("QLinear", "QuantizeLinear")):
        return ""
    due, given, is_wrong = next(_wrong_parts(failure))
    if due.dtype.kind not in "iu":
        return ""
    if (np.abs(due.astype(np.int64) - given)[is_wrong] == 1).all():
        return "rounds otherwise"
    limits = np.iinfo(due.dtype)
    return "does not saturate" if np.isin(due[is_wrong], (limits.min, limits.max)).all() else ""


def _narrowings(failure: Examination) -> Iterator[str]:
    trial, actual = failure.trial, failure.outcome.outputs or []
    operands = [
        *tensors_of(list(trial.feeds.values())),
        *map(numpy_helper.to_array, trial.model.graph.initializer),
    ]
    types = {array.dtype for array in (*operands, *tensors_of(actual))}
    if _FLOAT64 in types and _is_right_in_float32(failure):
        yield IN_FLOAT32
    narrowings: list[tuple[str, Callable[[Array], Array]]] = [
        ("int32", lambda x: x.astype(np.int32)),
        ("int32", lambda x: np.clip(x.astype(_FLOAT64), _INT32.min, _INT32.max)),
        ("float32", lambda x: x.astype(_FLOAT32)),
        ("float64", lambda x: x.astype(_FLOAT64)),
    ]
    if any(dtype.kind in "iu" and dtype.itemsize >= 4 for dtype in types):
        yield from (
            f"integers are computed in {name}" for name, narrow in narrowings if _gives(failure, narrow)
        )
        if _has_lost_digits(failure):
            yield "integers are computed in float32"
        if _stays_in_int32(failure, list(data_operands(trial).values())):
            yield IN_INT32


def _is_right_in_float32(failure: Examination) -> bool:
    """On the way in and out, what float32 cannot hold may become its largest number."""
    single = checked(retyped(failure.trial, _FLOAT64, _FLOAT32))
    if single is None:
        return False
    largest = np.finfo(_FLOAT32).max

    def saturated(x: Array) -> Array:
        return np.asarray(np.clip(x, -largest, largest)) if x.dtype == _FLOAT32 else x

    def rounded(x: Array) -> Array:
        return x.astype(_FLOAT32) if x.dtype == _FLOAT64 else x

    # Stray memory often reads as numbers too small for float32, which rounding would make right zeros.
    if any(
        y.dtype == _FLOAT64 and ((y != 0) & (rounded(y) == 0))[m].any() for _, y, m in _wrong_parts(failure)
    ):
        return False
    outputs = map_tensors(rounded, failure.outcome.outputs)
    for trial in (single, with_changed_operands(single, saturated)):
        expectation = Subject(trial).expectation
        judgement = judge(expectation, outputs)
        masks, arrays = tensors_of(judgement.offending), tensors_of(outputs)
        if judgement.worst_ratio <= 1 or (
            [mask.shape for mask in masks] == [y.shape for y in arrays]
            and all(
                y.dtype == _FLOAT32 and (y[m] == saturated(due)[m]).all()
                for due, y, m in zip(tensors_of(expectation.values), arrays, masks, strict=True)
                if m.any()
            )
        ):
            return True
    return False


def _stays_in_int32(failure: Examination, operands: list[Array]) -> bool:
    """For a target that wraps some wide values and clips others: no result is wide, though some value is."""

    def is_wide(x: Array) -> bool:
        return x.dtype.name in _WIDE and bool(((x > _INT32.max) | (x < _INT32.min)).any())

    parts = [(ours, theirs) for ours, theirs, mask in _wrong_parts(failure) if mask.any()]
    if not parts or any(
        theirs.dtype.name not in _WIDE or (is_wide(theirs.astype(np.int64)) and theirs.itemsize == 8)
        for _, theirs in parts
    ):
        return False
    data = [x for x in operands if x.dtype == parts[0][0].dtype]
    return any(map(is_wide, [*data, *(ours for ours, _ in parts)]))


def with_changed_operands(trial: Trial, change: Callable[[Array], Array]) -> Trial:
    model = copy_model(trial.model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
    return Trial(model, {name: map_tensors(change, value) for name, value in trial.feeds.items()})


def _gives(failure: Examination, narrow: Callable[[Array], Array]) -> bool:
    """Whether most wrong elements are right once the wide integers, in and out, pass through `narrow`."""

    def narrowed(array: Array) -> Array:
        is_wide = array.dtype.kind in "iu" and array.dtype.itemsize >= 4
        return np.asarray(narrow(array)).astype(array.dtype) if is_wide else array

    try:
        expected = tensors_of(Subject(with_changed_operands(failure.trial, narrowed)).expectation.values)
    except OracleFailure:
        return False
    matches = [
        np.isclose(narrowed(ours)[mask], theirs[mask], 1e-5, 0)
        if ours.dtype.kind == "f"
        else narrowed(ours)[mask] == theirs[mask]
        for ours, (_, theirs, mask) in zip(expected, _wrong_parts(failure), strict=False)
        if ours.shape == mask.shape
    ]
    return 2 * sum(int(match.sum()) for match in matches) > sum(
        int(m.sum()) for *_, m in _wrong_parts(failure)
    )


def _has_lost_digits(failure: Examination) -> bool:
    """Sums and products round on the way, so no rounding of the operands gives quite their result."""
    parts = [(ours[mask], theirs[mask]) for ours, theirs, mask in _wrong_parts(failure) if mask.any()]
    if not parts or any(ours.dtype.kind not in "iu" for ours, _ in parts):
        return False
    ours, theirs = (np.concatenate(side).astype(_FLOAT64) for side in zip(*parts, strict=True))
    theirs[(theirs == _INT32.min) & (ours > 0)] *= -1  # It rounded up to 2**31, and wrapped.
    is_single = theirs.astype(_FLOAT32) == theirs
    return bool((is_single & (np.abs(ours) > 2**24) & np.isclose(theirs, ours, 2.0**-20, 0)).all())


def _wrong_parts(failure: Examination) -> Iterator[tuple[Array, Array, Array]]:
    assert failure.judgement
    sides = failure.subject.expectation.values, failure.outcome.outputs, failure.judgement.offending
    return zip(*map(tensors_of, sides), strict=False)
