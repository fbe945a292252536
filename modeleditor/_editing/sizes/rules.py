"""The ways in which a node passes inference at another size, yet has the old one built in."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from modeleditor._editing.sizes.facts import Fact, Facts
from modeleditor._editing.sizes.ties import RIGID, ties
from modeleditor._inference.constants import all_known

BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "And", "Or")

# With their default axes.
_ALONG_AN_AXIS = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax", "TopK", "LpNormalization"), -1),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), -1),
    **dict.fromkeys(("Gather", "ArgMax", "ArgMin"), 0),
}
Move = tuple[int, int, int]  # an axis, its old size and its new one


class Layouts:
    """Where a resized dimension lies in an axis that it was merged into, such as batch * heads."""

    def __init__(self, resized: Sequence[tuple[int, int]]) -> None:
        self.resized = resized  # the old and new sizes of the inputs' axes
        self.merged: dict[tuple[int, int], tuple[int, int]] = {}

    def factors(self, old: int, new: int) -> tuple[int, int]:
        """The product of the fixed sizes that are ahead of it in such an axis, and its own old size."""
        if (old, new) in self.merged:
            return self.merged[old, new]
        for before, after in self.resized:
            if before and old % before == 0 and old * after == new * before:
                return old // before, before  # whole copies, as Concat and Tile make them
        return 1, old


def _moves(old: Fact | None, new: Fact | None) -> list[Move]:
    if old is None or new is None or len(old.dims) != len(new.dims):
        return []
    pairs = enumerate(zip(old.dims, new.dims, strict=True))
    return [(axis, a, b) for axis, (a, b) in pairs if a != b and a is not None and b is not None]


@dataclasses.dataclass
class Change:
    """One node in two trials. An unchanged value has the same `Fact` in both."""

    node: ir.Node
    old_inputs: Facts
    inputs: Facts
    old_outputs: Sequence[Fact]
    outputs: Sequence[Fact]
    layouts: Layouts

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.node.attributes[name].value if name in self.node.attributes else default

    def input(self, index: int) -> Fact:
        return (self.inputs[index] if index < len(self.node.inputs) else None) or Fact()

    def moves(self, index: int | None = None) -> list[Move]:
        """The axes that changed in one input, or in all."""
        pairs = list(zip(self.old_inputs, self.inputs, strict=True))
        return [move for pair in (pairs if index is None else [pairs[index]]) for move in _moves(*pair)]

    def old_size(self, axis: int) -> int | None:
        """The old size of an axis of the first input, if it changed."""
        rank = len(self.input(0).dims)
        return next((old for at, old, _ in self.moves(0) if axis in (at, at - rank)), None)

    def constant(self, index: int, attribute: str = "") -> Any:
        """An input's elements if both trials have the same, or the attribute that it once was."""
        fact = self.input(index)
        if fact.tensor is None or fact is not self.old_inputs[index]:
            return self.attribute(attribute)
        return fact.tensor.numpy().ravel().tolist()

    @property
    def gives_other_sizes(self) -> bool:
        """Whether it is shape arithmetic on something that changed."""
        if self.node.op_type in ("Shape", "Size"):
            return self.inputs[0] is not self.old_inputs[0]
        return self.has_other_elements and all(f is None or f.tensor or f.unsure for f in self.inputs)

    @property
    def has_other_elements(self) -> bool:
        pairs = zip(self.old_inputs, self.inputs, strict=True)
        return any(
            old and new and old is not new and (old.tensor or old.items or new.unsure) for old, new in pairs
        )


_Rule = Callable[[Change], Iterator[str]]
_RULES: dict[str, _Rule] = {}


def _rule(*operators: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operators, rule))
        return rule

    return register


def built_in(change: Change) -> tuple[str, bool] | None:
    """How the node depends on the old size, and whether it would fail for that."""
    if not change.inputs or change.inputs[0] is None:
        return None
    if reason := next(_broken_ties(change), None):
        return reason, not change.node.op_type.endswith(("Elements", "Compress"))
    for old, new in zip(change.old_outputs, change.outputs, strict=True):
        if None not in (old.spec.dims, new.spec.dims) and len(old.dims) != len(new.dims):
            return f"gives {old.spec} at the old size, but {new.spec} at another", False
    rule = _RULES.get(change.node.op_type)
    reason = next(rule(change), None) if rule else None
    reason = reason or next(_mixed_samples(change), None)
    return None if reason is None else (reason, False)


def _mixed_samples(change: Change) -> Iterator[str]:
    """A dimension of 1 that was flattened away is taken for no part of the axis that it went into."""
    op_type, rank = change.node.op_type, len(change.input(0).dims)
    if op_type not in _ALONG_AN_AXIS or not rank or (op_type == "Gather" and change.constant(1) is None):
        return
    first = change.attribute("axis", _ALONG_AN_AXIS[op_type]) % rank
    axes = range(first, rank) if op_type in ("LayerNormalization", "RMSNormalization") else [first]
    for axis, old, new in change.moves(0):
        if axis in axes and old > 1 and change.layouts.merged.get((old, new), (0, 0))[1] == 1:
            yield f"would mix entries along axis {axis}, into which that dimension was flattened"


def _broken_ties(change: Change) -> Iterator[str]:
    node = change.node
    sizes: dict[Any, list[tuple[int, int, int, bool]]] = {}
    for index, axis, label, stretches in ties(
        node, [len(fact.dims) if fact else 0 for fact in change.inputs]
    ):
        before, after = change.old_inputs[index], change.inputs[index]
        if before and after and len(before.dims) == len(after.dims) and after.dims[axis] is not None:
            old, new = before.dims[axis], after.dims[axis]
            if label == RIGID and old != new:
                yield f"needs the size {old} for axis {axis} of {getattr(node.inputs[index], 'name', '')!r}"
            sizes.setdefault((label, old), []).append((index, axis, new, stretches and new == 1))
    for group in sizes.values():
        strict = {new: (index, axis) for index, axis, new, stretches in group if not stretches}
        if len(strict) > 1:
            first, second = (
                f"axis {axis} of {getattr(node.inputs[index], 'name', '')!r} ({size})"
                for size, (index, axis) in list(strict.items())[:2]
            )
            yield f"needs one size for {first} and {second}"


@_rule("Reshape")
def _reshape(change: Change) -> Iterator[str]:
    given, source = change.input(1), change.input(0)
    target = list(given.elements or change.attribute("shape", ()))
    if not target and given.elements is None:
        return
    fixed = change.constant(1, "shape") is not None
    name = getattr(change.node.inputs[-1], "name", "")
    reason = f"reshapes it to the fixed shape {target}. First put a 0 or a -1 for that axis in {name!r}"
    if fixed and {0, -1}.isdisjoint(target):
        counts = {math.prod(filter(None, fact.dims)) for fact in (source, change.old_inputs[0]) if fact}
        if source.lost or len(counts) > 1:
            yield reason
    elif fixed and source.lost and any(target[0] == old for old, _ in change.layouts.resized):
        yield reason
    elif -1 in target and any(axis == target.index(-1) for axis, _, _ in _output_moves(change)):
        if not all(_is_absorbed(change, move, target) for move in change.moves(0)):
            yield reason
    elif fixed and not all_known(source.spec.dims) and change.old_size(0) == target[0]:
        # Beside a size that depends on the data, only the leading axis can be placed.
        yield reason
    yield from _note_merging(change)


def following_entry(change: Change) -> int | None:
    """The entry of a Reshape's constant target that holds all of the one resized axis, if it is a number."""
    target = change.constant(1) if change.node.op_type == "Reshape" and not change.node.domain else None
    if not target or len(moves := change.moves(0)) != 1:
        return None
    source, result = (change.old_inputs[0] or Fact()).dims, change.old_outputs[0].dims
    ((axis, old, _),) = moves
    if not all_known((*source, *result)) or 0 in source or old < 2:
        return None
    start = math.prod(source[:axis])
    for at, length in enumerate(result):
        low = math.prod(result[:at])
        if start % low == 0 and (low * length) % (start * old) == 0 and target[at] > 0:
            # A new 1 just ahead of it may be a count of windows.
            is_window = low == start and _leading_ones(result[:at][::-1]) > _leading_ones(source[:axis][::-1])
            # Beside a -1, a multiple of the size may be a width that is meant to stay.
            return None if is_window or (length != old and -1 in target) else at
    return None


def _output_moves(change: Change) -> list[Move]:
    return _moves(change.old_outputs[0], change.outputs[0])


def _is_absorbed(change: Change, move: Move, target: list[int]) -> bool:
    """Whether the axis lands in an entry of the target that follows it, and not in the constant ones."""
    source, result = (change.old_inputs[0] or Fact()).dims, change.old_outputs[0].dims
    if not all_known(source) or not all_known(result) or 0 in source:
        return True
    axis, old, new = move
    ahead, size = change.layouts.factors(old, new)
    # Positions are counted in elements: an axis spans from the product of those before it.
    start = math.prod(source[:axis]) * ahead
    for at, length, _ in _output_moves(change):
        low = math.prod(result[:at])
        high = low * length
        if size > 1:
            absorbed = low < start * size and start < high
        elif target[at] != -1 or low < start < high:
            absorbed = low <= start <= high
        elif low == start:
            # A size of 1 has no extent, so a literal 1 beside the -1 may be the axis itself.
            spare = _leading_ones(source[:axis][::-1]) if length == old == 1 else 0
            absorbed = _leading_ones(target[:at][::-1]) <= spare
        else:
            placed = old == 1 or (old, new) in change.layouts.merged
            absorbed = high == start and not (placed and _leading_ones(target[at + 1 :]))
        if absorbed:
            return True
    return False


def _leading_ones(sizes: Sequence[int]) -> int:
    return next((index for index, size in enumerate(sizes) if size != 1), len(sizes))


@_rule("Flatten", "NonZero")
def _note_merging(change: Change) -> Iterator[str]:
    source, result = (change.old_inputs[0] or Fact()).dims, change.old_outputs[0].dims
    moves, landed = change.moves(0), _output_moves(change)
    if len(moves) == len(landed) == 1 and all_known((*source, *result)) and 0 not in source:
        (axis, old, new), (at, before, after) = *moves, *landed
        ahead, size = change.layouts.factors(old, new)
        leading = 1 if change.node.op_type == "NonZero" else math.prod(result[:at])
        ahead, rest = divmod(math.prod(source[:axis]) * ahead, leading)
        if not rest and before % (ahead * size) == 0:
            change.layouts.merged[before, after] = ahead, size
    yield from ()


@_rule("Resize", "CenterCropPad")
def _resize(change: Change) -> Iterator[str]:
    """Any other fixed size than the old one is what the node is there for."""
    sizes = change.constant(3 if change.node.op_type == "Resize" else 1)
    axes = change.attribute("axes", range(len(sizes or ())))
    for axis, size in zip(axes, sizes or (), strict=False):
        old = change.old_size(axis)
        unsure = change.input(0).lost and axis == 0
        if (old is not None or unsure) and size in (old, *(size for size, _ in change.layouts.resized)):
            yield f"gives axis {axis} the fixed size {size}"


@_rule("ConvTranspose", "MaxUnpool", "Col2Im")
def _fixed_image(change: Change) -> Iterator[str]:
    index = {"MaxUnpool": 2, "Col2Im": 1}.get(change.node.op_type)
    shape = change.attribute("output_shape") if index is None else change.constant(index)
    first = 0 if change.node.op_type == "MaxUnpool" else 2
    if shape and any(axis >= first for axis, _, _ in change.moves(0)):
        yield f"makes an image of the fixed shape {list(shape)}"


@_rule(*BROADCASTING, "Less", "Greater")
def _shared_noise(change: Change) -> Iterator[str]:
    for old, new in zip(change.old_inputs, change.inputs, strict=True):
        drawn_whole = old and old.random and old.spec.dims == change.old_outputs[0].spec.dims
        if (
            drawn_whole
            and new is old
            and all_known(change.old_outputs[0].spec.dims)
            and _output_moves(change)
        ):
            yield "would repeat random numbers that are drawn for the old size"


@_rule("GridSample")
def _grid(change: Change) -> Iterator[str]:
    for axis, old, _ in change.moves(0):
        if axis > 1 and change.input(1).dims[axis - 1 : axis] == (old,):
            yield f"has a grid of the old size, {old}, for axis {axis}"


@_rule("AffineGrid")
def _grid_size(change: Change) -> Iterator[str]:
    if change.old_size(0) and (size := change.constant(1)):
        yield f"makes a grid of the fixed size {size}"


@_rule("DeformConv")
def _offsets(change: Change) -> Iterator[str]:
    if any(axis > 1 for axis, _, _ in _output_moves(change)) and not change.moves(2):
        yield "has offsets for the old size of its result"


@_rule("Slice")
def _slice(change: Change) -> Iterator[str]:
    starts, ends = change.constant(1, "starts"), change.constant(2, "ends")
    count = len(starts or ends or ())
    axes, steps = change.constant(3, "axes") or range(count), change.constant(4) or [1] * count
    for axis, start, end, step in zip(
        axes, starts or [None] * count, ends or [None] * count, steps, strict=False
    ):
        if not (old := change.old_size(axis)):
            continue
        if step > 0 and (end == old or (start == -old and old > 1)):
            yield f"takes {start}:{end} of axis {axis}, whose old size is {old}"
        elif step < 0 and (start in (old - 1, old) or end == -old - 1):
            yield f"takes {start}:{end}:{step} of axis {axis}, whose old size is {old}"


@_rule("Gather", "GatherElements", "GatherBlockQuantized", "ScatterElements", "Scatter")
def _indices(change: Change) -> Iterator[str]:
    axis = change.attribute("axis", change.attribute("gather_axis", 0))
    old = change.old_size(axis)
    if old and old - 1 in (change.constant(1) or ()):
        yield f"has the last position of axis {axis}, {old - 1}, as a constant index"
    if old and change.input(1).rounds == old:
        yield f"reads axis {axis} in a loop that always runs {old} times"


@_rule("GatherND", "ScatterND")
def _coordinates(change: Change) -> Iterator[str]:
    indices, first = change.constant(1), change.attribute("batch_dims", 0)
    depth = change.input(1).dims[-1] if indices else 0
    for axis, old, _ in change.moves(0):
        if first <= axis < first + depth and old - 1 in indices[axis - first :: depth]:
            yield f"has the last position of axis {axis}, {old - 1}, as a constant index"


@_rule("RoiAlign")
def _regions(change: Change) -> Iterator[str]:
    if (old := change.old_size(0)) and old - 1 in (change.constant(2) or ()):
        yield f"has the last image, {old - 1}, as a constant index"


@_rule("SequenceAt")
def _position(change: Change) -> Iterator[str]:
    old, new = (len(fact.items or ()) if fact else 0 for fact in (change.old_inputs[0], change.inputs[0]))
    if old != new and (change.constant(1) == [old - 1] or change.input(1).rounds == old):
        yield f"reads a sequence that had {old} tensors up to a fixed position"


@_rule("Split")
def _parts(change: Change) -> Iterator[str]:
    count = len(change.node.outputs)
    is_size = count > 1 and any(count == old for old, _ in change.layouts.resized)
    if is_size and count == change.old_size(change.attribute("axis", 0)) and not change.has_other_elements:
        yield f"has an output for each of the axis' {count} positions"


@_rule("TopK", "DFT")
def _whole_length(change: Change) -> Iterator[str]:
    if change.node.op_type == "TopK":
        axis, length = change.attribute("axis", -1), change.constant(1, "k")
    else:
        default = 1 if len(change.input(0).dims) == 3 else -2
        axis, length = (change.constant(2) or [change.attribute("axis", default)])[0], change.constant(1)
    if (old := change.old_size(axis)) and length in (old, [old]):
        yield f"has the old length of axis {axis}, {old}, as a constant"


@_rule("RNN", "GRU", "LSTM", "ReverseSequence")
def _sequence_lengths(change: Change) -> Iterator[str]:
    reverses = change.node.op_type == "ReverseSequence"
    old = change.old_size(change.attribute("time_axis" if reverses else "layout", 0))
    if old and old in (change.constant(1 if reverses else 4) or ()):
        yield f"has the old length, {old}, among its constant sequence lengths"


@_rule("LinearClassifier", "LinearRegressor", "SVMClassifier", "SVMRegressor", "Scaler", "Imputer")
@_rule("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
def _features(change: Change) -> Iterator[str]:
    lists = [a.value for a in change.node.attributes.values() if isinstance(a.value, tuple)]
    shared = change.node.op_type in ("Scaler", "Imputer") and all(len(items) == 1 for items in lists)
    if (old := change.old_size(-1)) and not shared:
        yield f"has parameters for {old} features"
