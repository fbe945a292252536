"""Replacing every match of a pattern, in one pass over the model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._editing import wiring
from modeleditor._editing.patterns.matches import Match, Matcher
from modeleditor._editing.patterns.search import Fit
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import is_used, node_label
from modeleditor._inference.constants import constant_of


class _Declined(Exception):
    """Leaves a journal's block, which takes back what `build` has added."""


def rewrite(matcher: Matcher, changes: Propagation, build: Callable[[Match], Any]) -> int:
    """Only the nodes that were there at the start can end a match, so results are never rewritten again."""
    if not callable(build):
        raise ModelError(f"rewrite() takes a function that builds a match's replacement; got {build!r}")
    rewriter = _Rewriter(matcher.builder, changes, build)
    state = matcher.builder.state
    put_off: set[ir.Node] = set()
    for node in matcher.candidates():
        if node not in state.ranks:
            continue
        changes.settle_through(node)
        pending = node
        while found := matcher.at(pending):
            if pending is node and matcher.is_inside_longer(*found):
                put_off.add(node)
                break
            # Where `build` declines a match with an optional last node, it is offered the one without.
            inner = found[1].nodes[1:2]
            if rewriter.apply(*found) or put_off.isdisjoint(inner):
                break
            pending = inner[0]
    wiring.remove_unused_constants(state, rewriter.constants)
    return rewriter.count


class _Rewriter:
    def __init__(self, builder: Builder, changes: Propagation, build: Callable[[Match], Any]) -> None:
        self._builder, self._state = builder, builder.state
        self._changes = changes
        self._build = build
        self.count = 0
        self.constants: dict[ir.Value, None] = {}  # that removed nodes read

    def apply(self, value: ir.Value, fit: Fit) -> bool:
        label = node_label(fit.nodes[0])
        with contextlib.suppress(_Declined):
            try:
                with self._state.journal:
                    self._replace(value, fit)
            except Exception as error:
                error.add_note(f"while rewriting the match at {label}")
                raise
            self.count += 1
            return True
        return False

    def _replace(self, value: ir.Value, fit: Fit) -> None:
        root = fit.nodes[0]
        with self._builder.setting(graph=root.graph):
            result = self._build(Match(self._builder, fit))
        if result is None:
            raise _Declined
        if isinstance(result, bool) or root not in self._state.ranks:
            raise ModelError(
                "The function must return the new value, or None to decline, and leave replacing to rewrite()"
            )
        pairs = wiring.replacements(self._builder, root, result, value)
        if root.op_type == "Identity" and pairs == [(value, root.inputs[0])] and _only_names_an_output(root):
            raise _Declined
        heirs = {old: new for old, new in pairs if _is_unnamed_result(new)}
        names = {old: old.name or "" for old in heirs}
        for old, new in pairs:
            wiring.redirect(self._builder, self._changes, old, new)
        self._remove_unused(fit)
        for old, new in heirs.items():
            is_model_output = new.is_graph_output() and new.graph is self._state.graph
            if names[old] not in self._state.values.items and not is_model_output:
                self._state.rename(new, names[old])

    def _remove_unused(self, fit: Fit) -> None:
        ranks = self._state.ranks
        for node in sorted(
            filter(ranks.__contains__, set(fit.nodes)), key=self._state.order_key, reverse=True
        ):
            if node in ranks and not any(map(is_used, node.outputs)):
                read = [v for v in node.inputs if v is not None and constant_of(v) is not None]
                self.constants.update(dict.fromkeys(read))
                self._state.remove_node(node)


def _only_names_an_output(identity: ir.Node) -> bool:
    """Another Identity would take its place, and a loop that rewrites until nothing changes would not end."""
    source, result = identity.inputs[0], identity.outputs[0]
    assert source is not None
    return result.is_graph_output() and not result.uses() and wiring.needs_identity(source, identity.graph)


def _is_unnamed_result(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and (value.name or "").startswith(f"{node.name}_out") and not is_used(value)
