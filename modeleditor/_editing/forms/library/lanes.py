"""Forms that split or pad the work along an axis whose positions do not affect one another."""

from __future__ import annotations

from typing import Any, NamedTuple

from modeleditor._editing.forms.library import Site, Term, cover, each, form
from modeleditor._editing.forms.library.reductions import REDUCTIONS, reduced_axes
from modeleditor._editing.forms.tensors import halves, padded, up_to_multiple

_POOLS = "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool"
_BY_SAMPLE = "Conv ConvTranspose DepthToSpace GroupNormalization InstanceNormalization LRN SpaceToDepth"
_ALONG_ONE_AXIS = "ArgMax ArgMin CumSum Hardmax LogSoftmax LpNormalization Softmax TopK"
_OPERATORS = (
    f"{_POOLS} {_BY_SAMPLE} {_ALONG_ONE_AXIS} {REDUCTIONS} BatchNormalization Gather GridSample"
    " LayerNormalization MatMul RMSNormalization Transpose"
)


class _Lane(NamedTuple):
    inputs: dict[int, int]
    """Its axis in each input that has it."""
    output: int


def _of_first(axes: Any) -> list[_Lane]:
    return [_Lane({0: axis}, axis) for axis in axes]


def _lanes(site: Site) -> list[_Lane]:
    name, rank = site.op_type, site.x.rank
    if name.startswith("Reduce") or name in _ALONG_ONE_AXIS.split():
        used = reduced_axes(site)
        kept = [axis for axis in range(rank) if axis not in used]
        return [_Lane({0: axis}, axis if site.get("keepdims", 1) else at) for at, axis in enumerate(kept)]
    if name in ("LayerNormalization", "RMSNormalization"):
        return _of_first(range(min(site.axis(), *(rank - x.rank for x in site.inputs[1:] if x))))
    if name == "Transpose":
        return [_Lane({0: axis}, at) for at, axis in enumerate(site.get("perm", range(rank)[::-1]))]
    if name == "Gather":
        axis, added = site.axis(), site.inputs[1].rank - 1
        return [_Lane({0: at}, at + added * (at > axis)) for at in range(rank) if at != axis]
    if name == "MatMul":
        other, last = site.inputs[1].rank, site.result.rank - 1
        rows = [_Lane({0: rank - 2}, last - (other > 1))] if rank > 1 else []
        return rows + ([_Lane({1: other - 1}, last)] if other > 1 else [])
    site.only_first_output()
    cover(rank > 1 and not site.get("training_mode"), "its samples affect one another")
    if name == "GridSample":
        return [_Lane({0: 0, 1: 0}, 0), _Lane({0: 1}, 1)]
    if name == "Conv" and site.get("group") == 1:
        return [*_of_first([0]), _Lane({at: 0 for at in (1, 2) if site.input(at)}, 1)]
    return _of_first([0, 1] if name in _POOLS.split() else [0])


def _size(site: Site, lane: _Lane) -> Any:
    at, axis = next(iter(lane.inputs.items()))
    return site.inputs[at].size(axis)


@form(_OPERATORS, ways=(0, 1, -1), cost=2)
def in_halves(site: Site, which: int) -> list[Term | None]:
    """In two halves along an axis."""
    lanes = [lane for lane in _lanes(site) if _size(site, lane) not in (0, 1)]
    cover(len(lanes) > max(which, 0), "it has no such axis")
    lane = lanes[which]
    parts = [halves(x, lane.inputs[at]) if at in lane.inputs else (x, x) for at, x in enumerate(site.inputs)]
    pairs = zip(*(each(site.again(*inputs)) for inputs in zip(*parts, strict=True)), strict=True)
    return [site.op.Concat(*pair, axis=lane.output) if pair[0].value.name else None for pair in pairs]


@form(_OPERATORS, ways=(1, 4), cost=4)
def with_padding(site: Site, block: int) -> list[Term | None]:
    """Padded, so that no axis is empty or of an odd size, and cropped afterwards."""
    lanes = [(lane, _size(site, lane)) for lane in _lanes(site)]
    if block == 1:
        lanes = [(lane, size) for lane, size in lanes if isinstance(size, Term) or not size]
    else:
        lanes = lanes[-1:]
    cover(lanes, "it has no such axis")
    inputs = list(site.inputs)
    for at, x in enumerate(inputs):
        pads = {lane.inputs[at]: up_to_multiple(size, block) for lane, size in lanes if at in lane.inputs}
        inputs[at] = padded(x, pads) if pads else x
    bounds = [0] * len(lanes), [size for _, size in lanes], [lane.output for lane, _ in lanes]
    return [site.op.Slice(y, *bounds) if y.value.name else None for y in each(site.again(*inputs))]
