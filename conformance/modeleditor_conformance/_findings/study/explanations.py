"""What a target does in place of the right thing, where one rule accounts for its result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper

from ..._cases.trial import Trial
from ..._cases.variants import copy_model, tensors_of
from ..._oracle import judge
from ..examining import Examination, OracleFailure, Subject
from ..shrinking.graphs import checked
from ..shrinking.types import retyped

Array = np.ndarray[Any, Any]
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_INT32 = np.iinfo(np.int32)


def explain(failure: Examination) -> str:
    if failure.judgement is None:
        return ""
    if types := re.search(r"expected type (\w+), got (\w+)$", failure.message):
        return f"{types[1]} results come as {types[2]}"
    if failure.message.endswith("expected shape [], got [1]"):
        return "scalar results come with one axis"
    if failure.symptom not in ("value", "nan", "inf", "finite"):
        return ""
    with np.errstate(all="ignore"), contextlib.suppress(OracleFailure):
        return next(_narrowings(failure), "")
    return ""


def _narrowings(failure: Examination) -> Iterator[str]:
    trial, actual = failure.trial, failure.outcome.outputs or []
    operands = [
        *tensors_of(list(trial.feeds.values())),
        *map(numpy_helper.to_array, trial.model.graph.initializer),
    ]
    types = {array.dtype for array in (*operands, *tensors_of(actual))}
    if _FLOAT64 in types and (single := checked(retyped(trial, _FLOAT64, _FLOAT32))):
        rounded = [_mapped(lambda x: x.astype(_FLOAT32) if x.dtype == _FLOAT64 else x, y) for y in actual]
        if judge(Subject(single).expectation, rounded).worst_ratio <= 1:
            yield "float64 is computed in float32"
    narrowings: dict[str, Callable[[Array], Array]] = {
        "integers are computed in int32": lambda x: x.astype(np.int32),
        "integers are computed in int32 ": lambda x: np.clip(x.astype(_FLOAT64), _INT32.min, _INT32.max),
        "integers are computed in float32": lambda x: x.astype(_FLOAT32),
        "integers are computed in float64": lambda x: x.astype(_FLOAT64),
    }
    if any(dtype.kind in "iu" and dtype.itemsize >= 4 for dtype in types):
        yield from (text.strip() for text, narrow in narrowings.items() if _gives(failure, narrow))
        if _has_lost_digits(failure, operands):
            yield "integers are computed in float32"


def _mapped(function: Callable[[Array], Array], value: Any) -> Any:
    if isinstance(value, list):
        return [_mapped(function, item) for item in value]
    return np.asarray(function(value)) if isinstance(value, np.ndarray) else value


def _gives(failure: Examination, narrow: Callable[[Array], Array]) -> bool:
    """Whether most wrong elements are right once the wide integers, in and out, pass through `narrow`."""

    def narrowed(array: Array) -> Array:
        is_wide = array.dtype.kind in "iu" and array.dtype.itemsize >= 4
        return narrow(array).astype(array.dtype) if is_wide else array

    model = copy_model(failure.trial.model)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            numpy_helper.from_array(np.asarray(narrowed(numpy_helper.to_array(tensor))), tensor.name)
        )
    feeds = {name: _mapped(narrowed, value) for name, value in failure.trial.feeds.items()}
    try:
        expected = tensors_of(Subject(Trial(model, feeds)).expectation.values)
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


def _has_lost_digits(failure: Examination, operands: list[Array]) -> bool:
    """Sums and products round on the way, so no rounding of the operands gives quite their result."""
    parts = [(ours[mask], theirs[mask]) for ours, theirs, mask in _wrong_parts(failure) if mask.any()]
    if not parts or any(ours.dtype.kind not in "iu" for ours, _ in parts):
        return False
    ours, theirs = (np.concatenate(side).astype(_FLOAT64) for side in zip(*parts, strict=True))
    is_single = theirs.astype(_FLOAT32) == theirs
    return bool((is_single & (np.abs(ours) > 2**24) & np.isclose(theirs, ours, 2.0**-20, 0)).all())


def _wrong_parts(failure: Examination) -> Iterator[tuple[Array, Array, Array]]:
    assert failure.judgement
    sides = failure.subject.expectation.values, failure.outcome.outputs, failure.judgement.offending
    return zip(*map(tensors_of, sides), strict=False)
