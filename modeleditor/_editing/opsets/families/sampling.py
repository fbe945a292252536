"""Operators that sample an image at given coordinates, or make such coordinates."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.node_draft import NodeDraft, cast, require, widened
from modeleditor._editing.opsets.rules import DOWN, UP, spelled_below, step


@step(UP, 16, "RoiAlign")
def _roi_align_unshifted(draft: NodeDraft) -> None:
    draft.attributes["coordinate_transformation_mode"] = "output_half_pixel"


@step(DOWN, 16, "RoiAlign")
def _roi_align_shifted(draft: NodeDraft) -> None:
    mode = draft.attributes.pop("coordinate_transformation_mode", None)
    require(mode == "output_half_pixel", "half_pixel coordinates need opset 16")


@step(UP, 20, "GridSample")
def _grid_sample_new_names(draft: NodeDraft) -> None:
    draft.attributes["mode"] = draft.attributes.get("mode", "bilinear").removeprefix("bi")


@step(DOWN, 20, "GridSample")
def _grid_sample_old_names(draft: NodeDraft) -> None:
    require(draft.rank == 4, "other ranks than 4 need opset 20")
    mode = draft.attributes.get("mode", "linear")
    draft.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


def _taps(draft: NodeDraft, position: Value, mode: str) -> tuple[Value, Value | None]:
    """The places that a position reads and their weights, along the last axis."""
    if mode == "nearest":
        return draft.op("Round", position), None
    offsets = np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2], position.dtype)
    floor = draft.op("Floor", position)
    distance = abs(position - floor - offsets)
    if mode == "linear":
        return floor + offsets, 1 - distance
    a = -0.75
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return floor + offsets, draft.op("Where", np.array([False, True, True, False]), near, far)


def _inside(draft: NodeDraft, places: Value, size: Value) -> Value:
    """Indices for places that may lie outside. With zeros for padding, the image has gained a border."""
    padding, last = draft.attributes.get("padding_mode", "zeros"), size - 1
    if padding == "zeros":
        places, last = places + 1, size + 1
    elif padding == "reflection" and draft.attributes.get("align_corners"):
        places = last - abs(draft.op("Mod", abs(places), draft.op("Max", 2 * last, 1), fmod=1) - last)
    elif padding == "reflection":
        places = size - abs(draft.op("Mod", abs(places + 0.5), 2 * size, fmod=1) - size) - 0.5
    # Unlike Max, this makes an index of NaN too.
    return draft.op("Min", draft.op("Where", places > 0, places, 0), last).astype(np.int64)


@spelled_below(20, "GridSample")
def _grid_sample(draft: NodeDraft) -> Value | None:
    # Before opset 20, onnxruntime has no kernel for float64.
    is_late = draft.source >= 20 and (draft.rank != 4 or draft.dtype == np.float64)
    if draft.target >= 16 and not is_late:
        return None
    require("float" in draft.dtype.name, f"sampling {draft.dtype} needs opset {20 if is_late else 16}")
    x, count = widened(draft.inputs[0]), draft.rank - 2
    grid = cast(draft.inputs[1], np.float64 if np.float64 in (x.dtype, draft.inputs[1].dtype) else np.float32)
    mode = draft.attributes.get("mode", "linear").removeprefix("bi")
    border = int(draft.attributes.get("padding_mode", "zeros") == "zeros")
    # Each axis of the image adds an axis of taps behind those of the grid.
    index: Any = None
    weights: list[Value] = []
    for axis in range(count):
        length = draft.size_of(x, axis + 2)
        size, unit = length.astype(grid.dtype), draft.op("Gather", grid, [count - 1 - axis], axis=-1) + 1
        position = unit / 2 * (size - 1) if draft.attributes.get("align_corners") else (unit * size - 1) / 2
        places, weight = _taps(draft, position, mode)
        others = [count + 1 + other for other in range(count) if other != axis]

        def spread(taps: Value, others: list[int] = others) -> Value:
            return draft.op("Unsqueeze", taps, axes=others) if others else taps

        along = spread(_inside(draft, places, size))
        index = along if index is None else index * (length + 2 * border) + along
        weights += [] if weight is None else [spread(weight)]
    image = draft.op("Pad", x, ([0, 0] + [1] * count) * 2) if border else x
    area = functools.reduce(operator.mul, (draft.size_of(image, [axis + 2]) for axis in range(count)))
    planes = draft.op("Reshape", image, draft.op("Concat", [0, 0], area, axis=0))
    pixels = draft.op("Transpose", planes, perm=[0, 2, 1])
    samples = draft.op("GatherND", pixels, draft.op("Unsqueeze", index, axes=[-1]), batch_dims=1)
    tap_axes = list(range(count + 1, 2 * count + 1))
    if weights:
        weight = draft.op("Unsqueeze", cast(functools.reduce(operator.mul, weights), x.dtype), axes=[-1])
        samples = draft.op("ReduceSum", samples * weight, axes=tap_axes, keepdims=0)
    else:
        samples = draft.op("Squeeze", samples, axes=tap_axes)
    return cast(draft.op("Transpose", samples, perm=[0, count + 1, *range(1, count + 1)]), draft.dtype)


@spelled_below(20, "AffineGrid")
def _affine_grid(draft: NodeDraft) -> list[Value]:
    """ONNX's body squeezes away a batch of 1, and divides by zero on an axis of 1."""
    theta, size = draft.inputs
    count: Any = (size.shape or (None,))[0]
    count = count - 2 if isinstance(count, int) else (theta.shape or (None, None))[1]
    require(isinstance(count, int), "that needs the number of its axes, which is unknown")
    dtype = np.float64 if theta.dtype == np.float64 else np.float32
    matrix = draft.op("Unsqueeze", cast(theta, dtype), axes=list(range(1, count + 1)))
    grid = draft.op("Gather", matrix, count, axis=count + 2)
    for column in range(count):
        length = draft.op("Gather", size, count + 1 - column)
        steps, extent = draft.op("Range", 0, length, 1).astype(dtype), length.astype(dtype)
        if draft.attributes.get("align_corners"):
            positions = 2 * steps / draft.op("Max", extent - 1, 1) - 1
        else:
            positions = (2 * steps + 1) / extent - 1
        positions = draft.op("Unsqueeze", positions, axes=list(range(1, column + 2)))
        grid = grid + positions * draft.op("Gather", matrix, column, axis=count + 2)
    return [cast(grid, theta.dtype)]
