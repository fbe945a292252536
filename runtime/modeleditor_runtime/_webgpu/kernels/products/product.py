"""The product family, which MatMul, Conv and the quantised products share.

    result[batch, row, column] = sum over tap and k of left[batch, row, tap, k] * right(batch, column, tap, k)

`right` comes from a `Source`: a matrix (one tap), the windows of an image (a tap per kernel position), or
quantised blocks (a tap per block). A thread owns four neighbouring columns of several rows.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...device.tiles import Tiles, fitting
from ...tracing import Builder, Tensor, View, ceil_div
from ...tracing.builder import MAX_TRIPS
from ...tracing.tensors import coalesce
from .. import reductions
from ..fusion import PLAIN, Epilogue
from ..reduce import reduce

_LONGEST_DEPTH = 16384
_SHORTEST_PIECE = 128
_FEW_ROWS = 16
ENOUGH_WORKGROUPS = 128
"""To give each core of a large GPU one."""


class Source(NamedTuple):
    template: str
    """A file in templates/product."""
    tensors: Mapping[str, Tensor | None]
    batch_strides: tuple[int, ...]
    uniforms: Mapping[str, Any]
    parameters: Mapping[str, Any] = {}
    vec4: tuple[str, ...] = ()
    step: int | None = None
    """How many values of k one fetch serves, if that is fixed."""


class _Layout(NamedTuple):
    template: str
    rows: int
    lanes: int
    step: int
    stack: int = 1
    """Threads of a workgroup that take further rows."""
    slices: int = 1
    """Threads of a workgroup that share the inner dimension."""
    tap_slices: int = 1
    """Those of the slices that differ in their taps."""


def _choose_layout(
    b: Builder, tiles: Tiles, rows: int, columns: int, depth: int, taps: int, fixed_step: int | None
) -> _Layout:
    step = fixed_step or (4 if depth >= 4 else 1)
    few_rows = 1 if rows == 1 else 4
    if not b.hardware:
        # Full tiles take long to compile, so small problems get small ones.
        if rows <= 8 or columns * depth * taps <= 256:
            return _Layout("direct", few_rows, tiles.lanes, step)
        return _Layout("direct", tiles.rows, tiles.lanes, fixed_step or (tiles.step if depth >= 4 else 1))
    if rows <= _FEW_ROWS and depth * taps >= 64:
        quads = ceil_div(columns, 4) * ceil_div(rows, few_rows)
        lanes = next((lanes for lanes in (8, 2) if quads >= lanes * ENOUGH_WORKGROUPS), 1)
        step = fixed_step or (1 if lanes < 8 else step)
        slices = max(64 // lanes, 16)
        # Neighbouring threads take neighbouring k, and go on into the next taps.
        along = min(1 << (ceil_div(depth, step) - 1).bit_length(), slices) if taps > 1 else slices
        return _Layout("direct", few_rows, lanes, step, slices=slices, tap_slices=slices // along)
    if rows <= 8 or depth < 8:
        return _Layout("direct", few_rows, 32, step)
    return _Layout("shared", tiles.rows, tiles.lanes, tiles.step, stack=tiles.stack)


def _pieces(layout: _Layout, taps: int, depth: int, wanted: int) -> tuple[int, int]:
    """The taps and the depth of a piece of each sum: short enough for one loop, and as many as are wanted."""
    length, unit = max(taps * depth // wanted, _SHORTEST_PIECE), max(layout.step, 4)
    depth_piece = max(min(depth if length >= depth else length // unit * unit, _LONGEST_DEPTH), 1)
    most_taps = min(length // depth_piece, MAX_TRIPS // (depth_piece // layout.step + 16))
    return max(min(taps, most_taps), 1), depth_piece


def product(
    b: Builder, left: View, source: Source, target: View, epilogue: Epilogue = PLAIN, *, steady: bool = False
) -> None:
    """`left` is [*batch, rows, taps, depth]; `target` and the epilogue's operands, [*batch, rows, columns].

    With `steady`, the shader depends on neither the depth nor the columns, which grow as tokens are decoded.
    """
    *batch, rows, taps, depth = left.shape
    columns = target.shape[-1]
    if not target.size:
        return
    tiles = fitting(b.tiles, b.device.limits, 4 * target.element.words)
    layout = _choose_layout(
        b, tiles, rows, *((1024, 1024) if steady else (columns, depth)), taps, source.step
    )

    row_tiles = ceil_div(rows, layout.rows * layout.stack)
    column_tiles = ceil_div(columns, 4 * layout.lanes)

    # A long sum is cut into pieces, which a reduction then adds. So is one that would leave a GPU idle.
    groups = math.prod(batch) * row_tiles * column_tiles
    wanted = ceil_div(ENOUGH_WORKGROUPS, groups) if b.hardware and not steady else 1
    tap_piece, depth_piece = _pieces(layout, taps, depth, wanted)
    pieces = [ceil_div(taps, tap_piece) or 1, ceil_div(depth, depth_piece) or 1]
    split = math.prod(pieces) > 1
    total = reductions.total(target.dtype)
    y = b.empty(total.state, [math.prod(pieces), *target.shape]).view() if split else target
    fused = PLAIN if split else epilogue

    outputs = {**fused.operands, "y": View(y.base, target.shape, y.strides[-target.ndim :], y.offset)}
    all_strides = [left.strides[:-3], source.batch_strides, *(x.strides[:-2] for x in outputs.values())]
    batch_sizes, batch_strides = coalesce(batch, all_strides)
    uniforms = {
        **source.uniforms,
        **fused.uniforms,
        "rows": rows,
        "columns": columns,
        "taps": taps,
        "depth": depth,
        "tap_piece": tap_piece,
        "depth_piece": depth_piece,
        "grid": [*pieces, math.prod(batch), column_tiles, row_tiles],
        "batch_sizes": batch_sizes,
        "left_offset": left.offset,
        "left_strides": [*batch_strides[0], *left.strides[-3:]],
        "right_batch_strides": batch_strides[1],
    }
    for (name, view), strides in zip(outputs.items(), batch_strides[2:], strict=True):
        uniforms[f"{name}_offset"] = view.offset
        uniforms[f"{name}_strides"] = [*strides, *view.strides[-2:]]
    uniforms["piece_size"] = target.size

    left_in_fours = not steady and left.element.words == 1 and in_fours(left)
    y_in_fours = y.base.packed or (b.hardware and not steady and y.element.words == 1 and in_fours(y))
    b.dispatch(
        f"product/{layout.template}",
        {"left": left.base, **source.tensors, **{name: x.base for name, x in fused.operands.items()}},
        {"y": y.base},
        uniforms,
        groups=math.prod(uniforms["grid"]),
        # Few rows wait for memory, and 64-bit products are emulated.
        work=math.prod(batch) * max(rows, 16) * max(columns, 16) * taps * depth * target.element.words**4,
        workgroup_size=layout.lanes * layout.stack * layout.slices,
        vec4=(*source.vec4, *["left"] * left_in_fours, *["y"] * y_in_fours),
        operations=2 * target.size * taps * depth,
        source=source.template,
        layout=layout,
        operands=tuple((name, steady or x.strides[-1] != 0) for name, x in fused.operands.items()),
        statements=fused.statements,
        formula=fused.formula,
        **source.parameters,
    )
    if split:
        epilogue.apply_into(b, reduce(b, y, [0], total, total.state), target)


def in_fours(view: View) -> bool:
    """Whether the last axis can be read as whole, aligned vec4s."""
    outer = (stride for size, stride in zip(view.shape[:-1], view.strides, strict=False) if size > 1)
    return view.strides[-1] == 1 and not any(n % 4 for n in (view.shape[-1], view.offset, *outer))
