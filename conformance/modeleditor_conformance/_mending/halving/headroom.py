"""What must be wide whatever the error on the given inputs, because other inputs would be ruined."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from modeleditor.internal import reads, subgraphs, walk
from modeleditor_reports.internal import amount

from ..._cases.trial import Feeds
from ..._check.ideal import Compute, Operands, Run, StandIn, Step, Unevaluable, is_real
from ..._check.specimen import Specimen, is_constant
from ..._oracle.estimate import COMPUTING_FLOATS, Estimate, as_real, magnitude
from .narrowing import Item, Narrowing

_MARGIN = 4
# The float inputs are also doubled, since a square or an exponential outgrows any margin.
_STRETCH, _MARGIN_WHEN_STRETCHED = 2, 2
_LEAST_STRETCHED = 5
# A tiny constant is followed through these, to the node that it keeps from dividing by zero.
_KEEPING_A_FLOOR = {"Add": 1, "Max": 1, "Clip": 1, "Expand": 1, "Cast": 1, "Unsqueeze": 1, "Sqrt": 0.5}
_NEEDING_A_FLOOR = ("Div", "Log", "Pow", "Reciprocal")
_AVERAGING = ("GlobalAveragePool", "ReduceMean")
_SQUARING = ("GlobalLpPool", "InstanceNormalization", "LpNormalization", "LpPool", "LRN", "ReduceL2")
_SMALL_TABLE = 4096
_NODE_WORK = 100_000


class Ranges:
    """The sizes that the values reach while every node is wide."""

    def __init__(self, narrowing: Narrowing, stand_in: StandIn | None) -> None:
        self._narrowing, self._stand_in = narrowing, stand_in
        self._peaks: dict[Item, float] = defaultdict(float)
        """Of a value, or of the sums within a node."""
        self._stretched: dict[Item, float] = defaultdict(float)
        self._floors: dict[ir.Value, float] = {}
        self._exercised: set[ir.Node] = set()
        self._hides_a_fill = False
        self.entered: set[ir.Graph] = set()
        """The branches and bodies that ran on the given inputs."""
        self.work = 0
        """About how many elements the costliest run touches."""

    def observe(self, specimen: Specimen) -> list[Estimate]:
        """Returns the outputs. Raises `Unevaluable`."""
        self._hides_a_fill = False
        outputs = self._run(specimen, self._peaks, self._as_given, self.entered)
        if self._hides_a_fill:
            with contextlib.suppress(Unevaluable):
                self._run(specimen, self._peaks, self._all_masked, set())
        if stretched := _stretched(specimen.feeds):
            widely = self._narrowing.widely
            with contextlib.suppress(Unevaluable):
                self._run(specimen.given(specimen.feeds | stretched), self._stretched, widely, set())
        return outputs

    def _as_given(self, node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        results = self._narrowing.widely(node, operands, compute)
        if any(not is_real(result) or result.value.size for result in results):
            self._exercised.add(node)
        if _masking(node, operands, limit := self._narrowing.precision.largest):
            self._hides_a_fill |= _peak(results[0].value) <= limit
        return results

    def _all_masked(self, node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        """Shows what a fill such as -1e9 reaches. It is not rounded, as two of float32's largest may meet."""
        return compute(_masking(node, operands, self._narrowing.precision.largest) or operands)

    def _run(
        self, specimen: Specimen, peaks: dict[Item, float], inner: Step, entered: set[ir.Graph]
    ) -> list[Estimate]:
        work, measured = 0, set[ir.Value]()

        def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
            nonlocal work
            results = inner(node, operands, compute)
            work += _NODE_WORK
            measured.difference_update(node.outputs)
            for value, x in (
                *zip(node.inputs, operands, strict=True),
                *zip(node.outputs, results, strict=False),
            ):
                if value and is_real(x):
                    work += x.value.size
                    if value not in measured or value.is_graph_input():
                        measured.add(value)
                        peaks[value] = max(peaks[value], _peak(x.value))
                    if x.value.size == 1:
                        self._floors[value] = abs(x.value.item())
            peaks[node] = max(peaks[node], _inner_peak(node, operands, results))
            return results

        run = Run(specimen, step, self._stand_in)
        run.on_entry = entered.add
        outputs = run.outputs()
        self.work = max(self.work, work)
        return outputs

    def reasons(self) -> dict[Item, str]:
        narrowing = self._narrowing
        found: dict[Item, str] = {}
        varying = _varying(narrowing.specimen)
        hazards = (*self._overflowing(varying), *_counting(narrowing), *self._guarding(varying))
        for item, reason in (*(self._unverified() if narrowing.lowers else ()), *hazards):
            if item in narrowing.nodes or item in narrowing.weights:
                found.setdefault(item, reason)
        for node in _constants_of_wide_nodes(narrowing, varying, found):
            found.setdefault(node, "it prepares a constant for a node that is kept")
        return found

    def _unverified(self) -> Iterator[tuple[Item, str]]:
        """No output showed what rounding does to these."""
        unseen: set[ir.Node] = set()
        for node in reversed(self._narrowing.specimen.listed):
            readers = {reader for value in node.outputs for reader, _ in value.uses()}
            is_returned = any(value.is_graph_output() for value in node.outputs)
            if node not in self._exercised:
                yield node, "unverified: it never ran on these inputs, or only on empty tensors"
            elif readers and readers <= unseen and not is_returned:
                yield node, "unverified: it serves only nodes that never ran on these inputs"
            else:
                continue
            unseen.add(node)
        for weight in self._narrowing.weights:
            if any(reader in unseen for reader, _ in weight.uses()):
                yield weight, "unverified: it serves a node that never ran on these inputs"

    def _overflowing(self, varying: set[ir.Value]) -> Iterator[tuple[Item, str]]:
        narrowing = self._narrowing
        limit = narrowing.precision.largest

        def fault(item: Item, varies: bool) -> str | None:
            peak = self._peaks[item]
            room = max(peak * _MARGIN, self._stretched[item] * _MARGIN_WHEN_STRETCHED) if varies else peak
            if room <= limit:
                return None
            near = "past" if peak > limit else "which leaves no room for other inputs below"
            return f"reaches {amount(peak)}, {near} {amount(limit)}"

        for weight in narrowing.weights:
            if reason := fault(weight, varies=False):
                yield weight, f"overflow: it {reason}"
        for node, positions in narrowing.nodes.items():
            for value in (node.outputs[index] for index in positions.outputs):
                if reason := fault(value, value in varying):
                    yield node, f"overflow: its result {reason}"
            for operand in filter(None, (node.inputs[index] for index in positions.inputs)):
                if reason := fault(operand, operand in varying):
                    yield node, f"overflow: its operand {operand.name!r} {reason}"
            if reason := fault(node, not varying.isdisjoint(node.outputs)):
                yield node, f"overflow: a sum within it {reason}"

    def _guarding(self, varying: set[ir.Value]) -> Iterator[tuple[Item, str]]:
        """An epsilon may matter only for inputs that were not given, such as a row of padding."""
        least = self._narrowing.precision.smallest_normal

        def guarded(value: ir.Value, floor: float) -> Iterator[ir.Node]:
            for node, _ in value.uses():
                if node.op_type in _NEEDING_A_FLOOR and value in varying:
                    yield node
                elif power := _KEEPING_A_FLOOR.get(node.op_type):
                    if floor**power >= least:
                        yield node
                    elif later := list(guarded(node.outputs[0], floor**power)):
                        yield from (node, *later)

        for value, floor in self._floors.items():
            if 0 < floor < least and value not in varying:
                reason = f"underflow: {floor:.3g} guards a division or a logarithm, and is below {least:.3g}"
                yield from ((node, reason) for node in guarded(value, floor))


def _peak(values: np.ndarray) -> float:
    peak = max(values.max(initial=0), -values.min(initial=0))
    return float(peak if math.isfinite(peak) else magnitude(values).max(initial=0))


def _masking(node: ir.Node, operands: Operands, limit: float) -> Operands | None:
    """If the node can put in a fill that is past the limit, operands with which it does so everywhere."""
    if node.op_type not in ("Where", "Mul") or not all(map(is_real, operands[-2:])):
        return None
    first, second = (_peak(x.value) for x in operands[-2:])
    if max(first, second) <= limit:
        return None
    if node.op_type == "Where":
        return [Estimate.exactly(np.full(operands[0].value.shape, first > second)), *operands[1:]]
    if min(first, second):
        return None
    return [x if _peak(x.value) else Estimate(np.ones_like(x.value), x.dtype) for x in operands]


def _inner_peak(node: ir.Node, operands: Operands, results: list[Estimate]) -> float:
    """GPUs form some sums in the operands' own type."""
    if node.op_type in _AVERAGING and is_real(operands[0]) and results[0].value.size:
        return _peak(results[0].value) * operands[0].value.size / results[0].value.size
    if node.op_type in _SQUARING and is_real(operands[0]):
        return max(_peak(operands[0].value), _peak(results[0].value)) ** 2
    return 0.0


def _stretched(feeds: Feeds) -> Feeds:
    """Whole numbers are masks or indices, and a few numbers are settings."""
    return {
        name: as_real(feed) * _STRETCH
        for name, feed in feeds.items()
        if isinstance(feed, np.ndarray) and feed.dtype in COMPUTING_FLOATS and feed.size >= _LEAST_STRETCHED
        if not np.isin(feed, (0, 1)).all() and "mask" not in name.lower()
    }


def _varying(specimen: Specimen) -> set[ir.Value]:
    """The values that depend on the inputs, or on their shapes."""
    found = {value for value in specimen.graph.inputs if value.const_value is None}
    for node in specimen.listed:
        if subgraphs(node) or not found.isdisjoint(reads(node)) or node.op_type.startswith("Random"):
            found.update(node.outputs, *(body.inputs for body in subgraphs(node)))
    return found


def _is_small(value: ir.Value) -> bool:
    tensor = ir.convenience.get_const_tensor(value)
    return tensor is None or math.prod(tensor.shape.numpy()) <= _SMALL_TABLE


def _counting(narrowing: Narrowing) -> Iterator[tuple[Item, str]]:
    """Positions and sizes grow with the input's length, and so do the angles that are made of them."""
    specimen, counts, data = narrowing.specimen, set[ir.Value](), set[ir.Value]()
    data.update(value for value in specimen.graph.inputs if value.const_value is None)
    for node in (node for node in specimen.listed if not is_constant(node)):
        floats = [value for value in reads(node) if value.dtype and value.dtype.is_floating_point()]
        source = node.inputs[0] if node.inputs else None
        is_cast = node.op_type in ("Cast", "CastLike") and source is not None
        starts = node.op_type == "Range" or (is_cast and source and source.dtype in _COUNTERS)
        goes_on = not counts.isdisjoint(floats) and data.isdisjoint(floats) and all(map(_is_small, floats))
        if (starts or goes_on) and not subgraphs(node):
            yield node, "it computes on positions or sizes, which grow with the input"
            (data if node.op_type in ("Cos", "Sin") else counts).update(node.outputs)
        elif subgraphs(node) or not (counts.isdisjoint(floats) and data.isdisjoint(floats)) or is_cast:
            data.update(node.outputs, *(body.inputs for body in subgraphs(node)))
        elif not all(map(_is_small, floats)):
            data.update(node.outputs)


_COUNTERS = (ir.DataType.INT32, ir.DataType.INT64)


def _constants_of_wide_nodes(
    narrowing: Narrowing, varying: set[ir.Value], kept: dict[Item, str]
) -> Iterator[ir.Node]:
    """Rounding them would gain nothing, and a frequency or a scale must not be rounded."""
    wide = {*kept, *narrowing.fixed}
    for node in reversed(list(walk(narrowing.specimen.graph))):
        floats = [value for value in node.inputs if value and value.dtype and value.dtype.is_floating_point()]
        if node not in narrowing.nodes or not varying.isdisjoint(floats) or not all(map(_is_small, floats)):
            continue
        uses = [use for value in node.outputs for use in value.uses()]
        if uses and all(
            reader in wide or (reader in narrowing.nodes and index not in narrowing.nodes[reader].inputs)
            for reader, index in uses
        ):
            wide.add(node)
            yield node
