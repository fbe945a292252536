"""Matches, and how they keep up with a model that is being edited."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.handles import Node, Value
from modeleditor._editing.patterns import parts
from modeleditor._editing.patterns.checking import require_possible
from modeleditor._editing.patterns.pattern import Pattern, part_of
from modeleditor._editing.patterns.search import Fit, Search, Site
from modeleditor._editing.wiring import successors
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import node_label, walk
from modeleditor._inference.constants import constant_of
from modeleditor._inference.validation import suggestion
from modeleditor._terminal import printable

_MAX_REASONS = 3


class Match:
    """One place where a pattern fits. `match[name]` is a captured value, attribute or node.

    A match from `Model.match` follows later edits, and is false once the pattern no longer fits there.
    """

    def __init__(self, builder: Builder, fit: Fit) -> None:
        self._builder = builder
        self._fit = fit

    def _current(self) -> Fit:
        return self._fit

    @property
    def node(self) -> Node:
        """The node that the outermost pattern matched."""
        return Node(self._builder, self._current().nodes[0])

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, *(Node(self._builder, node) for node in list(dict.fromkeys(self._fit.nodes))[1:]))

    @property
    def values(self) -> Mapping[str, Any]:
        """Everything that was captured, by name."""
        return MappingProxyType(self._current().captures)

    def __getitem__(self, name: str) -> Any:
        captures = self._current().captures
        if name not in captures:
            hint = suggestion(str(name), captures) or f"; it has {list(captures)}"
            raise KeyError(f"The match has not captured {name!r}{hint}")
        return captures[name]

    def get(self, name: str, default: Any = None) -> Any:
        """Like `match[name]`, for a name in an alternative or an optional node."""
        return self._current().captures.get(name, default)

    def __contains__(self, name: str) -> bool:
        return name in self._current().captures

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Match) and _identity(self._fit) == _identity(other._fit)

    def __repr__(self) -> str:
        captures = "".join(f", {name}={content!r}" for name, content in self._fit.captures.items())
        return printable(f"Match({node_label(self._fit.nodes[0])}{captures})")


def _identity(fit: Fit) -> tuple[Any, ...]:
    return fit.nodes, {name: item for name, item in fit.captures.items() if isinstance(item, Value)}


class Matcher:
    """A pattern that has been held against one model."""

    def __init__(self, builder: Builder, pattern: Pattern | tuple[Pattern, ...]) -> None:
        self.builder = builder
        self._part = part_of(pattern)
        require_possible(self._part, builder)
        outermost = list(parts.outermost(self._part))
        self._op_types = {name for p in outermost if isinstance(p, parts.Operator) for name in p.op_types}
        self._ends_optionally = any(isinstance(part, parts.Optional) for part in outermost)

    def candidates(self) -> list[ir.Node]:
        return [node for node in walk(self.builder.state.arrange().graph) if node.op_type in self._op_types]

    def _search(self) -> Search:
        return Search(self.builder, functools.partial(Match, self.builder))

    def at(self, node: ir.Node, search: Search | None = None) -> tuple[ir.Value, Fit] | None:
        """The first fit, with the output of `node` that the pattern stands for."""
        search = search or self._search()
        for value in node.outputs:
            for fit in self._part.fits(Site(value), Fit(), search) if value.name else ():
                if fit.nodes and _keeps_to_itself(fit, search):
                    return value, fit
        return None

    def is_inside_longer(self, value: ir.Value, fit: Fit) -> bool:
        """Whether an optional last node follows, so that the match belongs there."""
        if not self._ends_optionally or value.is_graph_output() or len(users := value.consumers()) != 1:
            return False
        longer = self.at(users[0])
        return longer is not None and longer[1].nodes[1:] == fit.nodes

    def all(self) -> Matches:
        fits = filter(None, map(self.at, self.candidates()))
        return Matches(_LiveMatch(self, fit) for value, fit in fits if not self.is_inside_longer(value, fit))

    def mismatch(self, node: ir.Node) -> str | None:
        search = self._search()
        if self.at(node, search) is not None:
            return None
        reasons = list(dict.fromkeys(reason() for reason in search.reasons))
        return printable("; and ".join(reasons[:_MAX_REASONS]) or f"{node_label(node)} has no output")


def _keeps_to_itself(fit: Fit, search: Search) -> bool:
    for value in (value for node in fit.unshared if node is not fit.nodes[0] for value in node.outputs):
        outsider = next((user for user, _ in value.uses() if user not in fit.nodes), None)
        if outsider is not None or value.is_graph_output():
            use = "an output" if outsider is None else f"read by {node_label(outsider)}"
            search.miss(
                fit, functools.partial("{!r} is shared: it is also {}".format, value.name, use), narrowly=True
            )
            return False
    return True


class _LiveMatch(Match):
    """It is matched again when the user takes it up: on a read that follows a read of another match.

    While it is in hand, edits to its nodes are the user's work on it. Matching again would fail half way, or
    swap the captures, so it only follows replacements, and `replace` asks whether it still holds.
    """

    def __init__(self, matcher: Matcher, fit: Fit) -> None:
        super().__init__(matcher.builder, fit)
        self._matcher = matcher
        self._root = fit.nodes[0]
        self._token = object()  # the model holds this, so that it keeps no removed weight alive
        self._adopt(fit)

    def _adopt(self, fit: Fit) -> None:
        self._fit, self._wiring = fit, self._read_wiring(fit)
        self._revision = self._builder.state.journal.revision

    def _read_wiring(self, fit: Fit) -> list[Any]:
        """What a pattern can see of its nodes. Holding each item keeps its id from being reused."""
        items: list[Any] = []
        for node in fit.nodes:
            items += [node.graph, *node.attributes.values(), *node.inputs]
            for value in filter(None, node.inputs):
                maker = value.producer()
                is_constant_node = maker is not None and constant_of(value) is not None
                items += maker.attributes.values() if maker and is_constant_node else [value.const_value]
        return items

    def _is_untouched(self) -> bool:
        return list(map(id, self._read_wiring(self._fit))) == list(map(id, self._wiring))

    def _again(self) -> Fit | None:
        found = self._matcher.at(self._root) if self._root in self._builder.state.ranks else None
        return None if found is None else found[1]

    def __bool__(self) -> bool:
        if self._revision == self._builder.state.journal.revision:
            return True
        if (fit := self._again()) is not None:
            self._adopt(fit)
        return fit is not None

    def _follows_replacements(self) -> bool:
        if self._is_untouched():
            return True
        fit = self._again()
        if fit is None or fit.captures.keys() != self._fit.captures.keys():
            return False
        for name, old in self._fit.captures.items():
            new = fit.captures[name]
            if isinstance(old, Value) and new != old and new._ir not in successors(old._ir):
                return False
            if isinstance(old, int | float | str | tuple) and new != old:
                return False
        self._adopt(fit)
        return True

    def _current(self) -> Fit:
        state = self._builder.state
        if self._root not in state.ranks:
            # It can no longer be applied, and stays readable as a record.
            captures = {name: self._standing_for(item) for name, item in self._fit.captures.items()}
            return self._fit._replace(captures=captures)
        if state.match_in_hand is self._token:
            self._follows_replacements()
        elif not self:
            raise self._outdated()
        state.match_in_hand = self._token
        return self._fit

    def _standing_for(self, item: Any) -> Any:
        if not isinstance(item, Value):
            return item
        live = filter(self._builder.state.is_live, (item._ir, *successors(item._ir)))
        return Value(self._builder, next(live, item._ir))

    @property
    def node(self) -> Node:
        return MatchedNode(self, self._current().nodes[0])

    def require_current(self) -> None:
        if not self._follows_replacements():
            raise self._outdated()

    def _outdated(self) -> ModelError:
        reason = self._matcher.mismatch(self._root) or "its inputs or attributes have changed"
        return ModelError(
            f"The match at {node_label(self._root)} is out of date: {reason}. "
            "Skip such matches with `if found:`, or use rewrite()"
        )


class MatchedNode(Node):
    """A match's `node`, by which `replace` can tell that a match is being applied."""

    __slots__ = ("_match",)

    def __init__(self, match: _LiveMatch, node: ir.Node) -> None:
        super().__init__(match._builder, node)
        self._match = match

    def require_current(self) -> None:
        self._match.require_current()


class Matches(list[Match]):
    """A list whose loops pass over the matches that edits have spoilt."""

    def __iter__(self) -> Iterator[Match]:
        return filter(None, super().__iter__())

    def __reversed__(self) -> Iterator[Match]:
        return filter(None, super().__reversed__())
