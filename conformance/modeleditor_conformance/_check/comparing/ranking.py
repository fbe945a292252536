"""Ranks the nodes of a quantised or half copy by what each adds to the error of the outputs.

One run of the original, fed with the copy's values, shows the error that is new at each of them. Each such
error is then put into the original alone, and measured at the outputs.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ..._oracle.estimate import COMPUTING_FLOATS, Array, Estimate, as_real
from ..allowances import excess, gaps, relative_error
from ..ideal import Compute, Operands, Run, Unevaluable, as_declared, is_real
from ..meaning import Answer
from ..shelf import Shelf, byte_size
from ..specimen import Specimen, name_of, results_of
from .evaluation import Evaluation

_QUANTISED = re.compile(r"Quantize|^Q[A-Z]|Integer|NBits|Bnb4")
_CONVERTING = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
# The runs are bounded by the bytes that they touch rather than by time, so that results repeat.
_WORK, _NODE_WORK, _LEAST_RUNS, _MOST_RUNS = 4 * 10**9, 200_000, 8, 256


class _Site(NamedTuple):
    """Where the copy holds one of the original's values."""

    value: ir.Value
    scale: ir.Value | None = None
    zero: ir.Value | None = None


def is_quantised_copy(model: Specimen, original: Specimen) -> bool:
    ours, theirs = (sum(bool(_QUANTISED.search(n.op_type)) for n in x.listed) for x in (model, original))
    return ours > theirs


def is_retyped_copy(model: Specimen, original: Specimen) -> bool:
    def float_types(specimen: Specimen) -> set[ir.DataType]:
        values = (value for node in specimen.listed for value in (*node.inputs, *node.outputs) if value)
        return {value.dtype for value in values if value.dtype and value.dtype.is_floating_point()}

    return float_types(model) != float_types(original)


def after_quantisers(twins: dict[ir.Value, ir.Value]) -> dict[ir.Value, ir.Value]:
    """A quantiser folds a Relu or a Clip into its range, and gives that node's name to the value before it.

    So it is the dequantised value that has a twin.
    """

    def readers(value: ir.Value, op_type: str) -> list[ir.Value]:
        return [node.outputs[0] for node, index in value.uses() if node.op_type == op_type and index == 0]

    moved = {}
    for value, twin in twins.items():
        restored = [x for q in readers(value, "QuantizeLinear") for x in readers(q, "DequantizeLinear")]
        moved[restored[0] if restored and twins.get(restored[0], twin) is twin else value] = twin
    return moved


def contributions(
    ours: Evaluation,
    theirs: Evaluation,
    twins: dict[ir.Value, ir.Value],
    answer: Answer,
    memory: int,
) -> dict[ir.Node, float]:
    """For our nodes, the largest first, the share of an output's range by which each alone moves it."""
    sites = dict(_integer_sites(ours, theirs)) | {twin: _Site(value) for value, twin in twins.items()}
    sites = {
        twin: site
        for twin, site in sites.items()
        if site.value in ours and not (ours.is_random(site.value) or theirs.is_random(twin))
    }
    own: dict[ir.Value, float] = {}
    found: dict[ir.Node, float] = {}
    with contextlib.closing(Shelf(memory)) as errors:

        def follow(twin: ir.Value, result: Array) -> Array:
            held = _held(ours, sites[twin]) if twin in sites else None
            if held is None or held.shape != result.shape or not (gap := gaps(result, held)).any():
                return result
            # A quantiser that cuts an earlier error back to the right range adds none by that.
            both = np.append(held, as_real(np.asarray(theirs[twin])))
            result = np.clip(result, np.fmin.reduce(both), np.fmax.reduce(both))
            errors[twin], own[twin] = np.where(gap == 0, 0, held - result), relative_error(result, held)
            return held

        def effect(twin: ir.Value) -> float:
            outputs = _amended(theirs.specimen, lambda value, x: x + errors[twin] if value is twin else x)
            return np.inf if outputs is None else _error(answer, outputs, theirs)

        _amended(theirs.specimen, follow)
        values = (value for node in theirs.order for value in node.inputs if value and value in theirs)
        work = sum(_NODE_WORK + byte_size(theirs[value]) for value in values)
        runs = min(max(_WORK // max(work, 1), _LEAST_RUNS), _MOST_RUNS)
        held, names = {site.value for site in sites.values()}, {node.name for node in theirs.order}
        for twin in sorted(own, key=lambda twin: -own[twin])[:runs]:
            node = _source(ours, sites[twin].value, held, names)
            found[node] = max(found.get(node, 0.0), effect(twin))
    return dict(sorted(found.items(), key=lambda pair: -pair[1]))


def _integer_sites(ours: Evaluation, theirs: Evaluation) -> Iterator[tuple[ir.Value, _Site]]:
    """Operators such as QLinearConv pass integers on, and read each with its scale and zero point."""
    by_name = {f"{value.name}_quantized": value for value in results_of(theirs.order)}
    for value in results_of(ours.order):
        for node, index in value.uses() if value.name in by_name else ():
            if re.match("Q[A-Z]|DequantizeLinear", node.op_type):
                yield by_name[name_of(value)], _Site(value, *node.inputs[index + 1 : index + 3])


def _held(ours: Evaluation, site: _Site) -> Array | None:
    content: Any = ours[site.value]
    if not isinstance(content, np.ndarray | np.generic):
        return None
    if site.scale is None:
        return as_real(np.asarray(content)) if content.dtype in COMPUTING_FLOATS else None
    scale, zero = (as_real(ours[x]).ravel() if x else np.zeros(1) for x in (site.scale, site.zero))
    return (as_real(np.asarray(content)) - zero[0]) * scale[0] if scale.size == 1 else None


def _amended(original: Specimen, amend: Callable[[ir.Value, Array], Array]) -> dict[str, Any] | None:
    """The outputs, if each float value is amended when first computed. None if there is then no result."""
    seen: set[ir.Node] = set()

    def step(node: ir.Node, operands: Operands, compute: Compute) -> list[Estimate]:
        results = as_declared(node, operands, compute)
        if node in seen:
            return results
        seen.add(node)
        pairs = zip(node.outputs, results, strict=False)
        return [Estimate(np.asarray(amend(v, x.value)), x.dtype) if is_real(x) else x for v, x in pairs]

    with contextlib.suppress(Unevaluable):
        pairs = zip(original.graph.outputs, Run(original, step).outputs(), strict=True)
        return {name_of(value): x.value for value, x in pairs if value.producer() is not None}
    return None


def _error(answer: Answer, outputs: dict[str, Any], theirs: Evaluation) -> float:
    """The floats decide. Without any, it is the share of the elements that differ."""
    random = {value.name for value in theirs.specimen.graph.outputs if theirs.is_random(value)}
    floats, others = [], [0.0]
    for name, result, span in zip(answer.names, answer.results, answer.spans, strict=True):
        if name in outputs and name not in random:
            gap = gaps(result.value, outputs[name])
            if result.is_float:
                floats.append(excess(gap, span))
            else:
                others.append(np.count_nonzero(gap) / max(gap.size, 1))
    return max(floats or others)


def _source(ours: Evaluation, value: ir.Value, held: set[ir.Value], names: set[str | None]) -> ir.Node:
    """Of the nodes between this site and those before it, the one that does the work."""
    region, waiting = dict[ir.Node, None](), [value]
    for each in waiting:
        if (node := each.producer()) and node in ours.order and node not in region:
            region[node] = None
            waiting += (source for source in node.inputs if source and source not in held)

    def is_plumbing(node: ir.Node) -> tuple[bool, bool]:
        is_converting = node.op_type in _CONVERTING
        return is_converting, not (node.name in names or _QUANTISED.search(node.op_type))

    return min(region, key=is_plumbing)
