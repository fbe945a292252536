"""What a model means: its values in exact arithmetic, whatever float types it declares.

At a jump, such as an ArgMax or a quantiser, a near-tie may fall either way and move all that follows. So an
exact run follows another run's decision wherever that run's operands were close to its own.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import reads, subgraphs, walk
from modeleditor_reports import Comparison
from modeleditor_reports.internal import finite

from .._oracle.estimate import COMPUTING_FLOATS, Array, Estimate, magnitude
from .._oracle.operation import declared_type
from .allowances import DEFAULT_TOLERANCE, excess, gaps, sample_of, spans
from .ideal import (
    Compute,
    Operands,
    Run,
    StandIn,
    Step,
    Unevaluable,
    as_declared,
    exact,
    is_real,
    random_values,
)
from .parts import output_spans
from .shelf import Shelf
from .specimen import Specimen, name_of, results_of

_CHOOSING = frozenset(
    {"ArgMax", "ArgMin", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul", "Hardmax", "MoE", "QMoE", "TopK"}
    | {"NonMaxSuppression", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
    | {"DynamicQuantizeLinear", "QuantizeLinear"}
)
_STEPPED = frozenset({"Binarizer", "Ceil", "Floor", "Mod", "Round", "Shrink", "Sign", "ThresholdedRelu"})
# An operand of Floor or of a comparison that is further off than this has lost a whole number.
_MOST_TIE = 0.25


def is_jump(node: ir.Node) -> bool:
    if node.op_type in ("Shape", "Size") or subgraphs(node):
        return False
    if not any(declared_type(value) in COMPUTING_FLOATS for value in node.inputs):
        return False
    is_discrete = any(declared_type(value) not in COMPUTING_FLOATS for value in results_of([node]))
    return is_discrete or node.op_type in _CHOOSING or node.op_type in _STEPPED


class Ties:
    """One run's decisions."""

    def __init__(self, shelf: Shelf, tolerance: float) -> None:
        self._shelf, self._tolerance = shelf, tolerance
        self._counts: Counter[ir.Node] = Counter()

    def add(self, node: ir.Node, operands: Sequence[Any], results: Sequence[Any]) -> None:
        self._shelf[self, node, self._counts[node]] = [list(operands), list(results)]
        self._counts[node] += 1

    def recording(self, node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        results = as_declared(node, operands, compute)
        if is_jump(node):
            floats = [x.typed() if is_real(x) else None for x in operands]
            self.add(node, floats, [result.typed() for result in results])
        return results

    def following(self) -> Step:
        """The step of one exact run."""
        counts: Counter[ir.Node] = Counter()

        def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            if counts[node] < self._counts[node]:
                theirs, results = self._shelf[self, node, counts[node]]
                counts[node] += 1
                if all(self._is_close(node, *pair) for pair in zip(operands, theirs, strict=True)):
                    return list(map(Estimate.exactly, results))
            return compute(operands)

        return step if self._counts else exact

    def _is_close(self, node: ir.Node, ours: Estimate, theirs: Any) -> bool:
        if theirs is None or not is_real(ours):
            return True
        allowance = self._tolerance * spans(ours.value)
        if is_jump(node) and node.op_type not in _CHOOSING:
            allowance = np.minimum(allowance, _MOST_TIE)
        gap = gaps(ours.value, theirs)
        # A mask that became an infinity decides as before.
        if gap.shape == ours.value.shape and node.op_type in _CHOOSING:
            gap = np.where((ours.typed() == -np.inf) & (theirs == -np.inf), 0, gap)
        return excess(gap, allowance) <= 1


def default_tolerance(specimen: Specimen) -> float:
    """bfloat16 has three bits less than float16."""
    has_bfloat16 = any(value.dtype == ir.DataType.BFLOAT16 for value in results_of(specimen.listed))
    return DEFAULT_TOLERANCE * (8 if has_bfloat16 else 1)


class Answer:
    """The right `results` for these outputs (by default, all), and how far others are from them."""

    def __init__(
        self,
        specimen: Specimen,
        results: Iterable[Estimate],
        tolerance: float,
        outputs: Sequence[ir.Value] | None = None,
        *,
        from_zero: bool = True,
    ) -> None:
        outputs = outputs or specimen.graph.outputs
        self.results, self.names = list(results), list(map(name_of, outputs))
        self._random = random_values(specimen)
        self.spans = [
            output_spans(output, result.value, from_zero=from_zero)
            for output, result in zip(outputs, self.results, strict=True)
        ]
        self.allowances = [tolerance * span for span in self.spans] if tolerance else []

    def excess_of(self, index: int, output: Any) -> float:
        if self.names[index] in self._random:
            return 0.0
        return excess(gaps(self.results[index].value, output), self.allowances[index])

    def excess(self, outputs: Sequence[Any] | None) -> float:
        """Above 1, the outputs are ruined. None stands for a run that had no result."""
        if outputs is None:
            return np.inf
        return max(map(self.excess_of, range(len(outputs)), outputs), default=0.0)

    def comparisons(self, outputs: Sequence[Any], *, marked: bool = True) -> list[Comparison]:
        found = []
        for name, result, output, span, allowance in zip(
            self.names, self.results, outputs, self.spans, self.allowances, strict=True
        ):
            if name in self._random:
                continue
            gap = gaps(result.value, output)
            is_wrong = (gap > allowance) & marked if gap.shape == allowance.shape else None
            comparison = Comparison.of(name, result.typed(), output, allowance, is_wrong, result.value)
            comparison.error = finite(excess(gap, span)) if result.is_float else None
            found.append(comparison)
        return found


class Meaning:
    """Raises `Unevaluable`. Close it to free its temporary file."""

    def __init__(self, specimen: Specimen, memory: int, tolerance: float, stand_in: StandIn | None) -> None:
        self.specimen, self.memory, self.tolerance, self.stand_in = specimen, memory, tolerance, stand_in
        self.shelf = Shelf(memory)
        """By name, the values of the specimen's own graph, rounded to their types."""
        self.ranges: dict[ir.Node, tuple[str, float, float]] = {}
        """The type of each node's largest float result, the lowest tenth of its sizes, and their top."""
        self.first_undefined: ir.Node | None = None
        """The first node that gives NaN."""
        self.ties = Ties(self.shelf, tolerance)
        self.has_jumps = any(map(is_jump, walk(specimen.nodes)))
        self.entered: set[ir.Graph] = set()
        """The branches and bodies that ran, at any depth."""
        self._owners = {body: node for node in specimen.nodes for body in subgraphs(node)}
        self._entries: Counter[ir.Graph] = Counter()
        self._latest: dict[ir.Graph, dict[ir.Value, Any]] = {}
        try:
            self.answer = Answer(specimen, self._evaluate(), tolerance)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.shelf.close()

    def outputs_by(self, step: Step) -> list[Any] | None:
        """None if rounding leaves the model without a result, as when a NaN becomes an index."""
        with contextlib.suppress(Unevaluable):
            return [result.value for result in Run(self.specimen, step, self.stand_in).outputs()]
        return None

    @functools.cached_property
    def declared(self) -> list[Any] | None:
        """The outputs when every result is rounded to its type."""
        return self.outputs_by(self.ties.recording)

    def unrounded(self, value: ir.Value) -> Array | None:
        """The exact elements of a value that overflows its type."""
        return self.shelf[value] if value in self.shelf else None  # noqa: SIM401

    def bodies(self, node: ir.Node) -> Iterator[Specimen]:
        """The branch taken, or the body at some of its iterations, each with what it read."""
        for body in subgraphs(node):
            kept = [self.shelf[body, at] for at in range(self._entries[body]) if (body, at) in self.shelf]
            if body in self._latest:
                kept.append(list(self._latest[body].values()))
            for feeds in kept:
                yield self.specimen.inside(body, dict(zip(self._read_by(body), feeds, strict=True)))

    def _read_by(self, body: ir.Graph) -> list[ir.Value]:
        inner = (value for node in body for value in reads(node))
        outer = (v for v in (*inner, *body.outputs) if (v.producer() or v).graph is not body)
        return [*body.inputs, *(v for v in dict.fromkeys(outer) if not self.specimen.is_weight(v))]

    def _evaluate(self) -> list[Estimate]:
        if self.has_jumps:
            self.declared  # noqa: B018 - it records the ties
        follow = self.ties.following()

        def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            results = follow(node, operands, compute)
            for result in filter(is_real, results):
                self._measure(node, result)
            return results

        run = Run(self.specimen, step, self.stand_in)
        run.on_entry = functools.partial(self._keep_entry, run, functools.cache(self._read_by))
        for value, result in run.values():
            typed = self.shelf[name_of(value)] = result.typed()
            if is_real(result) and (np.isinf(typed) & np.isfinite(result.value)).any():
                self.shelf[value] = result.value
        return [run.read(value) for value in self.specimen.graph.outputs]

    def _measure(self, node: ir.Node, result: Estimate) -> None:
        size = magnitude(result.value).ravel()
        if self.first_undefined is None and np.isnan(result.value).any():
            self.first_undefined = node
        if (high := float(size.max(initial=0))) > self.ranges.get(node, ("", 0, 0))[2]:
            sampled = sample_of(size)
            low = np.quantile(sampled[sampled > 0], 0.1) if sampled.any() else high
            self.ranges[node] = str(result.dtype), float(low), high

    def _keep_entry(self, run: Run, read_by: Any, body: ir.Graph) -> None:
        """Iterations 0, 1, 4, 16 and so on, and the last."""
        self.entered.add(body)
        if body not in self._owners:
            return
        count = self._entries[body]
        self._entries[body] += 1
        self._latest[body] = {value: run.read(value).typed() for value in read_by(body)}
        if count.bit_count() <= 1 and (count == 0 or count.bit_length() % 2):
            self.shelf[body, count] = list(self._latest.pop(body).values())
