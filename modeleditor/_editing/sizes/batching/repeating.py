"""Whether a value that does not depend on the inputs may be repeated for each sample."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from modeleditor._editing.sizes.batching.passages import Reading, passage
from modeleditor._editing.sizes.batching.sample import ONE, Place, Sample


def can_repeat(sample: Sample, value: ir.Value, place: Place) -> bool:
    """With several old samples, it must be shown to hold the same for each."""
    fact, size = sample.facts(value)[0], sample.sizes(value)[place.axis]
    if fact.random or not fact.spec.is_tensor or not size.over(place.outer.times(sample.old)):
        return False
    pending, seen = [] if sample.old == ONE else [(value, place)], set()
    while pending:
        if (item := pending.pop()) not in seen:
            seen.add(item)
            if (sources := _sources(sample, *item)) is None:
                return False
            pending += sources
    return True


def _sources(sample: Sample, value: ir.Value, place: Place) -> list[tuple[ir.Value, Place]] | None:
    """The values that must be the same for each sample if this one is to be. None if it is not."""
    sizes, node = sample.sizes(value), value.producer()
    first, second = sample.facts(value)
    is_constant = first.tensor is second.tensor or sample.elements(value) is not None
    if first.tensor is not None and is_constant and place.outer.fixed:
        array = np.moveaxis(first.tensor.numpy(), place.axis, 0)
        parts = array.reshape(place.outer.first, sample.old.first, -1)
        return [] if (parts == parts[:, :1]).all() else None
    if node is None or node.domain or not node.inputs or (source := node.inputs[0]) is None:
        return None
    if node.op_type == "ConstantOfShape":
        return []
    if node.op_type in ("Expand", "Tile"):
        axis = place.axis - len(sizes) + len(sample.sizes(source))
        if axis < 0 or sample.sizes(source)[axis] == ONE:
            return [] if sample.has_rank(source) else None
        return (
            [(source, place._replace(axis=axis))] if sample.sizes(source)[axis] == sizes[place.axis] else None
        )
    if node.op_type in ("Reshape", "Flatten", "Squeeze", "Unsqueeze"):
        return [(source, before) for before in sample.places(source, sample.ahead(value, place))] or None
    reading = Reading(node, sample)
    if len(node.outputs) > 1 or not all(sample.has_rank(given) for given in reading.inputs if given):
        return None
    labels = passage(reading)
    if labels is None or place.axis not in labels.outputs[0]:
        return None
    return [
        (given, place._replace(axis=axis))
        for given, word in zip(reading.inputs, labels.inputs, strict=False)
        for axis, label in word.items()
        if given and label == labels.outputs[0][place.axis] and sample.sizes(given)[axis] != ONE
    ]
