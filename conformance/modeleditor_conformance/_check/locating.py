"""Finds the node at which a target goes wrong, inside If, Loop and Scan too."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from modeleditor_reports import CheckedNode

from .._targets import Outcome
from .exposed import Fault, RunFailed, judge_nodes
from .hidden import locate_hidden, locate_refusal
from .ideal import Unevaluable
from .meaning import Meaning
from .pieces import Pieces
from .specimen import Specimen, name_of


@dataclass
class Locator:
    records: list[CheckedNode]
    tell: Callable[[str], object]

    def fault(self, pieces: Pieces, outputs: list[ir.Value], plain: Outcome) -> Fault | None:
        """`plain` is the run of all the nodes, with these outputs."""
        if plain.outputs is None or plain.verdict == "wrong":
            return self._refusal(pieces, plain)
        self.tell("judging each node")
        try:
            fault = judge_nodes(pieces, self.records, lambda node: self._inside(pieces, node, "wrong"))
        except RunFailed as failure:
            return self._refusal(pieces, *failure.args)
        if fault is None and pieces.strays(outputs, plain.outputs):
            self.tell("looking for a fault that only shows between hidden values")
            return locate_hidden(pieces)
        return fault

    def _refusal(self, pieces: Pieces, *arguments: Any) -> Fault:
        self.tell("looking for the node at fault")
        fault = locate_refusal(pieces, *arguments)
        return (fault.node and self._inside(pieces, fault.node, fault.verdict)) or fault

    def _inside(self, outer: Pieces, node: ir.Node, verdict: str) -> Fault | None:
        """A body that is refused only as a model of its own has no fault that the user would meet."""
        faults = (self._of_body(outer, node, body) for body in outer.meaning.bodies(node))
        return next((fault for fault in faults if fault and fault.verdict == verdict), None)

    def _of_body(self, outer: Pieces, owner: ir.Node, body: Specimen) -> Fault | None:
        if not (outputs := list(dict.fromkeys(filter(body.is_computed, body.graph.outputs)))):
            return None
        try:
            meaning = Meaning(body, outer.meaning.memory, outer.meaning.tolerance, outer.meaning.stand_in)
        except Unevaluable:  # on operands that overflow their types
            return None
        with contextlib.closing(meaning):
            pieces = Pieces(meaning, outer.target)
            fault = self.fault(pieces, outputs, pieces.run(body.nodes, outputs))
        if owner.op_type == "If":
            for result, made in zip(owner.outputs, body.graph.outputs, strict=True):
                if noise := pieces.drift.get(name_of(made)):
                    outer.drift[name_of(result)] = noise
        return fault
