"""Sequences and optionals."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

import modeleditor as me

from ..types import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, STRING, UINT8, code
from . import TAME, Draft, generator, replaced

_ELEMENT_TYPES = (FLOAT32, INT32, INT64, FLOAT16, BOOL, UINT8, FLOAT64, STRING)


def _tensors(case: Draft, dtype: np.dtype, least: int = 1) -> list[np.ndarray]:
    """Tensors of one rank whose first sizes may differ."""
    shape = case.shape(1, 3, budget=60)
    count = max(case.pick((1, 2, 2, 3, 3, 5, 0)), least)
    return [case.array(replaced(shape, 0, case.size(5)), dtype) for _ in range(count)]


def _sequence(case: Draft, tensors: list[np.ndarray], dtype: np.dtype) -> Any:
    """A sequence that is fed whole, or put together in the graph."""
    if tensors and case.flag():
        return case.op("SequenceConstruct", *tensors)
    shape = [
        sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*(t.shape for t in tensors), strict=True)
    ]
    return case.feed(tensors, me.SequenceType(me.TensorType(dtype, shape if tensors else None)))


def _position(case: Draft, low: int, high: int) -> np.ndarray:
    return np.asarray(case.pick(sorted(range(low, high + 1), key=abs)), case.type("I"))


@generator("SequenceEmpty")
def sequence_empty(case: Draft) -> None:
    dtype = case.type_among(_ELEMENT_TYPES)
    case.emit(dtype=None if dtype == FLOAT32 and case.flag() else code(dtype))


@generator("SequenceConstruct")
def sequence_construct(case: Draft) -> None:
    case.emit(*_tensors(case, case.type()))


@generator("SequenceLength")
def sequence_length(case: Draft) -> None:
    dtype = case.type_among(_ELEMENT_TYPES)
    case.emit(_sequence(case, _tensors(case, dtype, 0), dtype))


@generator("SequenceAt", "SequenceErase")
def sequence_at(case: Draft) -> None:
    dtype = case.type_among(_ELEMENT_TYPES)
    tensors = _tensors(case, dtype)
    last = case.op_type == "SequenceErase" and case.one_in(3)
    case.emit(
        _sequence(case, tensors, dtype), None if last else _position(case, -len(tensors), len(tensors) - 1)
    )


@generator("SequenceInsert")
def sequence_insert(case: Draft) -> None:
    dtype = case.type()
    *tensors, new = _tensors(case, dtype)
    position = None if case.one_in(3) else _position(case, -len(tensors), len(tensors))
    case.emit(_sequence(case, tensors, dtype), new, position)


@generator("ConcatFromSequence")
def concat_from_sequence(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, 4, budget=100)
    stacked = case.attribute("new_axis", 1)
    axis = case.axis(len(shape) + stacked)
    shapes = [
        shape if stacked else replaced(shape, axis, case.size(5)) for _ in range(case.pick((1, 2, 3, 9)))
    ]
    tensors = [case.array(part, dtype) for part in shapes]
    case.emit(_sequence(case, tensors, dtype), axis=axis, rank=len(shape) + stacked)


@generator("SplitToSequence")
def split_to_sequence(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, 4, budget=100)
    axis, form = case.axis(len(shape)), case.below(3)
    case.attribute("keepdims", 0, 1)
    split = None
    if form == 1:
        split = np.asarray(case.between(1, 3), case.type("I"))
    elif form == 2:
        split = case.integers((case.between(1, 3),), 1, 3, case.type("I"))
        shape = replaced(shape, axis, int(split.sum()))
    case.emit(case.array(shape, dtype), split, axis=axis or None)


@generator("SequenceMap")
def sequence_map(case: Draft) -> None:
    dtype, shape = case.type_among((FLOAT32, INT32, INT64)), case.shape(1, 3, budget=60)
    shapes = [replaced(shape, 0, case.size(5)) for _ in range(case.between(1, 3))]
    first = _sequence(case, [case.array(part, dtype, TAME) for part in shapes], dtype)
    if case.flag():
        other = _sequence(case, [case.weights(part, dtype) for part in shapes], dtype)
    else:
        other = case.fed(case.weights(shape[1:], dtype))  # shared by every element
    kind, count = case.pick(("Add", "Mul", "Sub")), case.between(1, 2)

    def body(a: Any, b: Any) -> list[Any]:
        return [case.op(kind, a, b), *(case.op("Shape", a) for _ in range(count - 1))]

    case.emit(first, other, body=body, outputs=count)


def _content(case: Draft) -> tuple[Any, Any]:
    """A tensor or a sequence, and its type."""
    dtype, shape = case.type_among(_ELEMENT_TYPES), case.shape(0, 3, budget=60)
    if case.one_in(3):
        tensors = [case.array(shape, dtype) for _ in range(case.between(1, 2))]
        return tensors, me.SequenceType(me.TensorType(dtype, shape))
    return case.array(shape, dtype), me.TensorType(dtype, shape)


@generator("Optional")
def optional(case: Draft) -> None:
    if case.one_in(3):
        case.emit(type=onnx.helper.make_tensor_type_proto(code(case.type_among(_ELEMENT_TYPES)), [2]))
    else:
        case.emit(case.feed(*_content(case)))


@generator("OptionalHasElement", "OptionalGetElement")
def optional_element(case: Draft) -> None:
    content, declared = _content(case)
    if case.version >= 18 and case.one_in(3):
        return case.emit(case.feed(content, declared))
    absent = case.op_type == "OptionalHasElement" and case.flag()
    case.emit(case.feed(None if absent else content, me.OptionalType(declared)))
