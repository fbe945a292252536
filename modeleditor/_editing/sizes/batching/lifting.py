"""Nodes that work along the axis which holds a single sample. The batch gets a new axis there."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from modeleditor._editing.sizes.batching.placing import Way
from modeleditor._editing.sizes.batching.sample import BATCH, ONE, Blocked, Place, Size, product
from modeleditor._editing.sizes.batching.ways import Site, rule
from modeleditor._editing.sizes.batching.writing import Writer

_COST = 4
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
_DEFAULT_AXES = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "LayerNormalization"), -1),
    **dict.fromkeys(("ArgMax", "ArgMin"), 0),
}


def _ways(
    site: Site, inputs: dict[int, Place], ahead: Size, build: Callable[[Writer], ir.Value]
) -> Iterator[Way]:
    """`build` gives the result's elements in their order, in any shape."""
    sample = site.sample
    places = {site.value(index): place for index, place in inputs.items()}
    if sample.old != ONE or any(places[site.value(index)] != place for index, place in inputs.items()):
        return

    def edit(place: Place, writer: Writer) -> None:
        names_axis = 0 in inputs and _is_alone(site, inputs[0]) and not reduces_all(site)
        writer.overrides |= names_axis
        for index, value in enumerate(site.node.inputs):
            if writer.is_changed(value):
                writer.hold(index)
        writer.replace_node(writer.reshape(build(writer), sample.grown(site.result, place)))

    for place in sample.places(site.result, ahead):
        cost = _COST + (not sample.is_alone(site.result, place))
        yield Way({**places, site.result: place}, functools.partial(edit, place), cost)


def _leading(site: Site) -> Iterator[dict[int, Place]]:
    """The inputs' places at which each has its samples one after the other."""
    options = (
        [place for place in places if site.sample.ahead(site.value(index), place) == ONE]
        for index, places in site.batched.items()
    )
    return (dict(zip(site.batched, places, strict=True)) for places in itertools.product(*options))


def _operand(site: Site, index: int) -> ir.Value:
    value = site.node.inputs[index]
    assert value is not None
    return value


def _stacked(site: Site, index: int, writer: Writer, sizes: Sequence[Size] | None = None) -> ir.Value:
    """An input with the batch as a new first axis. Only one that has the batch can take other `sizes`."""
    own = site.sample.sizes(site.value(index))
    if index in site.batched:
        return writer.reshape(_operand(site, index), (BATCH, *(own if sizes is None else sizes)))
    return writer.op("Expand", _operand(site, index), writer.vector([BATCH, *[1] * len(own)]))


@rule("Gather")
def _gather(site: Site) -> Iterator[Way]:
    axis, sizes = site.axis(0), site.sample.sizes(site.value(0))

    def shared_indices(writer: Writer) -> ir.Value:
        apart = writer.reshape(site.value(0), (*sizes[:axis], BATCH, *sizes[axis:]))
        return writer.op("Gather", apart, _operand(site, 1), axis=axis + 1)

    def own_indices(writer: Writer) -> ir.Value:
        indices = _stacked(site, 1, writer, (product(site.sample.sizes(site.value(1))), ONE))
        if site.sample.facts(site.value(1))[0].spec.kind != ir.DataType.INT64:
            indices = writer.op("Cast", indices, to=ir.DataType.INT64)
        return writer.op("GatherND", _stacked(site, 0, writer, sizes[axis:]), indices, batch_dims=1)

    if Place(axis) in site.data_places:
        yield from _ways(site, {0: Place(axis)}, product(sizes[:axis]), shared_indices)
        yield from _folded_gather(site, axis)
    elif len(site.batched) == 2 and product(sizes[:axis]) == ONE and site.opset >= 12:
        for places in _leading(site):
            yield from _ways(site, places, ONE, own_indices)


@rule("GatherND")
def _gather_nd(site: Site) -> Iterator[Way]:
    shared = site.attribute("batch_dims", 0)

    def build(writer: Writer) -> ir.Value:
        return writer.op("GatherND", *(_stacked(site, i, writer) for i in (0, 1)), batch_dims=shared + 1)

    if 0 in site.batched and site.opset >= 12:
        yield from _folded_gather_nd(site)
        for places in _leading(site):
            yield from _ways(site, places, ONE, build)


def _of_first_sample(site: Site, step: np.ndarray | int) -> np.ndarray | None:
    """Constant indices of the first of several samples, if each next one's are a `step` further."""
    first, second = site.sample.facts(site.value(1))
    old = site.sample.old.first
    is_constant = first.tensor is second.tensor or site.sample.elements(site.value(1))
    if old == 1 or first.tensor is None or not is_constant or first.dims[:1] != (old,) or 0 in first.dims:
        return None
    indices = first.tensor.numpy()
    return indices[:1] if (np.diff(indices, axis=0) == step).all() else None


def _folded_gather(site: Site, axis: int) -> Iterator[Way]:
    """`arange(batch) * length + positions`, into an axis of batch * length."""
    sizes = site.sample.sizes(site.value(0))
    length = sizes[axis].over(site.sample.old) or ONE
    indices = _of_first_sample(site, length.first) if length.fixed else None
    if indices is None or indices.min() < 0:
        return

    def edit(writer: Writer) -> None:
        apart = writer.reshape(site.value(0), (*sizes[:axis], BATCH, length, *sizes[axis + 1 :]))
        writer.replace_node(writer.op("Gather", apart, writer.constant(indices[0, ...]), axis=axis + 1))

    yield site.way(Place(axis), Place(axis), edit, _COST)


def _folded_gather_nd(site: Site) -> Iterator[Way]:
    """Coordinates that start with `arange(batch)`."""
    depth = site.sample.sizes(site.value(1))[-1].first
    if site.attribute("batch_dims") or depth < 2 or site.ranks[1] < 2 or Place(0) not in site.data_places:
        return
    indices = _of_first_sample(site, np.eye(1, depth, dtype=np.int64)[0])
    if indices is None or indices[..., 0].any() or not _is_alone(site, Place(0)):
        return

    def edit(writer: Writer) -> None:
        shape = writer.vector([BATCH, *[1] * (indices.ndim - 1)])
        writer.set_input(1, writer.op("Expand", writer.constant(indices[..., 1:].copy()), shape))
        writer.set_attribute("batch_dims", 1)

    yield site.way(Place(0), Place(0), edit, _COST)


@rule("ScatterND")
def _scatter_nd(site: Site) -> Iterator[Way]:
    sizes = site.sample.sizes(site.value(1))

    def build(writer: Writer) -> ir.Value:
        if sizes[-1].fixed is None:
            raise Blocked(site.node, "has indices whose length only a run shows")
        count = writer.op("Gather", writer.vector([BATCH]), 0)
        numbers = writer.reshape(writer.op("Range", 0, count, 1), (BATCH, *[ONE] * len(sizes)))
        # Each index gets its sample's number as a new first coordinate.
        padded = writer.op("Pad", _operand(site, 1), [*[0] * (len(sizes) - 1), 1, *[0] * len(sizes)])
        if 1 in site.batched:
            padded = writer.reshape(padded, (BATCH, *sizes[:-1], Size(*[sizes[-1].first + 1] * 2)))
        first = writer.constant(np.eye(1, sizes[-1].first + 1, dtype=np.int64)[0])
        indices = writer.op("Add", padded, writer.op("Mul", numbers, first))
        data, updates = (_stacked(site, index, writer) for index in (0, 2))
        return writer.op("ScatterND", data, indices, updates, reduction=site.attribute("reduction"))

    for places in _leading(site):
        yield from _ways(site, places, ONE, build)


@rule(*(f"Reduce{name}" for name in _REDUCTIONS.split()))
def _reduce(site: Site) -> Iterator[Way]:
    axes = list(range(site.rank)) if reduces_all(site) else site.axes(1, ())

    def build(writer: Writer) -> ir.Value:
        return writer.op(site.node.op_type, _stacked(site, 0, writer), axes=[axis + 1 for axis in axes or ()])

    for places in _leading(site) if site.data_places and axes else ():
        # Over the batch's axis and no other, it has no use but to mix the samples.
        if places[0].axis in (axes or ()) and (axes != [places[0].axis] or not _is_alone(site, places[0])):
            yield from _ways(site, places, ONE, build)


@rule(*_DEFAULT_AXES)
def _along_an_axis(site: Site) -> Iterator[Way]:
    name = site.node.op_type
    axis = site.axis(1 if name.endswith("max") and site.opset < 13 else _DEFAULT_AXES[name])
    attributes = {key: attribute.value for key, attribute in site.node.attributes.items()} | {
        "axis": axis + 1
    }

    def build(writer: Writer) -> ir.Value:
        return writer.op(name, _stacked(site, 0, writer), *site.node.inputs[1:], **attributes)

    for places in _leading(site) if site.data_places and len(site.node.outputs) == 1 else ():
        if places[0].axis == axis and not _is_alone(site, places[0]):
            yield from _ways(site, places, ONE, build)


def _is_alone(site: Site, place: Place) -> bool:
    return site.sample.is_alone(site.value(0), place)


def reduces_all(site: Site) -> bool:
    """Such a node names no axis, so it does not show that its author meant the samples to meet."""
    is_reduction = site.node.op_type.startswith("Reduce") and not site.attribute("noop_with_empty_axes")
    return is_reduction and site.axes(1, ()) == []
