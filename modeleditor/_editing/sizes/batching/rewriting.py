"""From the axes that are to be a batch to the edited model."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Sequence

import onnx_ir as ir

from modeleditor._building.building import Builder
from modeleditor._building.propagation import Propagation
from modeleditor._editing import grafting, wiring
from modeleditor._editing.sizes.batching.following import Following, measures
from modeleditor._editing.sizes.batching.placing import Placing, Way
from modeleditor._editing.sizes.batching.reshaping import RESHAPING
from modeleditor._editing.sizes.batching.sample import (
    BATCH,
    ONE,
    SMALL_BATCH,
    Arithmetic,
    Blocked,
    Doubt,
    Place,
    Sample,
    Size,
)
from modeleditor._editing.sizes.batching.writing import InFunction, Writer
from modeleditor._editing.sizes.search import Axis
from modeleditor._graph.graphs import all_values, reads, subgraphs, walk
from modeleditor._graph.specs import Dim, Spec, spec_of

_Places = dict[ir.Value, Place]


def make_batch(builder: Builder, axes: Sequence[Axis], old: int, name: str) -> bool:
    """Rewrite the model for any size of these axes, whose own declarations are left to the caller.

    Returns whether that overrides something which the model itself does along the axis.
    """
    try:
        with builder.state.journal:
            return _attempt(builder, axes, old, name, moving=False)
    except Blocked as blocked:
        with contextlib.suppress(Blocked), builder.state.journal:
            return _attempt(builder, axes, old, name, moving=True) or blocked.doubt is not Doubt.NONE
        raise


def _attempt(builder: Builder, axes: Sequence[Axis], old: int, name: str, *, moving: bool) -> bool:
    while True:
        following = Following(Sample(builder.state.arrange(), axes, old), axes, moving=moving)
        try:
            with builder.editing() as changes:
                return _rewrite(builder, changes, following, axes, name)
        except InFunction:
            with builder.editing() as changes:
                _inline(builder, changes, following.calls)


def _inline(builder: Builder, changes: Propagation, calls: Collection[ir.Node]) -> None:
    state, model = builder.state, builder.state.model
    called = wiring.called_functions(model, state.graph)
    for node in [node for node in walk(state.graph) if node in calls]:
        grafting.inline(builder, changes, node, model.functions[node.op_identifier()])
    for identifier in called.keys() - wiring.called_functions(model, state.graph).keys():
        state.journal.delete_in_order(model.functions, identifier)


def _rewrite(
    builder: Builder, changes: Propagation, following: Following, axes: Sequence[Axis], name: str
) -> bool:
    sample, outputs = following.sample, list(builder.state.graph.outputs)
    chosen, places = _choose(following, outputs)
    arithmetic = [_arithmetic(following, places, batch) for batch in (BATCH, SMALL_BATCH)]
    writer = Writer(builder, changes, arithmetic, axes[0])
    merged = [value for value in outputs if value in places and not sample.is_alone(value, places[value])]
    shapers = {value: _shaper(value, places) for value in merged}
    _declare(builder, changes, following, places, name)
    # Backwards, since an edit may replace a value that the nodes after it have noted.
    for node in reversed([step for step in following.steps if isinstance(step, ir.Node)]):
        writer.node = node
        for way in chosen.get(node, ()):
            if way.edit is not None:
                way.edit(writer)
        if node.graph is not None and not all(node in each.followed for each in arithmetic):
            _hold_sizes(writer, node, following)
    for value, shaper in shapers.items():
        place = places[value]
        # Samples that follow one another in an axis are clear only if the model lays them out so itself.
        is_own_layout = place.axis == 0 and shaper.op_type in RESHAPING and shaper not in writer.edited
        if not (place.outer == ONE and (is_own_layout or not writer.edited)):
            raise Blocked(shaper, f"leaves the output {value.name!r} without an axis for the samples")
    for value in outputs:
        if writer.is_changed(value) and (producer := value.producer()):
            raise Blocked(producer, f"computes the output {value.name!r} from the size of that axis")
    writer.tidy()
    return writer.overrides


def _choose(following: Following, outputs: Sequence[ir.Value]) -> tuple[dict[ir.Node, list[Way]], _Places]:
    """What the model states comes first, then the outputs' layout, then the fewest edits."""
    placing = Placing(following.choices, following.places)
    for choice in following.choices:
        stated = [way for way in placing.ways(choice) if way.cost < 0]
        # A way that is stated for one place of the input does not make that the place.
        for way in stated if len(placing.places[next(iter(choice.ways[0].places))]) == 1 else ():
            if placing.attempt(way.places):
                break
    for value in outputs:
        own = [place for place in placing.places.get(value, ()) if following.sample.is_alone(value, place)]
        if (Place(0) in own and placing.attempt({value: Place(0)})) or not own:
            continue
        if len(own) > 1:
            axes = sorted(place.axis for place in own)
            shaper = _shaper(value, {key: places[0] for key, places in placing.places.items()})
            raise Blocked(
                shaper, f"could give the output {value.name!r} its samples on any of the axes {axes}"
            )
        placing.attempt({value: own[0]})
    chosen: dict[ir.Node, list[Way]] = {}
    for choice in following.choices:
        chosen.setdefault(choice.node, []).append(placing.choose(choice))
    return chosen, {value: places[0] for value, places in placing.places.items()}


def _shaper(value: ir.Value, places: _Places) -> ir.Node:
    """The nearest node before a value that lays its axes out, or else the earliest."""
    node = value.producer()
    assert node is not None  # an input has the batch on an axis of its own
    while node.op_type not in (*RESHAPING, "Gather", "Concat"):
        earlier = next((v.producer() for v in node.inputs if v in places and v.producer()), None)
        if earlier is None:
            break
        node = earlier
    return node


def _arithmetic(following: Following, places: _Places, batch: Size) -> Arithmetic:
    arithmetic = Arithmetic(following.sample, batch)
    for step in following.steps:
        if isinstance(step, tuple):
            if step[0] in arithmetic.changed:
                arithmetic.changed[step[1]] = arithmetic.changed[step[0]]
        elif measures(step) and step.inputs[0] in places:
            if not arithmetic.follow(step, places[step.inputs[0]]):
                raise Blocked(step, "measures a value whose sizes only a run shows")
        elif not subgraphs(step) and places.keys().isdisjoint((*step.inputs, *step.outputs)):
            arithmetic.follow(step, None)
    return arithmetic


def _hold_sizes(writer: Writer, node: ir.Node, following: Following) -> None:
    """Wherever else the batch's size goes, a sample must meet the value that it met alone."""
    if node in following.calls:
        return
    for index, value in enumerate(node.inputs):
        if writer.is_changed(value) and (node, index) not in writer.settled:
            writer.hold(index)
    for body in subgraphs(node):
        is_followed = body in following.entered or body in following.skipped
        for value in body.outputs if is_followed else reads(node):
            if writer.is_changed(value):
                raise Blocked(node, f"passes on {value.name!r}, which is computed from the size of that axis")


def _declare(
    builder: Builder, changes: Propagation, following: Following, places: _Places, name: str
) -> None:
    """Give every value its new shape, which inference could not always find again."""
    state, sample = builder.state, following.sample
    mention = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    for value in all_values(state.graph):
        kind, declared = spec_of(value)
        if declared is None or (
            value.is_graph_input() and value.graph is state.graph and value not in places
        ):
            continue
        dims: list[Dim] = [None if isinstance(d, str) and mention.search(d) else d for d in declared]
        if value in places and len(dims) == len(sample.sizes(value)):
            axis = places[value].axis
            count = (sample.sizes(value)[axis].over(sample.old) or ONE).fixed
            dims[axis] = name if count == 1 else count and f"{count}*{name}"
        if tuple(dims) != declared:
            state.set_spec(value, Spec(kind, tuple(dims)))
            for node in (*value.consumers(), *filter(None, [value.producer()])):
                changes.mark(node, stale=False)
    functions = [state.model.functions[call.op_identifier()].graph for call in following.calls]
    for graph in dict.fromkeys((*following.skipped, *functions)):
        for value in all_values(graph):
            if value.const_value is None and value.shape is not None:
                state.set_spec(value, Spec(spec_of(value).kind, (None,) * len(value.shape)))
