"""The ways in which a node without subgraphs can hold the batch, each with the edit that it needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import onnx_ir as ir

from modeleditor._editing.sizes.batching.passages import Passage, Reading, passage
from modeleditor._editing.sizes.batching.placing import Way
from modeleditor._editing.sizes.batching.repeating import can_repeat
from modeleditor._editing.sizes.batching.sample import (
    BATCH,
    ONE,
    Arithmetic,
    Blocked,
    Doubt,
    Place,
    Size,
    sizes_of,
)
from modeleditor._editing.sizes.batching.writing import Entry, Writer

_END = 2**63 - 1


class Site(Reading):
    """A node, with the places that its inputs can have."""

    def __init__(self, node: ir.Node, places: Mapping[ir.Value, list[Place]], arithmetic: Arithmetic) -> None:
        super().__init__(node, arithmetic.sample)
        self.arithmetic = arithmetic
        read = self.inputs[:1] if node.op_type == "CastLike" else self.inputs
        self.batched = {index: places[value] for index, value in enumerate(read) if value and value in places}
        self.result = node.outputs[0]

    def value(self, index: int) -> ir.Value:
        value = self.inputs[index]
        assert value is not None
        return value

    @property
    def data_places(self) -> list[Place]:
        """Those of the first input, if no other input has the batch."""
        return self.batched[0] if self.batched.keys() == {0} else []

    def keeps_size(self, place: Place) -> bool:
        return self.sample.sizes(self.value(0))[place.axis] == self.sample.sizes(self.result)[place.axis]

    def way(
        self, before: Place, after: Place, edit: Callable[..., object] | None = None, cost: int = 0
    ) -> Way:
        return Way({self.value(0): before, **dict.fromkeys(self.node.outputs, after)}, edit, cost)


_Rule = Callable[[Site], Iterator[Way]]
_RULES: dict[str, _Rule] = {}


def rule(*operators: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def ways(site: Site) -> list[Way]:
    node = site.node
    own, labels = None if node.domain else _RULES.get(node.op_type), passage(site)
    if own is None and labels is None:
        # NonMaxSuppression numbers the samples in its result, so it has no axis for them.
        doubt = Doubt.UNKNOWN if node.domain or node.op_type == "NonMaxSuppression" else Doubt.PURPOSE
        raise Blocked(node, "is not known to keep samples apart", doubt)
    found = [*(_through(site, labels) if labels else ()), *(own(site) if own else ())]
    return sorted(found, key=lambda way: way.cost)


def _through(site: Site, labels: Passage) -> Iterator[Way]:
    starts = {
        (labels.inputs[index][place.axis], place.outer): None
        for index, places in site.batched.items()
        for place in places
        if index < len(labels.inputs) and place.axis in labels.inputs[index]
    }
    for label, outer in starts:
        if way := _on_label(site, labels, label, outer):
            yield way


def _on_label(site: Site, labels: Passage, label: object, outer: Size) -> Way | None:
    sample = site.sample
    inputs, outputs = (
        {index: axis for index, word in enumerate(side) for axis, own in word.items() if own == label}
        for side in labels[:2]
    )
    results = {index: value for index, value in enumerate(site.node.outputs) if value.name}
    if not (site.batched.keys() <= inputs.keys() and results.keys() <= outputs.keys()):
        return None
    places = {value: Place(outputs[index], outer) for index, value in results.items()}
    size = next(sample.sizes(value)[place.axis] for value, place in places.items())
    if not size.over(outer.times(sample.old)):
        return None
    repeats, has_whole = {}, False
    for index, axis in inputs.items():
        if (value := site.input(index)) is None or (site.node.op_type == "CastLike" and index):
            continue
        own, place = sample.sizes(value)[axis], Place(axis, outer)
        stretches = index in labels.broadcasting and own == ONE
        if own != size and not stretches:
            return None
        if index in site.batched:
            held = place if own == size else Place(axis)
            if held not in site.batched[index] or places.setdefault(value, held) != held:
                return None
            has_whole |= own == size
            if own != size:
                repeats[index] = place
        elif not stretches:
            if not can_repeat(sample, value, place):
                return None
            repeats[index] = place

    def edit(writer: Writer) -> None:
        for index, place in repeats.items():
            if writer.is_changed(site.value(index)):
                raise Blocked(site.node, "computes with the size of that axis")
            writer.set_input(
                index, writer.spread(site.value(index), place, size, batched=index in site.batched)
            )
        if site.node.op_type == "AffineGrid":
            writer.set_entries(1, {0: [sample.grown(site.result, Place(0))[0]]})

    return Way(places, edit, len(repeats)) if has_whole else None


def filling(site: Site) -> list[Way]:
    """For a node that makes copies, as many as a shape says that follows the batch."""
    sample, index = site.sample, int(site.node.op_type != "ConstantOfShape")
    if site.node.domain or site.node.op_type not in ("ConstantOfShape", "Expand", "Tile"):
        return []
    result, sizes = site.arithmetic.result(site.node, None), sample.sizes(site.result)
    if result is None or sizes_of(result) == sizes or (index and site.value(0) in site.arithmetic.changed):
        return []
    source = sample.sizes(site.value(0)) if index else ()
    source = (ONE,) * (len(sizes) - len(source)) + source
    length = sample.sizes(site.value(index))[0].first
    found = []
    for axis, (size, new) in enumerate(zip(sizes, sizes_of(result), strict=False)):
        share, position = size.over(sample.old), axis - len(sizes) + length
        if share is None or position < 0 or (size == new and share != ONE):
            continue
        if source[axis] == ONE:
            outers, entry = [ONE, share], share.times(BATCH)
        elif site.node.op_type == "Tile" and (count := share.over(source[axis])):
            outers, entry = [ONE], count.times(BATCH)
        else:
            continue
        edit = functools.partial(Writer.set_entries, index=index, wanted={position: [entry]})
        cost = 1 if size == new else -1
        found += [Way({site.result: Place(axis, outer)}, edit, cost) for outer in dict.fromkeys(outers)]
    return [] if sample.facts(site.result)[0].random else sorted(found, key=lambda way: way.cost)


@rule("Expand")
def _expand(site: Site) -> Iterator[Way]:
    sizes, length = site.sample.sizes(site.result), site.sample.sizes(site.value(1))[0].first
    for before in site.data_places:
        after = before._replace(axis=before.axis + len(sizes) - site.rank)
        if sizes[after.axis] == site.sample.sizes(site.value(0))[before.axis]:
            wanted: dict[int, list[Entry]] = {
                after.axis - len(sizes) + length: [1, site.sample.grown(site.result, after)[after.axis]]
            }
            yield site.way(before, after, functools.partial(Writer.set_entries, index=1, wanted=wanted))


@rule("Tile")
def _tile(site: Site) -> Iterator[Way]:
    for before in site.data_places:
        size, tiled = (site.sample.sizes(value)[before.axis] for value in (site.value(0), site.result))
        if count := tiled.over(size):
            edit = functools.partial(Writer.set_entries, index=1, wanted={})
            yield site.way(before, Place(before.axis, count.times(before.outer)), edit, int(count != ONE))


@rule("Concat")
def _joining(site: Site) -> Iterator[Way]:
    """Equal parts that are joined along the batch's own axis, as the two images of a pair are."""
    parts, count = [site.value(index) for index in range(len(site.inputs))], len(site.inputs)
    if len(site.batched) < count or len({site.sample.sizes(part) for part in parts}) > 1:
        return
    for place in site.batched[0]:
        if place.axis == site.axis(1) and all(place in places for places in site.batched.values()):
            joined = Place(place.axis, place.outer.times(Size(count, count)))
            yield Way({**dict.fromkeys(parts, place), site.result: joined}, cost=1)


@rule("Split")
def _parting(site: Site) -> Iterator[Way]:
    count, axis = len(site.node.outputs), site.axis(0)
    if len({site.sample.sizes(part) for part in site.node.outputs}) > 1 or site.attribute("split"):
        return
    for place in site.data_places:
        if place.axis == axis and (outer := place.outer.over(Size(count, count))):
            wanted = dict.fromkeys(range(count), (site.sample.grown(site.result, place)[axis],))
            edit = functools.partial(Writer.set_entries, index=1, wanted=wanted) if site.input(1) else None
            yield site.way(place, Place(axis, outer), edit, 1)


@rule("Slice")
def _slice(site: Site) -> Iterator[Way]:
    bounds = site.input(1)
    count = site.sample.sizes(bounds)[0].first if bounds else len(site.attribute("starts"))
    axes, steps = site.axes(3, range(count)), site.numbers(4, default=[1] * count)
    for place in site.data_places if axes is not None else ():
        assert axes is not None
        if place.axis not in axes:
            yield site.way(place, place)
        elif site.keeps_size(place) and steps and steps[position := axes.index(place.axis)] == 1:
            yield site.way(place, place, functools.partial(_take_all, site, position, place))


def _take_all(site: Site, position: int, place: Place, writer: Writer) -> None:
    writer.overrides |= (site.numbers(1, "starts") or (0,) * (position + 1))[position] < 0
    for index, name, bound in ((1, "starts", 0), (2, "ends", _END)):
        given, numbers = site.input(index), site.numbers(index, name)
        if given is not None and site.sample.facts(given)[0].spec.kind == ir.DataType.INT64:
            whole = [site.sample.grown(site.result, place)[place.axis]] if bound else []
            writer.set_entries(index, {position: [bound, *whole]})
            continue
        if numbers is None:
            raise Blocked(site.node, "has bounds that only a run shows")
        opened = [*numbers[:position], min(bound, 2**31 - 1), *numbers[position + 1 :]]
        if given is None and opened != list(numbers):
            writer.set_attribute(name, opened)
        elif opened != list(numbers):
            writer.set_input(index, writer.constant(np.array(opened, np.int32)))


@rule("Resize", "Upsample", "CenterCropPad")
def _resize(site: Site) -> Iterator[Way]:
    crops = site.node.op_type == "CenterCropPad"
    axes = [axis % site.rank for axis in site.attribute("axes", range(site.rank))]
    index, mode = 1 if crops else 3, site.attribute("coordinate_transformation_mode")
    has_sizes = (sizes := site.input(index)) is not None and site.sample.sizes(sizes) != (Size(0, 0),)
    scales = None if has_sizes else site.input(2) or site.input(1)
    trials = [fact.elements for fact in site.sample.facts(scales)] if scales else [site.attribute("scales")]
    # These move the positions along an axis even where its size stays.
    shifts = (
        mode == "tf_crop_and_resize"
        or (mode == "tf_half_pixel_for_nn" and site.attribute("nearest_mode") not in (None, "floor"))
        or (mode == "tf_half_pixel_for_nn" and site.attribute("mode", "nearest") != "nearest")
        or site.attribute("keep_aspect_ratio_policy", "stretch") != "stretch"
    )
    for place in site.data_places:
        if place.axis not in axes:
            yield site.way(place, place)
        elif shifts or not site.keeps_size(place):
            continue
        elif has_sizes:
            wanted = {axes.index(place.axis): [site.sample.grown(site.result, place)[place.axis]]}
            yield site.way(place, place, functools.partial(Writer.set_entries, index=index, wanted=wanted))
        elif all(factors and factors[axes.index(place.axis)] == 1 for factors in trials):
            yield site.way(place, place)
