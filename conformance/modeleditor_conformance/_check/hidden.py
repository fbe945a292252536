"""Finds the faults that exposing intermediate values hides, such as those of fused nodes.

A leading part of the model, with no more outputs than it needs, is optimised as the whole would be.
Bisection finds the shortest one that goes wrong. Its distance from the ideal run only raises a suspicion:
the verdict comes from the bounds of a few nodes at its end.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from .._oracle import CannotEvaluate
from .._targets import Outcome
from .exposed import Fault
from .pieces import Pieces
from .specimen import results_of

_GROUP_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MOST_SUSPECTS = 12
# The inputs of the last node strayed less than their tolerance; this leaves a margin beyond it.
_MARGIN = 4


def _shortest_prefix(pieces: Pieces, fails: Callable[[int], bool]) -> int:
    """The whole model is known to fail."""
    return 1 + bisect.bisect_left(range(1, len(pieces.specimen.nodes)), True, key=fails)


def _groups(pieces: Pieces, last: ir.Node) -> list[list[ir.Node]]:
    """Ever larger runs of nodes that lead up to `last`."""
    ancestry = pieces.specimen.ancestry(last, _GROUP_SIZES[-1])
    sizes = dict.fromkeys(min(size, len(ancestry)) for size in _GROUP_SIZES)
    return [ancestry[:size][::-1] for size in sizes]


def locate_refusal(pieces: Pieces, refusal: Outcome, exposed: Sequence[ir.Value] = ()) -> Fault:
    """The node at which the target starts to raise, crash, hang or decline."""
    specimen = pieces.specimen
    assert refusal.verdict and refusal.verdict != "fell_back"

    def refuses(count: int) -> bool:
        prefix = specimen.nodes[:count]
        shown = set(exposed).union(specimen.live_after(count))
        return pieces.run(prefix, [v for v in results_of(prefix) if v in shown]).verdict == refusal.verdict

    if not specimen.nodes:
        return Fault(None, refusal.verdict, refusal.message)
    last = specimen.nodes[_shortest_prefix(pieces, refuses) - 1]
    outputs = results_of([last])
    for group in _groups(pieces, last):
        outcome = pieces.run(group, outputs)
        if outcome.verdict == refusal.verdict:
            return Fault(last, refusal.verdict, outcome.message, [pieces.piece(group, outputs)])
    return Fault(last, refusal.verdict, refusal.message)


def locate_hidden(pieces: Pieces) -> Fault | None:
    """The fault that makes the model's outputs stray, or None if rounding explains them."""
    specimen = pieces.specimen

    def strays(count: int, also: Sequence[ir.Value] = ()) -> bool:
        live = specimen.live_after(count)
        outputs = pieces.run(specimen.nodes[:count], list(dict.fromkeys([*live, *also]))).outputs
        return outputs is not None and pieces.strays(live, outputs)

    count = _shortest_prefix(pieces, strays)
    last = specimen.nodes[count - 1]
    results = results_of([last])
    explained = False
    for group in _groups(pieces, last):
        outputs = pieces.run(group, results).outputs
        if outputs is None:
            continue
        if message := _wrong(pieces, group, dict(zip(results, outputs, strict=True))):
            return _fault_in_group(pieces, group, message)
        if explained := pieces.strays(results, outputs):
            break
    if explained:
        return None

    # No piece shows it alone, so it needs the rest of the model: a reused buffer, say.
    live = specimen.live_after(count)
    outputs = pieces.run(specimen.nodes[:count], live).outputs
    if outputs is None:
        return None
    seen = dict(zip(live, outputs, strict=True))
    own = {value: seen[value] for value in results if value in seen}
    if message := _wrong(pieces, [last], own, loosely=True):
        earlier = specimen.ancestry(last, _MOST_SUSPECTS)[:0:-1]
        cures = (node for node in earlier if not strays(count, results_of([node])))
        return Fault(next(cures, last), "wrong", f"{message}; only within the first {count} nodes as a whole")
    for value, output in seen.items():
        producer = value.producer()
        if producer and producer is not last and _wrong(pieces, [producer], {value: output}, loosely=True):
            return Fault(last, "wrong", f"once this node runs, the earlier result {value.name!r} is wrong")
    return None


def _wrong(
    pieces: Pieces, nodes: list[ir.Node], outputs: dict[ir.Value, Any], *, loosely: bool = False
) -> str:
    """What is wrong with these outputs, given ideal inputs or, `loosely`, any that rounding could give."""
    inputs = {value: pieces.ideal_value(value) for value in pieces.specimen.needs(nodes)}
    slack = (lambda value, tensor: _MARGIN * pieces.tolerance(value)) if loosely else None
    try:
        judgement = pieces.judge(nodes, inputs, outputs, slack=slack)
    except CannotEvaluate:
        return ""
    return judgement.message if judgement.verdict == "wrong" else ""


def _fault_in_group(pieces: Pieces, group: list[ir.Node], message: str) -> Fault:
    """Blame the first node whose result must stay hidden for the fault to show."""
    results = results_of(group[-1:])

    def is_cured_by(node: ir.Node) -> bool:
        outputs = pieces.run(group, [*results, *results_of([node])]).outputs
        return outputs is not None and not _wrong(pieces, group, dict(zip(results, outputs, strict=False)))

    hidden = [node for node in group[:-1] if is_cured_by(node)]
    if hidden:
        names = ", ".join(repr(node.name) for node in hidden)
        message += f"; seen after {group[-1].name!r}, and only while the results of {names} are not outputs"
    return Fault((hidden or group[-1:])[0], "wrong", message, [pieces.piece(group, results)])
