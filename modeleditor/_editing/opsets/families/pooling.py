"""Operators with sliding windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.shapes import sliced
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, fixed_size, known_dtype, require, widened
from modeleditor._editing.opsets.rules import DOWN, spelled_below, step
from modeleditor._errors import ModelError

_MAX_TABLE = 2**24  # indices that stand for a Col2Im


class _Windows(NamedTuple):
    """Those along one axis of a fixed size."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    total: int

    @property
    def reach(self) -> int:
        """How far the last one goes past the data."""
        return (
            (self.total - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.before - self.size
        )

    def counts(self, with_pads: bool) -> np.ndarray:
        taps = (
            np.arange(self.total)[:, None] * self.stride
            + np.arange(self.kernel) * self.dilation
            - self.before
        )
        low, high = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        return ((taps >= low) & (taps < high)).sum(1)


def _windows(draft: NodeDraft, axis: int, *, drops_last: bool = True) -> _Windows:
    get, rank = draft.attributes.get, len(draft.attributes["kernel_shape"])
    size, mode = fixed_size(draft.inputs[0], axis + 2), get("auto_pad", "NOTSET")
    kernel, stride, dilation = (
        get(name, [1] * rank)[axis] for name in ("kernel_shape", "strides", "dilations")
    )
    before, after = get("pads", [0] * 2 * rank)[axis::rank]
    extent = (kernel - 1) * dilation + 1
    if mode.startswith("SAME"):
        total = -(-size // stride)
        padding = max((total - 1) * stride + extent - size, 0)
        before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
        return _Windows(size, kernel, stride, dilation, before, padding - before, total)
    slack = before + size + after - extent
    rounds_up = get("ceil_mode") and mode == "NOTSET"
    total = (-(-slack // stride) if rounds_up else slack // stride) + 1
    if rounds_up and drops_last and (total - 1) * stride >= before + size:
        total -= 1
    return _Windows(size, kernel, stride, dilation, before, after, total)


def _all_windows(draft: NodeDraft) -> list[_Windows]:
    return [_windows(draft, axis) for axis in range(len(draft.attributes["kernel_shape"]))]


def _covering_pads(windows: Sequence[_Windows]) -> list[int]:
    return [axis.before for axis in windows] + [max(axis.reach, 0) for axis in windows]


@step(DOWN, 22, "AveragePool", "MaxPool", "LpPool")
def _no_window_in_the_padding(draft: NodeDraft) -> None:
    """Older versions may keep a last window that starts in the padding, so it is cut off."""
    if not draft.attributes.get("ceil_mode") or draft.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return
    sizes = (draft.inputs[0].shape or ())[2:]
    fixed = [axis for axis, size in enumerate(sizes) if isinstance(size, int)]
    cut = [axis for axis in fixed if _windows(draft, axis) != _windows(draft, axis, drops_last=False)]
    if cut:
        require(not draft.uses_output(1), "leaving out a window in the padding needs opset 22")
        bounds = {"starts": [0] * len(cut), "ends": [_windows(draft, axis).total for axis in cut]}
        draft.finish = lambda result: draft.op("Slice", result, axes=[axis + 2 for axis in cut], **bounds)


def _is_dilated(draft: NodeDraft) -> bool:
    return any(dilation != 1 for dilation in draft.attributes.get("dilations", ()))


def _window_sums(draft: NodeDraft, x: Value) -> Value:
    get, channels = draft.attributes.get, fixed_size(x, 1)
    is_plain = not get("ceil_mode") and get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    pads = get("pads") if is_plain else _covering_pads(_all_windows(draft))
    ones = np.ones((channels, 1, *draft.attributes["kernel_shape"]), known_dtype(x))
    return draft.op(
        "Conv", x, ones, group=channels, strides=get("strides"), dilations=get("dilations"), pads=pads
    )


@spelled_below(19, "AveragePool")
def _average_by_convolution(draft: NodeDraft) -> Value | None:
    get = draft.attributes.get
    if not _is_dilated(draft) and not (get("ceil_mode") and draft.target < 10):
        return None
    x, with_pads = widened(draft.inputs[0]), bool(get("count_include_pad"))
    counts: Any = math.prod(draft.attributes["kernel_shape"])
    if get("ceil_mode") or get("auto_pad", "NOTSET").startswith("SAME"):
        along_axes = [windows.counts(with_pads) for windows in _all_windows(draft)]
        counts = functools.reduce(np.multiply.outer, along_axes).astype(known_dtype(x))
    elif any(get("pads", ())) and not with_pads:
        plane = draft.op("Concat", [1, 1], sliced(draft, draft.shape_of(x), 0, 2, draft.rank), axis=0)
        counts = _window_sums(draft, draft.op("Expand", np.ones((1,) * draft.rank, known_dtype(x)), plane))
    return cast(_window_sums(draft, x) / counts, draft.dtype)


@spelled_below(18, "LpPool")
def _norm_by_convolution(draft: NodeDraft) -> Value | None:
    if not _is_dilated(draft) and not draft.attributes.get("ceil_mode"):
        return None
    p = draft.attributes.get("p", 2)
    return cast(_window_sums(draft, abs(widened(draft.inputs[0])) ** p) ** (1 / p), draft.dtype)


@spelled_below(10, "MaxPool")
def _ceiling_by_padding(draft: NodeDraft) -> Value | None:
    if not draft.attributes.get("ceil_mode") or _is_dilated(draft):
        return None
    return draft.rebuilt(ceil_mode=None, auto_pad=None, pads=_covering_pads(_all_windows(draft)))


@spelled_below(18, "Col2Im")
def _columns_to_an_image(draft: NodeDraft) -> Value:
    """Each pixel sums, for each place in the block, the one column that reaches it, or else a zero."""
    get, image, block = draft.attributes.get, draft.constant(1), draft.constant(2)
    if image is None or block is None:
        raise ModelError("its 'image_shape' and 'block_shape' would have to be constants")
    rank, area = len(image), math.prod(block.tolist())
    require(area * math.prod(image.tolist()) <= _MAX_TABLE, "an image and a block this large need opset 18")
    pads, sources, is_reached, columns = get("pads", [0] * 2 * rank), np.int64(0), np.True_, 1
    for axis, (size, kernel) in enumerate(zip(image.tolist(), block.tolist(), strict=True)):
        stride, dilation = (get(name, [1] * rank)[axis] for name in ("strides", "dilations"))
        total = (size + sum(pads[axis::rank]) - (kernel - 1) * dilation - 1) // stride + 1
        tap, pixel = (
            np.arange(n).reshape(-1, *[1] * (last - axis))
            for n, last in ((kernel, 2 * rank - 1), (size, rank - 1))
        )
        column, offset = np.divmod(pixel + pads[axis] - tap * dilation, stride)
        is_reached = is_reached & (offset == 0) & (column >= 0) & (column < total)
        sources, columns = sources * total + column, columns * total
    starts = np.arange(area).reshape(*block, *[1] * rank) * columns
    table = np.where(is_reached, starts + sources, area * columns).reshape(area, *image).astype(np.int64)
    x = widened(draft.inputs[0])
    flat = draft.op("Reshape", x, [0, fixed_size(x, 1) // area, area * columns])
    terms = draft.op("Gather", draft.op("Pad", flat, [0, 0, 0, 0, 0, 1]), table, axis=2)
    return cast(draft.op("ReduceSum", terms, axes=[2], keepdims=0), draft.dtype)
