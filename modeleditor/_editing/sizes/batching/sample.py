"""The model's sizes at the old batch, and where a batch can lie in them."""

from __future__ import annotations

import enum
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._editing.sizes.facts import Fact, results
from modeleditor._editing.sizes.search import Axis, two_baselines
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import node_label
from modeleditor._graph.specs import Spec


class Doubt(enum.Enum):
    """Why a model that cannot be batched may still be meant to run at other sizes as it is."""

    NONE = enum.auto()
    PURPOSE = enum.auto()  # it works along the axis, as it would along a sequence
    UNKNOWN = enum.auto()  # nothing shows what the node does, as with a custom operator


class Blocked(Exception):
    def __init__(self, node: ir.Node, reason: str, doubt: Doubt = Doubt.PURPOSE) -> None:
        super().__init__(f"{node_label(node)} {reason}")
        self.doubt = doubt


class Size(NamedTuple):
    """A size in two trials, which differ in every free dimension."""

    first: int
    second: int

    @property
    def fixed(self) -> int | None:
        return self.first if self.first == self.second else None

    def times(self, other: Size) -> Size:
        return Size(self.first * other.first, self.second * other.second)

    def over(self, other: Size) -> Size | None:
        if 0 in (*self, *other) or self.first % other.first or self.second % other.second:
            return None
        return Size(self.first // other.first, self.second // other.second)


ONE = Size(1, 1)
BATCH = Size(1021, 1031)  # primes, so that no size of the model passes for a multiple of the batch
SMALL_BATCH = Size(2, 3)
BY_DATA = Size(1_000_003, 1_000_033)  # stands for every size that only a run shows
Sizes = tuple[Size, ...]
FactPair = tuple[Fact, Fact]


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(Size.times, sizes, ONE)


def sizes_of(facts: Sequence[Fact]) -> Sizes:
    pairs = zip(facts[0].dims, facts[1].dims, strict=False)
    return tuple(Size(a, b) if isinstance(a, int) and isinstance(b, int) else BY_DATA for a, b in pairs)


class Place(NamedTuple):
    """An axis that reads as [outer, batch, inner]: heads * batch has the heads as `outer`."""

    axis: int
    outer: Size = ONE


class Sample:
    def __init__(self, model: ir.Model, axes: Collection[Axis], old: int) -> None:
        self.old = Size(old, old)
        self.stage, self.trials = two_baselines(model, dict.fromkeys(axes, old))
        self.sizes = functools.cache(lambda value: sizes_of(self.facts(value)))

    def facts(self, value: ir.Value) -> FactPair:
        first, second = (trial.fact(value) or Fact() for trial in self.trials)
        return first, second

    def has_rank(self, value: ir.Value) -> bool:
        first, second = (fact.spec.dims for fact in self.facts(value))
        return first is not None and second is not None and len(first) == len(second)

    def elements(self, value: ir.Value) -> tuple[Any, ...] | None:
        """Those that are known, and that no other free dimension changes."""
        first, second = self.facts(value)
        return first.elements if first.elements == second.elements else None

    def operands(self, node: ir.Node) -> list[ir.Value | None]:
        """A function's body still names the inputs that its call omits."""
        return [value if value and self.trials[0].fact(value) else None for value in node.inputs]

    def is_alone(self, value: ir.Value, place: Place) -> bool:
        """Whether the axis holds the batch and nothing else."""
        return self.sizes(value)[place.axis] == self.old

    def ahead(self, value: ir.Value, place: Place) -> Size:
        """The product of all that precedes the batch in memory, which no reshaping changes."""
        return product(self.sizes(value)[: place.axis]).times(place.outer)

    def places(self, value: ir.Value, ahead: Size) -> list[Place]:
        found, before = [], ONE
        for axis, size in enumerate(self.sizes(value)):
            outer = ahead.over(before)
            if outer and size.over(outer.times(self.old)) and not ahead.over(BY_DATA):
                found.append(Place(axis, outer))
            before = before.times(size)
        return found

    def grown(self, value: ir.Value, place: Place | None, batch: Size = BATCH) -> Sizes:
        sizes = list(self.sizes(value))
        if place is not None:
            sizes[place.axis] = (sizes[place.axis].over(self.old) or ONE).times(batch)
        return tuple(sizes)


class Arithmetic:
    """What the model's shape arithmetic gives at another batch, where that differs from before."""

    def __init__(self, sample: Sample, batch: Size = BATCH) -> None:
        self.sample, self.batch = sample, batch
        self.changed: dict[ir.Value, FactPair] = {}
        self.followed: set[ir.Node] = set()

    def facts(self, value: ir.Value, place: Place | None = None) -> FactPair:
        old = self.sample.facts(value)
        if place is None:
            return self.changed.get(value, old)
        sizes = self.sample.grown(value, place, self.batch)
        first, second = (
            Fact(Spec(old[trial].spec.kind, tuple(None if s.over(BY_DATA) else s[trial] for s in sizes)))
            for trial in (0, 1)
        )
        return first, second

    def result(self, node: ir.Node, place: Place | None) -> FactPair | None:
        """The first output of the node as it stands, with the batch at this place in its first input."""
        stage = self.sample.stage
        if (call := stage.call(node)) is None:
            return None
        given = [
            self.facts(value, None if index else place) if value else None
            for index, value in enumerate(self.sample.operands(node))
        ]
        try:
            first, second = (
                results(node, call, [pair and pair[trial] for pair in given], stage.model.opset_imports)[0]
                for trial in (0, 1)
            )
        except ModelError:
            return None
        return first, second

    def follow(self, node: ir.Node, place: Place | None) -> bool:
        """Whether the node only computes other numbers from the batch's size. If so, they are noted."""
        if len(node.outputs) != 1 or (place is None and self.changed.keys().isdisjoint(node.inputs)):
            return False
        old, new = self.sample.facts(node.outputs[0]), self.result(node, place)
        if new is None or any(b.elements is None or a.spec != b.spec for a, b in zip(old, new, strict=True)):
            return False
        if any(a.elements != b.elements for a, b in zip(old, new, strict=True)):
            self.changed[node.outputs[0]] = new
        self.followed.add(node)
        return True
