"""Reshape and its kin, which are where it is open which 1 is the batch."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from modeleditor._editing.sizes.batching.placing import Way
from modeleditor._editing.sizes.batching.sample import BATCH, ONE, Blocked, Place, Size, product, sizes_of
from modeleditor._editing.sizes.batching.ways import Site, rule
from modeleditor._editing.sizes.batching.writing import Entry, Kept, Writer, entry_for

RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MOVING_COST = 8


@rule(*RESHAPING)
def _reshaping(site: Site) -> Iterator[Way]:
    sample, source = site.sample, site.value(0)
    target = site.input(1) if site.node.op_type == "Reshape" else None
    for before in site.data_places:
        result = site.arithmetic.result(site.node, before)
        places = sample.places(site.result, sample.ahead(source, before))
        unedited = next(
            (p for p in places if result and sample.grown(site.result, p) == sizes_of(result)), None
        )
        is_clear = unedited is not None and sample.is_alone(site.result, unedited)
        for after in places:
            cost = 2 * (not sample.is_alone(site.result, after)) + (after != unedited)
            if after == unedited:
                entries = site.arithmetic.facts(target)[0].elements if target else None
                is_stated = entries[after.axis] != -1 if entries else is_clear
                cost = -1 if is_stated else cost
            yield site.way(before, after, functools.partial(_reshape, site, before, after, is_clear), cost)


def _reshape(site: Site, before: Place, after: Place, was_clear: bool, writer: Writer) -> None:
    sample, node = site.sample, site.node
    outcomes = [(arithmetic.result(node, before), arithmetic.batch) for arithmetic in writer.arithmetic]
    # Without axes, a Squeeze would take a batch of 1 away.
    is_vague = node.op_type == "Squeeze" and not site.axes(1, ()) and sample.is_alone(site.value(0), before)
    if not is_vague and all(r and sizes_of(r) == sample.grown(site.result, after, n) for r, n in outcomes):
        writer.settled.add((node, 1))
        return
    writer.overrides |= was_clear
    given, sizes = site.input(1), sample.grown(site.result, after)
    _require_known_target(site)
    if node.op_type != "Reshape" or given is None:
        writer.replace_node(writer.reshape(site.value(0), sizes))
        return
    entries: list[Entry | None] = [entry_for(size) for size in sizes]
    if entries.count(None) <= 1:
        writer.set_input(1, writer.target(sizes))
        return
    # Other free dimensions keep the entries that they have, if those still give them.
    news = [fact.elements or () for fact in writer.arithmetic[0].facts(given)]
    for axis in [axis for axis, entry in enumerate(entries) if entry is None]:
        entry = Size(news[0][axis], news[1][axis])
        if entry.fixed == 0 and not site.attribute("allowzero"):
            entry = sample.grown(site.value(0), before)[axis]
        if entry == sizes[axis]:
            entries[axis] = Kept(given, axis)
    if None in entries:
        entries[entries.index(None)] = -1
    writer.set_input(1, writer.vector(entries))


def moves(site: Site) -> Iterator[Way]:
    """Optimisers turn a Transpose that moves only a 1 into a Reshape. These ways turn it back."""
    sample = site.sample
    if site.node.op_type not in RESHAPING or site.node.domain or sample.old != ONE:
        return
    targets = [Place(axis) for axis, size in enumerate(sample.sizes(site.result)) if size == ONE or not axis]
    for before in site.data_places:
        for after in targets:
            if sample.ahead(site.value(0), before) != sample.ahead(site.result, after):
                cost = _MOVING_COST + (not sample.is_alone(site.result, after))
                yield site.way(before, after, functools.partial(_move, site, before, after), cost)


def _move(site: Site, before: Place, after: Place, writer: Writer) -> None:
    sample, value = site.sample, site.value(0)
    _require_known_target(site)
    source, result = sample.grown(value, before), sample.grown(site.result, after)
    order = [axis for axis in range(site.rank) if axis != before.axis]
    order.insert(after.axis, before.axis)
    if sample.is_alone(value, before) and tuple(source[axis] for axis in order) == result:
        writer.replace_node(writer.op("Transpose", value, perm=order))
        return
    count = product(sample.sizes(value))
    first, second = sample.ahead(value, before), sample.ahead(site.result, after)
    if first != ONE:
        apart = writer.reshape(value, (first, BATCH, count.over(first) or ONE))
        value = writer.op("Transpose", apart, perm=[1, 0, 2])
    if second != ONE:
        apart = writer.reshape(value, (BATCH, second, count.over(second) or ONE))
        value = writer.op("Transpose", apart, perm=[1, 0, 2])
    writer.replace_node(writer.reshape(value, result))


def _require_known_target(site: Site) -> None:
    given = site.input(1)
    if given and any(fact.elements is None for fact in site.sample.facts(given)):
        raise Blocked(site.node, f"takes its sizes from {given.name!r}, which only a run shows")
