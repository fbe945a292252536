"""Choosing one way for each node, such that all agree on where each value has the batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._editing.sizes.batching.sample import Blocked, Place
from modeleditor._editing.sizes.batching.writing import Writer


@dataclasses.dataclass
class Way:
    places: Mapping[ir.Value, Place]  # of the node's inputs and outputs that have the batch
    edit: Callable[[Writer], object] | None = None
    cost: int = 0  # the lowest is preferred. Below 0, the model itself says that this is the way


@dataclasses.dataclass(eq=False)
class Choice:
    node: ir.Node
    ways: list[Way]  # all for the same values


class Placing:
    """Keeps the ways that a node's neighbours can match. A choice is not taken back once it has spread."""

    def __init__(self, choices: Sequence[Choice], places: Mapping[ir.Value, list[Place]]) -> None:
        self.places = dict(places)
        self._ways = {choice: choice.ways for choice in choices}
        self._touching: dict[ir.Value, list[Choice]] = {}
        self._undo: list[tuple[dict[Any, Any], Any, Any]] = []
        for choice in choices:
            for value in choice.ways[0].places:
                self._touching.setdefault(value, []).append(choice)
        if stuck := self._narrow(choices):
            raise Blocked(stuck.node, "needs the batch on another axis than the nodes around it")

    def _set(self, table: dict[Any, Any], key: Any, narrower: list[Any]) -> None:
        self._undo.append((table, key, table[key]))
        table[key] = narrower

    def _narrow(self, choices: Iterable[Choice]) -> Choice | None:
        """Spread a change, and return a choice that it leaves without a way."""
        pending = dict.fromkeys(choices)
        while pending:
            choice, _ = pending.popitem()
            ways = [w for w in self._ways[choice] if all(p in self.places[v] for v, p in w.places.items())]
            if not ways:
                return choice
            self._set(self._ways, choice, ways)
            for value in ways[0].places:
                possible = {way.places[value] for way in ways}
                if len(possible) < len(self.places[value]):
                    self._set(self.places, value, [p for p in self.places[value] if p in possible])
                    pending.update(dict.fromkeys(self._touching[value]))
        return None

    def attempt(self, places: Mapping[ir.Value, Place]) -> bool:
        """Settle on these places, unless that leaves some node without a way."""
        if any(place not in self.places[value] for value, place in places.items()):
            return False
        self._undo.clear()
        undecided = [value for value in places if len(self.places[value]) > 1]
        for value in undecided:
            self._set(self.places, value, [places[value]])
        if self._narrow(choice for value in undecided for choice in self._touching.get(value, ())) is None:
            return True
        for table, key, wider in reversed(self._undo):
            table[key] = wider
        return False

    def ways(self, choice: Choice) -> list[Way]:
        return self._ways[choice]

    def choose(self, choice: Choice) -> Way:
        for way in self._ways[choice]:
            if self.attempt(way.places):
                return way
        raise Blocked(choice.node, "needs the batch on another axis than the nodes around it")
