"""Freeing a dimension: as a batch, which rewrites the model, or as a size that the model already follows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from modeleditor._building.building import Builder
from modeleditor._editing import interface
from modeleditor._editing.sizes.batching.rewriting import make_batch
from modeleditor._editing.sizes.batching.sample import Arithmetic, Blocked, Doubt, Sample
from modeleditor._editing.sizes.batching.writing import Writer
from modeleditor._editing.sizes.search import Axis, entries_to_open
from modeleditor._errors import ModelError
from modeleditor._graph.graphs import fed_inputs
from modeleditor._graph.specs import Dim, Spec, spec_of


class _Overrides(Exception):
    """Undoes a rewrite of something that the model may do on purpose."""


def dim_of(axis: Axis) -> Dim:
    return (spec_of(axis[0]).dims or ())[axis[1]]


def _with_dim(axis: Axis, new: Dim) -> Spec:
    kind, dims = spec_of(axis[0])
    return Spec(kind, tuple(new if at == axis[1] else dim for at, dim in enumerate(dims or ())))


def _input_axes(builder: Builder) -> Iterator[Axis]:
    for value in fed_inputs(builder.state.graph):
        yield from ((value, axis) for axis in range(len(spec_of(value).dims or ())))


def free_dimension(builder: Builder, axes: Sequence[Axis], name: str) -> None:
    """Give these axes of inputs one free dimension. The caller undoes a failure."""
    olds = {size for size in map(dim_of, axes) if isinstance(size, int)}
    if len(olds) > 1:
        raise ModelError(
            f"The axes for {name!r} have the sizes {sorted(olds)}, so they are not one dimension"
        )
    fixed = [axis for axis in axes if isinstance(dim_of(axis), int)]
    _as_it_is(builder, [axis for axis in axes if axis not in fixed], name)
    if not fixed:
        return
    old, subject = olds.pop(), f"{fixed[0][0].name!r} cannot be {_with_dim(fixed[0], name)}"
    group = [*(axis for axis in _input_axes(builder) if dim_of(axis) == name), *fixed]
    is_batch = "batch" in name.lower() or name in ("N", "B")
    # Behind another 1 or a free size, a 1 is as likely a sequence of one token.
    leads = any(
        all(isinstance(dim := dim_of((value, at)), int) and dim != 1 for at in range(axis))
        for value, axis in group
    )
    if not old or len({value for value, _ in group}) < len(group) or (old == 1 and not (is_batch or leads)):
        _as_it_is(builder, fixed, name)
    elif old == 1:
        _from_one(builder, group, fixed, name, subject, is_batch=is_batch)
    else:
        _from_several(builder, group, fixed, name, old)


def _as_it_is(builder: Builder, axes: Sequence[Axis], name: str) -> None:
    with builder.state.journal:
        for axis in axes:
            with builder.editing() as changes:
                interface.retype_input(builder, changes, axis[0], _with_dim(axis, name), cast=False)


def _as_batch(builder: Builder, group: Sequence[Axis], old: int, name: str) -> bool:
    """Inputs are freed one at a time, so the others may follow wherever that helps."""
    try:
        return make_batch(builder, group, old, name)
    except Blocked:
        others = {axis[0]: axis for axis in reversed([*_input_axes(builder)]) if dim_of(axis) == old}
        waiting = [axis for value, axis in others.items() if value not in dict(group)]
        if waiting:
            with contextlib.suppress(Blocked):
                overrides = make_batch(builder, [*group, *waiting], old, name)
                for axis in waiting:
                    builder.state.set_spec(axis[0], _with_dim(axis, old))
                return overrides
        raise


def _from_one(
    builder: Builder, group: Sequence[Axis], fixed: Sequence[Axis], name: str, subject: str, *, is_batch: bool
) -> None:
    """One sample shows no mixing, so the batch is followed even where the shapes would fit."""
    try:
        with builder.state.journal:
            if _as_batch(builder, group, 1, name) and not is_batch:
                raise _Overrides
    except _Overrides:
        try:
            _as_it_is(builder, fixed, name)
        except ModelError:
            _as_batch(builder, group, 1, name)
    except Blocked as blocked:
        refusal = f"{subject}, since its old size is built in: {blocked}"
        if blocked.doubt is Doubt.NONE or (blocked.doubt is Doubt.PURPOSE and is_batch):
            raise ModelError(f"{refusal}. If the samples are meant to meet, use retype_input()") from None
        try:
            _as_it_is(builder, fixed, name)
        except ModelError as error:
            if blocked.doubt is Doubt.UNKNOWN:
                refusal = f"{error}. It is not rewritten, since {blocked}"
            raise ModelError(refusal) from None


def _from_several(
    builder: Builder, group: Sequence[Axis], fixed: Sequence[Axis], name: str, old: int
) -> None:
    with contextlib.suppress(ModelError):
        _as_it_is(builder, fixed, name)
        return
    with contextlib.suppress(Blocked):
        _as_batch(builder, group, old, name)
        return
    # The positions are not apart, as under attention. The model's own shapes must then do the rest.
    _open_targets(builder, group, old)
    _as_it_is(builder, fixed, name)


def _open_targets(builder: Builder, axes: Sequence[Axis], old: int) -> None:
    """Put a -1 wherever the constant target of a Reshape has all of the axis in one entry."""
    model = builder.state.arrange()
    sample = Sample(model, axes, old)
    with builder.editing() as changes:
        writer = Writer(builder, changes, [Arithmetic(sample)], axes[0])
        for node, opened in entries_to_open(model, axes, old).items():
            source, result = sample.sizes(node.inputs[0]), sample.sizes(node.outputs[0])
            # Another free dimension is copied, if it keeps its place.
            entries = [
                size.fixed or (0 if source[: axis + 1] == result[: axis + 1] else None)
                for axis, size in enumerate(result)
            ]
            if result and None not in entries[:opened] + entries[opened + 1 :]:
                writer.node, entries[opened] = node, -1
                writer.set_input(1, writer.vector(entries))
                if "allowzero" in node.attributes:
                    writer.set_attribute("allowzero", 0)
        writer.tidy()
