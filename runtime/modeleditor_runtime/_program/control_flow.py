"""If, Loop, Scan and SequenceMap: the host decides, and the bodies run wherever they were placed.

Each takes the node's inputs followed by the outer values that its bodies read, and passes those on.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InvalidArgument
from .._interface.node import Node, ValueType
from .._interface.provider import Executable, RunContext, on_host
from .._interface.sequences import unshared
from .program import Program


class BodyTypes(NamedTuple):
    inputs: Sequence[ValueType]
    outputs: Sequence[ValueType]
    has_loop: bool


class ControlFlow(Executable):
    def __init__(self, node: Node, bodies: Mapping[str, Program], types: BodyTypes) -> None:
        self._node, self._bodies, self._types, self._result_types = node, bodies, types, types.outputs

    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        count = len(self._node.inputs)
        drive = {"If": self._if, "Loop": self._loop, "Scan": self._scan, "SequenceMap": self._map}[
            self._node.op_type
        ]
        results = drive(list(inputs[:count]), list(inputs[count:]), keep_on_device, context)
        given = {id(value) for value in inputs}
        return [
            unshared(value) if id(value) in given else value if i in keep_on_device else on_host(value)
            for i, value in enumerate(results[: len(self._node.outputs)])
        ]

    def close(self) -> None:
        for body in self._bodies.values():
            body.close()

    def _scalar(self, value: Any, role: str) -> Any:
        array = on_host(value)
        if array.size != 1:
            raise InvalidArgument(
                f"{self._node}: the {role} must have one element, not shape {list(array.shape)}"
            )
        return array.item()

    def _if(
        self, inputs: list[Any], outer: list[Any], keep: Collection[int], context: RunContext
    ) -> list[Any]:
        branch = "then_branch" if self._scalar(inputs[0], "condition") else "else_branch"
        return self._bodies[branch].run(outer, keep, context)

    def _loop(
        self, inputs: list[Any], outer: list[Any], keep: Collection[int], context: RunContext
    ) -> list[Any]:
        limit, condition, *state = inputs + [None] * (2 - len(inputs))
        # Without a condition input, the specification has the body's condition ignored.
        is_conditional = condition is not None
        condition = on_host(condition) if is_conditional else np.array(True)
        # A body may declare its counter and its condition as vectors of one element.
        counter_shape, condition_shape = (
            None if given.shape is None else (1,) * len(given.shape) for given in self._types.inputs[:2]
        )
        carried = range(1, 1 + len(state))
        collected: list[list[np.ndarray]] = [[] for _ in self._result_types[1 + len(state) :]]
        for iteration in itertools.count() if limit is None else range(self._scalar(limit, "trip count")):
            if (is_conditional or limit is None) and not self._scalar(condition, "condition"):
                break
            context.check_stop()
            if condition_shape is not None and condition.shape != condition_shape:
                condition = np.full(condition_shape, self._scalar(condition, "condition"))
            arguments = [np.full(counter_shape or (), iteration, np.int64), condition, *state, *outer]
            condition, *results = self._bodies["body"].run(arguments, carried, context)
            state = results[: len(state)]
            for slices, result in zip(collected, results[len(state) :], strict=True):
                slices.append(result)
        return state + [self._stack(slices, 1 + len(state) + i, 0) for i, slices in enumerate(collected)]

    def _scan(
        self, inputs: list[Any], outer: list[Any], keep: Collection[int], context: RunContext
    ) -> list[Any]:
        if self._node.version >= 9:
            return self._scan_once(inputs, outer, context)
        lengths, *batched = map(on_host, inputs)
        states = len(batched) - self._node.attributes["num_scan_inputs"]
        batch, longest = batched[states].shape[:2]
        if len(sizes := {len(x) for x in (*batched, *([] if lengths is None else [lengths]))}) > 1:
            raise InvalidArgument(f"{self._node}: the inputs differ in batch size: {sorted(sizes)}")
        if not batch:
            blank = [np.zeros(x.shape[1:], x.dtype) for x in batched]
            blank[states:] = [x[:0] for x in blank[states:]]
            stacks = self._scan_once(blank, outer, context)[states:]
            return batched[:states] + [np.empty((0, longest, *y.shape[1:]), y.dtype) for y in stacks]
        rows = []
        for row, length in enumerate([longest] * batch if lengths is None else lengths):
            arguments = [x[row, ...] if i < states else x[row, :length] for i, x in enumerate(batched)]
            results = list(map(on_host, self._scan_once(arguments, outer, context)))
            padded = [np.pad(y, [(0, longest - length)] + [(0, 0)] * (y.ndim - 1)) for y in results[states:]]
            rows.append(results[:states] + padded)
        return [self._stack([row[i] for row in rows], i, 0) for i in range(len(self._result_types))]

    def _scan_once(self, inputs: list[Any], outer: list[Any], context: RunContext) -> list[Any]:
        attributes = self._node.attributes
        states = len(inputs) - attributes["num_scan_inputs"]
        state, zeros = inputs[:states], [0] * (len(inputs) + len(self._result_types))
        directions = attributes.get("scan_input_directions") or attributes.get("directions") or zeros
        sequences = [
            np.moveaxis(on_host(x), axis, 0)[:: -1 if backwards else 1]
            for x, axis, backwards in zip(
                inputs[states:], attributes.get("scan_input_axes") or zeros, directions, strict=False
            )
        ]
        collected: list[list[np.ndarray]] = [[] for _ in self._result_types[states:]]
        length = self._common_length(sequences)
        for index in range(length):
            context.check_stop()
            slices = [np.array(x[index, ...], order="C") for x in sequences]
            results = self._bodies["body"].run([*state, *slices, *outer], range(states), context)
            for position, (old, new) in enumerate(zip(state, results, strict=False)):
                if old.shape != new.shape:
                    raise InvalidArgument(
                        f"{self._node}: state {position} changes shape from {list(old.shape)} to "
                        f"{list(new.shape)}, which only a Loop allows"
                    )
            state = results[:states]
            for column, result in zip(collected, results[states:], strict=True):
                column.append(result)
        layouts = zip(
            attributes.get("scan_output_axes") or zeros,
            attributes.get("scan_output_directions") or zeros,
            strict=False,
        )
        if not length and any(r.shape is None or None in r.shape for r in self._result_types[states:]):
            samples = self._sample_step(state, sequences, outer, context)[states:]
            return state + [
                np.moveaxis(np.empty((0, *sample.shape), sample.dtype), 0, axis)
                for sample, (axis, _) in zip(samples, layouts, strict=False)
            ]
        return state + [
            self._stack(column[::-1] if backwards else column, states + i, axis)
            for i, (column, (axis, backwards)) in enumerate(zip(collected, layouts, strict=False))
        ]

    def _sample_step(
        self, state: list[Any], sequences: list[np.ndarray], outer: list[Any], context: RunContext
    ) -> list[Any]:
        """A Scan's steps all have one shape, so a step on zeros shows that of an empty result."""
        unknown = f"{self._node}: there is nothing to scan, and the shapes of its results are not declared"
        if self._types.has_loop:  # which might never end on zeros
            raise InvalidArgument(unknown)
        slices = [np.full(x.shape[1:], "" if x.dtype.hasobject else 0, x.dtype) for x in sequences]
        try:
            return self._bodies["body"].run([*state, *slices, *outer], (), context)
        except InvalidArgument as error:
            raise InvalidArgument(f"{unknown}; a step on zeros fails: {error}") from None

    def _map(
        self, inputs: list[Any], outer: list[Any], keep: Collection[int], context: RunContext
    ) -> list[Any]:
        rows = [
            self._bodies["body"].run(
                [x[index] if isinstance(x, Sequence) else x for x in inputs] + outer, (), context
            )
            for index in range(self._common_length([x for x in inputs if isinstance(x, Sequence)]))
        ]
        return [[row[i] for row in rows] for i in range(len(self._result_types))]

    def _common_length(self, sequences: Sequence[Any]) -> int:
        lengths = [len(sequence) for sequence in sequences]
        if len(set(lengths)) != 1:
            raise InvalidArgument(f"{self._node}: the sequences differ in length: {lengths}")
        return lengths[0]

    def _stack(self, slices: list[np.ndarray], position: int, axis: int) -> np.ndarray:
        if not slices:
            result = self._result_types[position]
            return np.moveaxis(np.empty([0, *(d or 0 for d in result.shape or ())], result.dtype), 0, axis)
        if len(shapes := {item.shape for item in slices}) > 1:
            raise InvalidArgument(
                f"{self._node}: body output {position} changes shape between iterations: {sorted(shapes)}"
            )
        return np.stack(slices, axis)
