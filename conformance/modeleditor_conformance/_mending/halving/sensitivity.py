"""Estimates, from one run, what narrowing each node or weight does to the outputs.

Each node is computed again with one operand narrowed, which gives its gain for relative errors. The gains
are multiplied back from the outputs. That only ranks the candidates: whole runs decide.
"""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from modeleditor.internal import subgraphs, walk

from ..._check.allowances import relative_error
from ..._check.ideal import Compute, Operands, Run, StandIn
from ..._check.specimen import Specimen
from ..._oracle import CannotEvaluate
from ..._oracle.estimate import Estimate
from .narrowing import Item, Narrowing

_MOST_ERROR = 10.0
_AMPLIFIED = 8
_MOST_NEAR = 8


@dataclass
class Sensitivity:
    scores: dict[Item, float]
    causes: dict[Item, str]

    def cause_of(self, item: Item) -> str:
        """Its own, or that of the nearest node after it that has one."""
        reached = [item]
        for each in reached:
            if cause := self.causes.get(each):
                kind = cause.partition(":")[0]
                return cause if each is item else f"{kind}: {each.name!r} needs the digits of its result"
            results = each.outputs if isinstance(each, ir.Node) else [each]
            reached += (node for value in results for node, _ in value.uses() if len(reached) < _MOST_NEAR)
        return "lost digits: its rounding carries to the outputs"


def sensitivity(narrowing: Narrowing, specimen: Specimen, stand_in: StandIn | None) -> Sensitivity:
    errors: dict[ir.Value, float] = defaultdict(float)
    damages: dict[tuple[ir.Node, ir.Value], float] = defaultdict(float)
    causes: dict[Item, str] = {}
    runs: Counter[ir.Node] = Counter()
    least = narrowing.precision.smallest_normal

    def error_of(value: ir.Value, x: Estimate) -> Estimate:
        narrow = narrowing.narrowed(x)
        errors[value] = max(errors[value], min(relative_error(x.value, narrow.value), _MOST_ERROR))
        return narrow

    def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        results = narrowing.widely(node, operands, compute)
        runs[node] += 1
        if subgraphs(node) or runs[node].bit_count() > 1:  # Of a loop, iterations 1, 2, 4 and so on.
            return results
        for result, y in zip(node.outputs, results, strict=False):
            if narrowing.is_subject(y):
                error_of(result, y)
                if errors[result] > _AMPLIFIED * narrowing.precision.unit:
                    causes[node] = _underflow(y, least)
        for value, x in dict(zip(node.inputs, operands, strict=True)).items():
            if value is None or not narrowing.is_subject(x):
                continue
            narrow, damage = error_of(value, x), _MOST_ERROR
            if not errors[value]:
                continue
            with contextlib.suppress(CannotEvaluate):
                changed = compute(
                    [narrow if v is value else y for v, y in zip(node.inputs, operands, strict=True)]
                )
                damage = max(relative_error(a.value, b.value) for a, b in zip(results, changed, strict=True))
            damages[node, value] = max(damages[node, value], min(damage, _MOST_ERROR))
            if damage > _AMPLIFIED * min(errors[value], narrowing.precision.unit):
                causes.setdefault(node, _amplification(node, x, damage / errors[value], least))
        return results

    Run(specimen, step, stand_in).outputs()
    weights: dict[ir.Value, float] = defaultdict(float, dict.fromkeys(specimen.graph.outputs, 1.0))
    scores: dict[Item, float] = defaultdict(float)
    for node in reversed(list(walk(specimen.graph))):
        weight = max((weights[value] for value in node.outputs), default=0.0)
        for value in (value for body in subgraphs(node) for value in body.outputs):
            weights[value] = max(weights[value], weight)
        scores[node] = runs[node] * max((errors[value] * weights[value] for value in node.outputs), default=0)
        for value in filter(None, node.inputs):
            damage = damages.get((node, value))
            weights[value] = max(weights[value], weight * (1 if damage is None else damage / errors[value]))
            for item in (node, value):
                scores[item] = max(scores[item], runs[node] * weight * (damage or 0))
    return Sensitivity(scores, causes)


def _underflow(x: Estimate, least: float) -> str:
    sizes = np.abs(x.value)
    small = sizes[(sizes > 0) & (sizes < least)]
    return f"underflow: values around {np.median(small):.2g} are below {least:.3g}" if small.size else ""


def _amplification(node: ir.Node, x: Estimate, gain: float, least: float) -> str:
    if node.op_type in ("Add", "Sub", "Sum") and gain > _AMPLIFIED:
        return f"cancellation: it magnifies its operands' rounding {gain:,.0f} times"
    is_mostly_lost = gain <= _AMPLIFIED or node.op_type in ("Div", "Log", "Pow", "Reciprocal", "Sqrt")
    if is_mostly_lost and (cause := _underflow(x, least)):
        return cause
    return f"lost digits: it magnifies its operands' rounding {gain:,.0f} times"
