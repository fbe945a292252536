"""Every value of one model in its own types, with how far rounding could carry it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import subgraphs

from ..._oracle.estimate import Array, Estimate, widen
from ..allowances import Noise, elements_of, excess, gaps
from ..ideal import Compute, Operands, Run, Step, as_declared, is_random, jittering
from ..shelf import Shelf
from ..specimen import Specimen, results_of

_JITTER_ROUNDINGS = 4
_SAFETY_FACTOR = 4


class Evaluation:
    """Of a loop's values it has the first iteration's. Close it to free its temporary file."""

    def __init__(self, specimen: Specimen, memory: int) -> None:
        self.specimen, self._shelf = specimen, Shelf(memory)
        self.order: dict[ir.Node, int] = {}
        """The nodes that ran, each after those of its subgraphs."""
        self.entered: set[ir.Graph] = set()
        self.by_content: dict[bytes, list[ir.Value]] = {}
        self._noise: dict[ir.Value, Noise] = {}
        self._random: set[ir.Value] = set()
        self._reader = Run(specimen)
        for value, feed in specimen.fed().items():
            self._keep(value, feed)
        self._each_value(as_declared, self._keep)
        self._each_value(jittering(_JITTER_ROUNDINGS), self._measure)

    def close(self) -> None:
        self._shelf.close()

    def __contains__(self, value: ir.Value) -> bool:
        producer = value.producer()
        is_weight = value.const_value is not None or (producer and producer not in self.specimen.listed)
        return bool(value in self._shelf or is_weight)

    def __getitem__(self, value: ir.Value) -> Any:
        return self._shelf[value] if value in self._shelf else self._reader.read(value).typed()

    def is_random(self, value: ir.Value) -> bool:
        return value in self._random

    def sources(self, node: ir.Node) -> list[ir.Value]:
        """What the node's results come from: its inputs, and the results of the subgraphs that ran."""
        ran = (body for body in subgraphs(node) if all(value in self for value in body.outputs))
        return [*filter(None, node.inputs), *(value for body in ran for value in body.outputs)]

    def allowance_beside(self, value: ir.Value, other: Evaluation, twin: ir.Value) -> Array:
        """How far rounding could set each element apart from its twin's."""
        ours, theirs = (
            side._noise.get(v, Noise()).allowance(side[v]) for side, v in ((self, value), (other, twin))
        )
        if self.is_random(value) or other.is_random(twin):
            return np.full(theirs.shape, np.inf)
        return _SAFETY_FACTOR * (ours + theirs if ours.shape == theirs.shape else theirs)

    def differs(self, value: ir.Value, other: Evaluation, twin: ir.Value) -> bool:
        gap = gaps(other[twin], self[value])
        return bool(gap.any()) and excess(gap, self.allowance_beside(value, other, twin)) > 1

    def twins_of(self, model: Specimen) -> dict[ir.Value, ir.Value]:
        """For that model's results, ours of the same name, or else those of the node of the same name."""
        by_name = {value.name: value for value in results_of(self.order)}
        by_node = {(node.name, node.op_type): node for node in self.order}
        twins: dict[ir.Value, ir.Value] = {}
        for node in model.listed:
            if twin := by_node.get((node.name, node.op_type)):
                is_named_alike = any(value.name in by_name for value in node.outputs)
                twins.update(() if is_named_alike else zip(node.outputs, twin.outputs, strict=False))
            twins.update((value, by_name[value.name]) for value in node.outputs if value.name in by_name)
        return {value: twin for value, twin in twins.items() if value.name and twin.name}

    def _each_value(self, step: Step, take: Callable[[ir.Value, Any], None]) -> None:
        seen: set[ir.Value] = set()

        def offer(value: ir.Value | None, estimate: Estimate) -> None:
            if value and value.name and value not in seen:
                seen.add(value)
                take(value, estimate.typed())

        def observed(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            results = step(node, operands, compute)
            self.order.setdefault(node, len(self.order))
            for value, result in zip(node.outputs, results, strict=False):
                offer(value, result)
            if is_random(node) or not self._random.isdisjoint(self.sources(node)):
                self._random.update(node.outputs)
            return results

        def enter(body: ir.Graph) -> None:
            self.entered.add(body)
            for value in body.inputs:
                offer(value, run.read(value))

        run = Run(self.specimen, observed)
        run.on_entry = enter
        run.outputs()

    def _keep(self, value: ir.Value, content: Any) -> None:
        self._shelf[value] = content
        self.by_content.setdefault(content_key(content), []).append(value)

    def _measure(self, value: ir.Value, jittered: Any) -> None:
        if value in self._shelf:
            self._noise[value] = Noise.between(self._shelf[value], jittered)


def content_key(value: Any) -> bytes:
    """The same for equal numbers of any float type."""
    elements = widen(elements_of(value))
    data = repr(elements.tolist()).encode() if elements.dtype.kind in "OU" else elements.tobytes()
    return hashlib.sha256(repr(elements.shape).encode() + data).digest()
