"""Cutting a partition where the host must see a device result, and tracing the pieces."""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..._errors import InvalidArgument
from ..._interface.node import Node
from ..._operators.kernels import evaluate
from ..kernels.map import dense
from ..shaders.elements import ELEMENTS, packed_size
from ..tracing.builder import Builder, Dispatch
from ..tracing.recordings import Recordings, is_same_value, node_kind
from ..tracing.registry import REGISTRY, Form, input_forms
from ..tracing.tensors import Packed, Storage, Tensor, View
from ..tracing.weights import Weight


@dataclass(frozen=True, slots=True)
class _Call:
    node: Node
    function: Callable[..., Any] | None
    """None for shape arithmetic."""
    forms: Sequence[Form]
    reads_back: bool = False
    kind: str = ""
    traits: Mapping[str, Any] = field(default_factory=dict)

    @property
    def host_reads(self) -> list[str]:
        return [name for name, form in zip(self.node.inputs, self.forms, strict=True) if form == "host"]


def _prepare(node: Node) -> _Call:
    if node.shape_arithmetic:
        form: Form = "view" if node.reads_only_shape else "host"
        return _Call(node, None, [form] * len(node.inputs))
    kernel = REGISTRY.find(node)
    assert kernel is not None
    reads_back = kernel.traits.get("reads_back", False)
    return _Call(
        node, kernel.bind(node), input_forms(kernel, node), reads_back, node_kind(node), kernel.traits
    )


class _Traced(NamedTuple):
    operands: list[Any]
    dispatches: list[Dispatch]
    values: dict[str, Any]
    """Its results, and the operands that it made contiguous."""
    made: Sequence[Storage]


@dataclass
class Trace:
    """What a segment's last trace left. A node whose operands are the same objects again is passed over.

    A result that keeps its shape stays the same object, so a longer cache reaches few of a decoder's nodes.
    """

    status: Tensor | None = None
    inputs: dict[str, Tensor] = field(default_factory=dict)
    calls: dict[int, _Traced] = field(default_factory=dict)
    in_place: Collection[int] = ()
    """The calls that may write into their inputs."""


class Segment:
    """Nodes that run without the host seeing a result."""

    def __init__(self, calls: Sequence[_Call], weights: Collection[str], wanted: Collection[str]) -> None:
        self._calls = calls
        self._recordings = Recordings()
        made = dict.fromkeys(name for call in calls for name in call.node.outputs if name)
        read = dict.fromkeys(name for call in calls for name in call.node.inputs if name)
        self.inputs = [name for name in read if name not in made and name not in weights]
        self.outputs = [name for name in made if name in wanted]
        self.host_inputs = {name for call in calls for name in call.host_reads}.intersection(self.inputs)
        self.reads_back = any(call.reads_back for call in calls)
        readers = collections.Counter(name for call in calls for name in call.node.inputs)
        self.updates = {
            position: {call.node.outputs[made]: call.node.inputs[read] for made, read in pairs.items()}
            for position, call in enumerate(calls)
            if (pairs := call.traits.get("updates")) and len(call.node.outputs) > max(pairs)
            if all(
                readers[name := call.node.inputs[read]] == 1 and name in self.inputs
                for read in pairs.values()
            )
        }
        """For each call that alone reads some inputs, the one that each of its outputs may overwrite."""
        loose: dict[str, list[tuple[int, Any]]] = {name: [] for name in self.host_inputs}
        for position, call in enumerate(calls):
            for index, test in call.traits.get("same_for", {}).items():
                loose.get(call.node.inputs[index], []).append((position, test))
        self._loose = {name: tests for name, tests in loose.items() if len(tests) == readers[name]}
        self.exact_inputs = self.host_inputs - self._loose.keys()
        """The host inputs whose every value needs a plan of its own."""
        self._computed_on_host = {name for c in calls if c.function is None for name in c.node.outputs}

    def ranges(self, last: Trace, inputs: Sequence[Any]) -> dict[int, Container[Any]]:
        """For the other host inputs, by position: the values for which the trace just made holds too."""
        found: dict[int, Container[Any]] = {}
        for name, tests in self._loose.items():
            spans = [
                test(self._calls[position].node, last.calls[position].operands) for position, test in tests
            ]
            common = range(max(span.start for span in spans), min(span.stop for span in spans))
            value = inputs[index := self.inputs.index(name)].item()
            found[index] = common if value in common else (value,)
        return found

    def trace(
        self, b: Builder, weights: Mapping[str, Weight], inputs: Sequence[Any], last: Trace
    ) -> list[Any]:
        """Emit every node's dispatches. Each output is a `Tensor`, or an array if the host computed it."""
        last.status = b.status = last.status or b.status
        values: dict[str, Any] = {"": None, **weights}
        for index, (name, given) in enumerate(zip(self.inputs, inputs, strict=True)):
            value = np.array(given) if name in self.host_inputs else None
            old = last.inputs.get(name)
            if (
                old is None
                or (old.dtype, old.shape) != (given.dtype, given.shape)
                or not is_same_value(old.value, value)
            ):
                size = packed_size(given.dtype, math.prod(given.shape)) if given.dtype in ELEMENTS else 0
                storage = Storage(size, input_index=index)
                last.inputs[name] = Tensor(storage, given.dtype, given.shape, True, value)
        values.update(last.inputs)

        for position, call in enumerate(self._calls):
            operands = [values[name] for name in call.node.inputs]
            traced = last.calls.get(position)
            if traced is not None and all(map(operator.is_, operands, traced.operands)):
                b.dispatches += traced.dispatches
            else:
                if position in last.in_place and call.function:
                    in_place = functools.partial(call.function, in_place=True)
                    call = replace(call, function=in_place, kind=f"{call.kind} in place")
                traced = self._trace_call(b, call, operands, traced)
                # What an operator reads back differs from run to run, so it is never replayed.
                if not call.reads_back:
                    last.calls[position] = traced
            values.update(traced.values)
        return [
            _take(b, values, name, "host" if name in self._computed_on_host else "tensor")
            for name in self.outputs
        ]

    def _trace_call(self, b: Builder, call: _Call, operands: list[Any], before: _Traced | None) -> _Traced:
        node = b.node = call.node
        first, values = len(b.dispatches), dict(zip(node.inputs, operands, strict=True))
        results: Sequence[Any]
        made: Sequence[Storage] = ()
        try:
            if call.function is None:
                results = _evaluate_on_host(node, operands)
            else:
                taken = [
                    _take(b, values, name, form) for name, form in zip(node.inputs, call.forms, strict=True)
                ]
                recordings = Recordings() if call.reads_back else self._recordings
                results, made = recordings.call(
                    b, call.kind, call.function, taken, before.made if before else ()
                )
        except (ValueError, IndexError, ZeroDivisionError) as error:
            shapes = ", ".join(str(list(values[name].shape)) for name in node.inputs if name)
            raise InvalidArgument(f"{node} with input shapes {shapes}: {error}") from error
        for name, result in zip(node.outputs, results, strict=False):
            if name:
                old = before.values.get(name) if before else None
                values[name] = old if is_same_value(old, result) else result
        return _Traced(operands, b.dispatches[first:], values, made)


def _take(b: Builder, values: dict[str, Any], name: str, form: Form) -> Any:
    """The value in the form that an operator asks for. A copy made for that replaces it."""
    value = values[name]
    if value is None or isinstance(value, Packed):
        return value
    if form == "host":
        return value if isinstance(value, np.ndarray) else value.value
    if isinstance(value, np.ndarray):
        value = values[name] = b.constant(value)
    if form == "view":
        return value.view()
    if isinstance(value, View):
        value = values[name] = dense(b, value)
    return value


def _evaluate_on_host(node: Node, operands: Sequence[Any]) -> list[np.ndarray]:
    arrays: list[Any]
    if node.reads_only_shape:
        arrays = [np.broadcast_to(np.False_, operands[0].shape)]
    else:
        arrays = [operand.value if isinstance(operand, Tensor) else operand for operand in operands]
    return [np.asarray(result) for result in evaluate(node, arrays)]


def cut(nodes: Sequence[Node], weights: Collection[str], outputs: Collection[str]) -> list[Segment]:
    groups: list[list[_Call]] = []
    on_device: set[str] = set()
    for call in map(_prepare, nodes):
        # An operator that reads back is traced and run more than once, so it stands alone.
        alone = call.reads_back or (groups and groups[-1][-1].reads_back)
        if not groups or alone or not on_device.isdisjoint(call.host_reads):
            groups.append([])
            on_device.clear()
        groups[-1].append(call)
        if call.function is not None:
            on_device.update(name for name in call.node.outputs if name)

    segments = []
    wanted = set(outputs)
    for group in reversed(groups):
        segments.append(Segment(group, weights, wanted))
        wanted.update(segments[-1].inputs)
    return segments[::-1]
