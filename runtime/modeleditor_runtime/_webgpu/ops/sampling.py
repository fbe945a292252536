"""Operators that read an image at computed, fractional positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._operators.kernels import attributes_of
from ..._operators.operands import int_list
from ..._operators.resampling import affine_lines, grid_mode
from ..._operators.windows import column_windows, deformable_windows
from ..kernels import reductions
from ..kernels.fusion import Epilogue
from ..kernels.loops import accumulate
from ..kernels.map import Operand, Ramp, coordinate, elementwise, move_axis, reshape, zeros
from ..kernels.products.matmul import matmul
from ..kernels.typed import converted, decline_interpolation, output_type
from ..shaders.elements import BOOL, F32, F64, FLOATS, INTEGERS, STORABLE, DType
from ..tracing import Builder, Host, Node, Tensor, View, operator
from ..tracing.tensors import row_major_strides

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
_PADDINGS = {"zeros": 0, "border": 1, "reflection": 2}


def _sample(
    b: Builder, x: View, coordinates: Sequence[Operand], dtype: DType, taps: int = 2, padding: int = 0,
    margin: float = 0.5,
) -> Operand:  # fmt: skip
    """Read [batch, channel, *spatial] at [batch, 1, point] coordinates, as [batch, channel, point]."""
    shape = (*x.shape[:2], coordinates[0].shape[-1])
    if not x.size:
        return zeros(b, dtype, shape)
    locate = "var place = plane; var weight = 1.0; var missing = false;"
    for axis in range(len(coordinates)):
        which = f"tap / {taps**axis}u % {taps}u" if taps > 1 else "0u"
        locate += f"""{{
          let found = sampling_tap(at{axis}, u.extents_{axis}, {which}, {taps}u, {padding}u, u.margin);
          missing |= found.x == no_pixel();
          place += found.x * u.steps_{axis};
          weight *= bitcast<f32>(found.y);
        }}"""
    operands = {f"at{axis}": along for axis, along in enumerate(coordinates)}
    uniforms = {"extents": x.shape[2:], "steps": x.strides[2:], "margin": margin}
    tables, ramps = {"image": x.base}, {"plane": Ramp([*x.strides[:2], 0], x.offset)}
    if taps == 1:
        locate += "if (missing) { return image_type(); }"
        return elementwise(
            b,
            "load_image(place)",
            dtype,
            operands,
            uniforms,
            shape=shape,
            statements=locate,
            tables=tables,
            ramps=ramps,
        )
    term = locate + "if (missing) { continue; } let x = weight * f32(load_image(place));"
    rule = reductions.total(F32)._replace(finish=converted("a", F32, dtype))
    return accumulate(
        b, rule, dtype, shape, taps ** len(coordinates), term, operands, uniforms, tables=tables, ramps=ramps
    )


def _cannot_sample(node: Node) -> str | None:
    grid = node.input_types[1]
    if grid is not None and grid.dtype == F64:
        return "type float64 is not supported"
    return None if node.attributes.get("mode") == "nearest" else decline_interpolation(output_type(node))


@operator("GridSample", types=STORABLE, declines=_cannot_sample)
def grid_sample(
    b: Builder,
    x: View,
    grid: View,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> View:
    taps, padding = _TAPS[grid_mode(x, grid, mode, padding_mode)], _PADDINGS[padding_mode]
    rank, places = x.ndim - 2, grid.shape[1:-1]
    points = move_axis(reshape(b, grid, [x.shape[0], math.prod(places), rank]), 2, 1)
    coordinates = [
        elementwise(
            b,
            "x * u.radius + u.centre",
            F32,
            {"x": points.slice(1, rank - 1 - axis, 1)},
            {"radius": (size - bool(align_corners)) / 2, "centre": (size - 1) / 2},
        )
        for axis, size in enumerate(x.shape[2:])
    ]
    samples = _sample(b, x, coordinates, x.dtype, taps, padding, 0.0 if align_corners else 0.5)
    return reshape(b, samples, [*x.shape[:2], *places])


@operator("AffineGrid", types=FLOATS)
def affine_grid(b: Builder, theta: View, size: Host, *, align_corners: int = 0) -> Tensor:
    lines = affine_lines(theta, size, align_corners)
    batch, rank = theta.shape[:2]
    operands: dict[str, Operand] = {}
    for column in range(rank + 1):
        operands[f"factor{column}"] = reshape(b, theta.slice(2, column, 1), [batch, *[1] * rank, rank])
    for column, line in enumerate(reversed(lines)):
        operands[f"line{column}"] = b.constant(line.astype(F32).reshape(len(line), *[1] * (column + 1)))
    formula = "".join(f"factor{column} * line{column} + " for column in range(rank)) + f"factor{rank}"
    return elementwise(b, formula, theta.dtype, operands)


@operator("DeformConv", types=FLOATS)
@attributes_of(deformable_windows)
def deformable_conv(
    b: Builder, x: View, w: View, offsets: View, bias: View | None = None, mask: View | None = None, *,
    group: int = 1, offset_group: int = 1, **attributes: Any,
) -> Tensor:  # fmt: skip
    windows = deformable_windows(
        x, w, offsets, bias, mask, group=group, offset_group=offset_group, **attributes
    )
    (batch, channels, *_), filters = x.shape, w.shape[0]
    rank, taps, places = x.ndim - 2, math.prod(windows.kernel), math.prod(windows.output)
    images = batch * offset_group
    shifts = reshape(b, offsets, [images, *windows.kernel, rank, *windows.output])
    coordinates = []
    for axis in range(rank):
        steps = [0] * (2 * rank + 1)
        steps[axis], steps[rank + 1 + axis] = windows.dilations[axis], windows.strides[axis]
        ramps = {"regular": Ramp(steps, -windows.before[axis])}
        moved = elementwise(
            b, "f32(i32(regular)) + x", F32, {"x": shifts.slice(1 + rank, axis, 1)}, ramps=ramps
        )
        coordinates.append(moved.reshape([images, 1, taps * places]))
    samples = _sample(b, reshape(b, x, [images, channels // offset_group, *x.shape[2:]]), coordinates, F32)
    if mask is not None:
        samples = elementwise(
            b, "x * mask", F32, {"x": samples, "mask": reshape(b, mask, coordinates[0].shape)}
        )
    rows, depth = filters // group, w.shape[1] * taps
    epilogue = Epilogue()
    if bias is not None:
        epilogue = Epilogue("product + bias", operands={"bias": reshape(b, bias, [group, rows, 1])})
    y = matmul(
        b, reshape(b, w, [group, rows, depth]), reshape(b, samples, [batch, group, depth, places]), epilogue
    )
    return y.reshape([batch, filters, *windows.output])


@operator("Col2Im", types=FLOATS | INTEGERS | {BOOL})
@attributes_of(column_windows)
def columns_to_image(b: Builder, columns: View, image: Host, block: Host, **attributes: Any) -> Tensor:
    windows = column_windows(columns.shape, tuple(int_list(image)), tuple(int_list(block)), **attributes)
    taps, rank = math.prod(windows.kernel), len(windows.input)
    batch, channels = columns.shape[0], columns.shape[1] // taps
    term = "var place = plane + tap * u.tap_step; var rest = tap;"
    for axis in reversed(range(rank)):
        term += f"""{{
          let start = i32(pixel{axis} - rest % u.kernel_{axis} * u.dilations_{axis});
          let block = u32(start) / u.strides_{axis};
          if (start < 0 || block >= u.blocks_{axis} || block * u.strides_{axis} != u32(start)) {{ continue; }}
          place += block * u.steps_{axis};
          rest /= u.kernel_{axis};
        }}"""
    ramps = {
        f"pixel{axis}": coordinate(axis, rank)._replace(offset=windows.before[axis]) for axis in range(rank)
    }
    ramps["plane"] = Ramp([columns.strides[0], columns.strides[1] * taps, *[0] * rank], columns.offset)
    uniforms = {
        "kernel": windows.kernel,
        "dilations": windows.dilations,
        "strides": windows.strides,
        "blocks": windows.output,
        "steps": [step * columns.strides[2] for step in row_major_strides(windows.output)],
        "tap_step": columns.strides[1],
    }
    return accumulate(
        b,
        reductions.total(columns.dtype),
        columns.dtype,
        [batch, channels, *windows.input],
        taps,
        term + "let x = load_columns(place);",
        {},
        uniforms,
        tables={"columns": columns.base},
        ramps=ramps,
    )
