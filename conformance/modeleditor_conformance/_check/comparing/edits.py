"""Names the edit that makes two models differ.

From a differing output it walks back through both models at once. Nodes that are alike only pass a
difference on, so their operands are paired and followed, until the models are built differently.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from modeleditor.internal import node_label, subgraphs

from ..._oracle.operation import plain
from ..untested import some
from .evaluation import Evaluation, content_key

Pair = tuple[ir.Value, ir.Value]
"""A value of the edited model, and its counterpart in the original."""

_COMMUTATIVE = frozenset({"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Xor"})


@dataclass(frozen=True)
class Edit:
    position: int
    node: ir.Node | None
    """None where nodes were only removed."""
    message: str


def find_edits(ours: Evaluation, theirs: Evaluation, differing: list[Pair]) -> list[Edit]:
    """The earliest first. There are none if the differences have no one source."""
    return sorted(dict.fromkeys(_Search(ours, theirs).edits(differing)), key=lambda edit: edit.position)


class _Search:
    def __init__(self, ours: Evaluation, theirs: Evaluation) -> None:
        self._ours, self._theirs = ours, theirs
        self._twins = theirs.twins_of(ours.specimen)
        self._kept = {
            value: theirs.by_content[key]
            for key, values in ours.by_content.items()
            if key in theirs.by_content
            for value in values
        }
        """Our values that the original also has, element for element."""

    def edits(self, outputs: list[Pair]) -> Iterator[Edit]:
        waiting: list[tuple[Pair, ir.Node | None]] = [(pair, None) for pair in outputs]
        seen = set()
        while waiting:
            pair, reader = waiting.pop()
            if pair not in seen:
                seen.add(pair)
                found = self._explain(*pair, reader)
                if isinstance(found, Edit):
                    yield found
                else:
                    waiting += ((earlier, pair[0].producer()) for earlier in found)

    def _explain(self, value: ir.Value, twin: ir.Value, reader: ir.Node | None) -> Edit | list[Pair]:
        """The edit that sets the two apart, or the earlier pairs that do."""
        ours, theirs = self._ours, self._theirs
        node, original = value.producer(), twin.producer()
        is_computed = node is not None and node in ours.order
        is_alike = is_computed and value.index() == twin.index() and _are_alike(node, original)
        if is_alike and self._twins.get(value) is twin and (pairs := self._differing_sources(value, twin)):
            return pairs
        position = ours.order[reader] if reader else len(ours.order)
        place = node_label(reader) if reader else f"the output {value.name!r}"
        if removed := _path(theirs, twin, self._equals(value)):
            return Edit(position, None, f"Removed before {place}: {_some(removed)}.")
        if inserted := _path(ours, value, ours.by_content.get(content_key(theirs[twin]), [])):
            return Edit(ours.order[inserted[0]], inserted[0], f"Inserted: {_some(inserted)}.")
        if not is_computed and original not in theirs.order and value.name not in ours.specimen.feeds:
            return Edit(position, reader, f"Changed: the weight {value.name!r}, which {place} reads.")
        if not is_computed or (reader and self._equals(value)):
            message = f"Changed: {place} reads {value.name!r}, where the original reads {twin.name!r}."
            return Edit(position, reader, message)
        return self._differing_sources(value, twin) if is_alike else self._replaced(value, twin)

    def _equals(self, value: ir.Value) -> list[ir.Value]:
        """The original's values that this one equals, to within rounding."""
        twin = self._twins.get(value)
        is_near = twin is not None and not self._ours.differs(value, self._theirs, twin)
        return [*self._kept.get(value, ()), *([twin] if twin and is_near else [])]

    def _differing_sources(self, value: ir.Value, twin: ir.Value) -> list[Pair]:
        node, original = value.producer(), twin.producer()
        assert node and original
        sources = self._ours.sources(node), self._theirs.sources(original)
        orders = [sources[0], *([sources[0][::-1]] if node.op_type in _COMMUTATIVE else [])]
        options = (
            [
                (a, b)
                for a, b in zip(order, sources[1], strict=False)
                if self._ours.differs(a, self._theirs, b)
            ]
            for order in orders
        )
        pairs = min(options, key=len)
        # What a loop is given explains a difference before anything in its body does.
        given = [pair for pair in pairs if pair[0] in node.inputs]
        return given or pairs

    def _replaced(self, value: ir.Value, twin: ir.Value) -> Edit | list[Pair]:
        """The nodes here are new. They may be a harmless rewrite that follows the real edit."""
        ours, region, earlier = self._ours, set[ir.Node](), list[Pair]()
        waiting = [value.producer()]
        while waiting:
            node = waiting.pop()
            if node is None or node in region or node not in ours.order:
                continue
            region.add(node)
            for source in ours.sources(node):
                if self._equals(source):
                    continue
                if (other := self._twins.get(source)) and other is not twin:
                    earlier.append((source, other))
                else:
                    waiting.append(source.producer())
        if earlier:
            return earlier
        new = sorted(region, key=ours.order.__getitem__)
        old = twin.producer()
        if len(new) == 1 and old and (old.domain, old.op_type) == (new[0].domain, new[0].op_type):
            names = ", ".join(_changed_attributes(new[0], old)) or "inputs"
            return Edit(ours.order[new[0]], new[0], f"Changed: {node_label(new[0])} differs in its {names}.")
        instead = node_label(old) if old else repr(twin.name)
        return Edit(ours.order[new[0]], new[0], f"Replaced: {_some(new)}, where the original has {instead}.")


def _path(side: Evaluation, end: ir.Value, starts: list[ir.Value]) -> list[ir.Node]:
    """The shortest chain of nodes from one of `starts` to `end`."""
    readers: dict[ir.Value, ir.Value] = {end: end}
    waiting = [end] if starts else []
    for value in waiting:
        if value in starts:
            chain = []
            while value is not end:
                value = readers[value]
                chain.append(value.producer())
            return list(filter(None, chain))
        node = value.producer()
        for source in filter(None, node.inputs if node and node in side.order else ()):
            if source not in readers:
                readers[source] = value
                waiting.append(source)
    return []


def _are_alike(node: ir.Node | None, other: ir.Node | None) -> bool:
    if node is None or other is None:
        return False
    given = [[value is None for value in each.inputs] for each in (node, other)]
    is_same_call = (node.domain, node.op_type) == (other.domain, other.op_type) and given[0] == given[1]
    return is_same_call and not _changed_attributes(node, other)


def _changed_attributes(node: ir.Node, other: ir.Node) -> list[str]:
    """Subgraphs are compared through their results."""
    if subgraphs(node):
        return []
    ours, theirs = ({name: plain(a.value) for name, a in each.attributes.items()} for each in (node, other))
    return sorted(
        name for name in ours | theirs if not np.array_equal(ours.get(name, ""), theirs.get(name, ""))
    )


def _some(nodes: list[ir.Node]) -> str:
    return some(list(map(node_label, nodes)))
