"""Says a run of reshapes and transposes in fewer nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import onnx_ir as ir

from modeleditor._graph.specs import Dim, Dims
from modeleditor._rewrites.editing import VIEWS, Editor, Step
from modeleditor._rewrites.matching import operands, permutation, rule
from modeleditor._rewrites.sizes.algebra import Sizes
from modeleditor._rewrites.sizes.tracker import dims_of

_LONGEST_RUN = 6


@rule("Reshape")
def reshape_target(edit: Editor, node: ir.Node) -> bool:
    """A computed target becomes a constant, with 0 for a size that stays on its axis and -1 for one other.

    A -1 is written only if the other sizes cannot be 0, or the target has it already, without allowzero.
    """
    if len(node.inputs) < 2 or operands(node)[1].const_value is not None:
        return False
    entries = () if node.attributes.get_int("allowzero") else edit.tracker.vectors.of(node.inputs[1]) or ()
    target = _target(edit.sizes, dims_of(node.inputs[0]), dims_of(node.outputs[0]), entries)
    return target is not None and edit.replace(node, operands(node)[0], [Step("Reshape", [target])])


def _target(sizes: Sizes, source: Dims | None, result: Dims | None, entries: Dims = ()) -> list[int] | None:
    if result is None:
        return None
    target = []
    for axis, size in enumerate(result):
        is_kept = size is not None and (source or ())[axis : axis + 1] == (size,)
        target.append(size if isinstance(size, int) and size > 0 else 0 if is_kept else -1)
    if -1 not in target:
        return target
    free = target.index(-1)
    if target.count(-1) > 1:
        return None
    is_determined = all(sizes.is_positive(size) for axis, size in enumerate(result) if axis != free)
    return target if is_determined or entries[free : free + 1] == (-1,) else None


def view(edit: Editor, source: Dims | None, result: Dims, like: ir.Node | None = None) -> list[Step] | None:
    """At most one step that changes only the shape. `like` is a node that gives the same shape."""
    if source == result:
        return []
    if source is not None and all(isinstance(size, str) or size for size in source):
        for op_type, longer, shorter in (("Unsqueeze", result, source), ("Squeeze", source, result)):
            if axes := _extra_ones(longer, shorter):
                as_input = edit.opset >= 13
                return [Step(op_type, [axes] * as_input, {} if as_input else {"axes": axes}, result)]
    if (target := _target(edit.sizes, source, result)) is not None:
        return [Step("Reshape", [target], dims=result)]
    if like is not None and like.op_type == "Reshape" and _takes_no_size(edit, like):
        return [Step("Reshape", operands(like)[1:], dict(like.attributes), result)]
    return None


def _extra_ones(longer: Dims, shorter: Dims) -> list[int] | None:
    axes: list[int] = []
    for axis, size in enumerate(longer):
        if shorter[axis - len(axes) :][:1] != (size,):
            axes.append(axis)
    return axes if len(axes) == len(longer) - len(shorter) and all(longer[a] == 1 for a in axes) else None


def _takes_no_size(edit: Editor, reshape: ir.Node) -> bool:
    """Whether its result follows from its target and the number of elements alone."""
    entries = edit.tracker.given(reshape, "shape", 1) or (None,)
    if all(entry == -1 or edit.sizes.is_positive(entry) for entry in entries):
        return True
    return bool(reshape.attributes.get_int("allowzero")) and min(map(edit.sizes.least, entries)) >= 0


@rule(*VIEWS)
def reshape_merging(edit: Editor, node: ir.Node) -> bool:
    """A Reshape, Flatten, Squeeze or Unsqueeze of another reads that one's input, if one node can say so."""
    earlier, result = edit.producer(node.inputs[0], *VIEWS), dims_of(node.outputs[0])
    if earlier is None or result is None or None in result:
        return False
    steps = view(edit, dims_of(earlier.inputs[0]), result, node)
    return steps is not None and edit.replace(node, operands(earlier)[0], steps)


@rule(*VIEWS, "Transpose")
def layout_merging(edit: Editor, node: ir.Node) -> bool:
    """A run of views and transposes, whose inner results nothing else reads, becomes fewer nodes.

    At most a Transpose between two views is left. One that moves only axes of size 1 counts as a view.
    """
    run = [node]
    while len(run) < _LONGEST_RUN and (earlier := edit.sole_producer(run[0].inputs[0], *VIEWS, "Transpose")):
        run.insert(0, earlier)
    for start in range(len(run) - 1):
        for steps in _alternatives(edit, run[start:]):
            if len(steps) < len(run) - start:
                return edit.replace(node, operands(run[start])[0], steps)
    return False


class _Piece(NamedTuple):
    """A factor of the number of elements. A list of them says in which order the elements come."""

    place: Any
    """Sorts the pieces into the order of the run's input."""
    size: Dim


def _alternatives(edit: Editor, run: list[ir.Node]) -> Iterator[list[Step]]:
    """Other ways to do what the run does."""
    shapes: list[Any] = [dims_of(run[0].inputs[0]), *(dims_of(node.outputs[0]) for node in run)]
    if any(dims is None or None in dims or 0 in dims for dims in shapes):
        return
    sizes, source, result = edit.sizes, shapes[0], shapes[-1]
    order = [_Piece(0, sizes.product(source))]
    for node, dims in zip(run, shapes, strict=False):
        if node.op_type == "Transpose":
            groups = _by_axis(sizes, order, dims)
            if groups is None:
                return
            order = _joined(sizes, [piece for axis in permutation(node) or () for piece in groups[axis]])
    if len(order) <= 1:
        if (steps := view(edit, source, result, run[-1])) is not None:
            yield steps
        return
    found = []
    for before, axes in _transposes(sizes, order, source, result):
        after = tuple(before[axis] for axis in axes)
        first, last = view(edit, source, before), view(edit, after, result, run[-1])
        if first is not None and last is not None and len(axes) <= max(map(len, shapes)):
            found.append([*first, Step("Transpose", (), {"perm": axes}, after), *last])
    yield from sorted(found, key=len)


def _transposes(
    sizes: Sizes, order: list[_Piece], source: Dims, result: Dims
) -> Iterator[tuple[Dims, list[int]]]:
    """Shapes in which one permutation gives the order: the input's, the result's, or that of the pieces."""
    stored = sorted(_Piece(piece.place, position) for position, piece in enumerate(order))
    positions = [_Piece(position, order[position].size) for _, position in stored]  # type: ignore[index]
    if (axes := _sorted_axes(sizes, positions, source)) is not None:
        moved, ones = iter(axes), (axis for axis, size in enumerate(source) if size == 1)
        pattern = result if len(result) == len(source) and result.count(1) == source.count(1) else source
        yield source, [next(ones if size == 1 else moved) for size in pattern]
    if (axes := _sorted_axes(sizes, order, result)) is not None:
        moved = iter(axes)
        inverse = [axis if size == 1 else next(moved) for axis, size in enumerate(result)]
        yield tuple(result[axis] for axis in inverse), list(map(inverse.index, range(len(result))))
    yield tuple(piece.size for piece in positions), [piece.place for piece in order]


def _sorted_axes(sizes: Sizes, pieces: list[_Piece], dims: Dims) -> list[int] | None:
    """The axes longer than 1 in the order of their pieces' places, if each lies within one piece."""
    groups = _by_axis(sizes, pieces, dims)
    if groups is None or any(len(group) > 1 for group in groups):
        return None
    return sorted(
        (axis for axis, group in enumerate(groups) if group), key=lambda axis: groups[axis][0].place
    )


def _by_axis(sizes: Sizes, pieces: Sequence[_Piece], dims: Dims) -> list[list[_Piece]] | None:
    """Deal the pieces out to the axes, cutting those that span several."""
    rest = [_Piece((place, 0), size) for place, size in reversed(pieces) if size != 1]
    groups: list[list[_Piece]] = []
    for missing in dims:
        groups.append([])
        while missing != 1:
            if not rest:
                return None
            piece = rest.pop()
            if (remainder := sizes.quotient(missing, piece.size)) is None:
                if (surplus := sizes.quotient(piece.size, missing)) is None:
                    return None
                rest.append(_Piece((piece.place[0], piece.place[1] + 1), surplus))
                piece, remainder = _Piece(piece.place, missing), 1
            groups[-1].append(piece)
            missing = remainder
    return None if rest else groups


def _joined(sizes: Sizes, pieces: list[_Piece]) -> list[_Piece]:
    """Neighbours that are also neighbours in the input become one, and the places are numbered from 0."""
    places = sorted(piece.place for piece in pieces)
    joined: list[_Piece] = []
    for position, piece in enumerate(pieces):
        if position and places.index(piece.place) == places.index(pieces[position - 1].place) + 1:
            joined[-1] = _Piece(joined[-1].place, sizes.multiply(joined[-1].size, piece.size))
        else:
            joined.append(piece)
    places = sorted(piece.place for piece in joined)
    return [_Piece(places.index(place), size) for place, size in joined]
