"""Remembering what an operator emitted, so that a like node with like inputs is not traced again.

Decoding meets a new shape with every token, yet few nodes see it, and every layer repeats the first.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import cachetools
import numpy as np

from ..._interface.node import Node
from .builder import Builder, Dispatch
from .tensors import Packed, Storage, Tensor, View

_MAX_RECORDINGS = 1024
_MAX_CONSTANT_BYTES = 4096


class _Recording(NamedTuple):
    """Storages are numbered: the builder's status, the operands', then those that the operator made."""

    made: list[tuple[int, np.ndarray | None]]
    dispatches: list[tuple[Dispatch, list[int]]]
    results: list[tuple[Any, int]]


def node_kind(node: Node) -> str:
    """All that an operator may depend on in its node."""
    attributes = [
        (name, (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value)
        for name, value in node.attributes.items()
    ]
    dtypes = [[t and t.dtype for t in types] for types in (node.input_types, node.output_types)]
    return repr((node.domain, node.op_type, node.version, attributes, dtypes, [*map(bool, node.outputs)]))


class Recordings:
    def __init__(self) -> None:
        self._recordings = cachetools.LRUCache[Hashable, _Recording](_MAX_RECORDINGS)

    def call(
        self,
        b: Builder,
        kind: str,
        function: Callable[..., Any],
        operands: Sequence[Any],
        spare: Sequence[Storage],
    ) -> tuple[Sequence[Any], Sequence[Storage]]:
        """The results, and the storages made. Those of the node's last trace are `spare`."""
        numbers = {b.status.storage: 0}
        key = (kind, *[_describe(operand, numbers) for operand in operands])
        given = list(numbers)
        recording = self._recordings.get(key)
        if recording is None:
            first = len(b.dispatches)
            results = function(b, *operands)
            results = results if isinstance(results, (list, tuple)) else [results]
            known = sum(x.nbytes for x in map(_known_value, operands) if x is not None)
            if known <= _MAX_CONSTANT_BYTES:
                recording = _record(b.dispatches[first:], results, numbers)
            if recording is None:
                return results, ()
            self._recordings[key] = recording
            if not spare:
                return results, list(numbers)[len(given) :]
            del b.dispatches[first:]
        made = [
            old if old and old.nbytes == nbytes and old.data is data else Storage(nbytes, data=data)
            for (nbytes, data), old in zip(
                recording.made, itertools.chain(spare, itertools.repeat(None)), strict=False
            )
        ]
        return _replay(b, recording, given + made), made


def is_same_value(old: Any, new: Any) -> bool:
    """Whether two arrays are equal, or two placeholders stand for the same elements of the same storage."""
    if type(old) is not type(new) or (old is not None and old.shape != new.shape):
        return False
    numbers: dict[Storage, int] = {}
    return _describe(old, numbers) == _describe(new, numbers)


def _base(value: Tensor | View | Packed) -> Tensor:
    return value if isinstance(value, Tensor) else value.base if isinstance(value, View) else value.tensor


def _known_value(operand: Any) -> np.ndarray | None:
    return operand if operand is None or isinstance(operand, np.ndarray) else _base(operand).value


def _describe(operand: Any, numbers: dict[Storage, int]) -> tuple[Any, ...] | None:
    if operand is None:
        return None
    if isinstance(operand, np.ndarray):
        return operand.dtype, operand.shape, operand.tobytes()
    base = _base(operand)
    return (
        type(operand),
        operand.shape,
        (operand.strides, operand.offset) if isinstance(operand, View) else None,
        numbers.setdefault(base.storage, len(numbers)),
        base.storage.nbytes,
        base.dtype,
        base.shape,
        base.packed,
        None if base.value is None else base.value.tobytes(),
    )


def _record(
    dispatches: list[Dispatch], results: Sequence[Any], numbers: dict[Storage, int]
) -> _Recording | None:
    given = len(numbers)

    def number(storage: Storage) -> int:
        return numbers.setdefault(storage, len(numbers))

    bound = [(d, [*map(number, d.storages)]) for d in dispatches]
    outputs = [(result, 0 if result is None else number(_base(result).storage)) for result in results]
    made = list(numbers)[given:]
    if any(s.refresh or (s.data is not None and s.nbytes > _MAX_CONSTANT_BYTES) for s in made):
        return None
    return _Recording([(storage.nbytes, storage.data) for storage in made], bound, outputs)


def _replay(b: Builder, recording: _Recording, storages: list[Storage]) -> list[Any]:
    for old, numbered in recording.dispatches:
        bound = [storages[number] for number in numbered]
        b.dispatches.append(
            Dispatch(
                old.shader, bound, old.parts, old.uniforms, old.grid, old.work, old.fault, b.node, old.counts
            )
        )
    return [result and _moved(result, storages[number]) for result, number in recording.results]


def _moved(value: Tensor | View, storage: Storage) -> Tensor | View:
    base = _base(value)
    tensor = Tensor(storage, base.dtype, base.shape, base.packed, base.value)
    return View(tensor, value.shape, value.strides, value.offset) if isinstance(value, View) else tensor
