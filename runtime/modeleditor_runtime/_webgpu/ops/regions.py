"""Pooling over regions of interest. A bin's size depends on the data, so the largest is read back."""

from __future__ import annotations

from typing import Any

from ..._operators.operands import Ints, choose, require_rank, require_shape
from ..kernels import reductions
from ..kernels.indexed import checked_positions
from ..kernels.loops import PIECE, accumulate
from ..kernels.map import Operand, Ramp, coordinate, elementwise, on_axis
from ..kernels.reduce import reduce
from ..shaders.elements import F32, FLOATS, I64, U32
from ..tracing import Builder, Node, Tensor, View, operator

_BIN = {"row": coordinate(2, 4), "column": coordinate(3, 4)}

# The samples of a bin form a grid, and each has four neighbours.
_ALIGN_SETUP = """
  let origin = vec2(top, left) * u.scale - u.shift;
  let extent = max(vec2(bottom, right) * u.scale - u.shift - origin, vec2(u.least));
  let cell = vec2(divide_exactly(extent.x, f32(u.rows)), divide_exactly(extent.y, f32(u.columns)));
  let grid = select(vec2<u32>(clamp(ceil(cell), vec2(0.0), vec2(32767.0))), vec2(u.ratio), u.ratio > 0u);
  let samples = grid.x * grid.y;"""
_ALIGN_TERM = """
  let within = (vec2(f32(tap / grid.y), f32(tap % grid.y)) + 0.5) / vec2<f32>(grid);
  let point = origin + (vec2(f32(row), f32(column)) + within) * cell;
  let down = region_taps(point.x, u.height);
  let across = region_taps(point.y, u.width);
  let places = plane + image * u.steps_0 + vec4<u32>(down.xxzz) * u.steps_2
    + vec4<u32>(across.xzxz) * u.steps_3;
  let terms = down.yyww * across.ywyw
    * vec4(load_pixels(places.x), load_pixels(places.y), load_pixels(places.z), load_pixels(places.w));"""
_ALIGN_RESULTS = {
    "avg": "let x = dot(terms, vec4(1.0 / f32(samples)));",
    # ONNX's examples take the largest weighted neighbour, not the largest interpolated sample.
    "max": "let x = max_f32(max_f32(terms.x, terms.y), max_f32(terms.z, terms.w));",
}

_POOL_SETUP = """
  let down = region_bin(top * u.scale, bottom * u.scale, row, u.rows, u.height);
  let across = region_bin(left * u.scale, right * u.scale, column, u.columns, u.width);
  let breadth = across.y - across.x;
  let samples = (down.y - down.x) * breadth;"""
_POOL_TERM = """
  let x = load_pixels(plane + image * u.steps_0
    + (down.x + tap / breadth) * u.steps_2 + (across.x + tap % breadth) * u.steps_3);"""


def _pool_regions(
    b: Builder, x: View, corners: View, images: Operand, bins: Ints, setup: str, term: str, maximum: bool,
    uniforms: dict[str, Any],
) -> Tensor:  # fmt: skip
    """`setup` declares `samples`, the number of terms in a bin. A bin without any gives 0."""
    regions, (batch, channels, height, width) = corners.shape[0], x.shape
    if min(bins) < 1 or (regions and channels and not height * width):
        raise ValueError(f"an image of {height} by {width} cannot be pooled into {list(bins)} bins")
    names = ("left", "top", "right", "bottom")
    operands: dict[str, Operand] = {
        name: on_axis(b, corners.slice(1, i, 1), 0, 4) for i, name in enumerate(names)
    }
    uniforms |= {"rows": bins[0], "columns": bins[1], "height": height, "width": width, "steps": x.strides}
    counts = elementwise(
        b, "samples", U32, operands, uniforms, shape=[regions, 1, *bins], statements=setup, ramps=_BIN
    )
    in_pieces = reductions.largest(U32)._replace(finish=f"(a + {PIECE - 1}u) / {PIECE}u")
    most = PIECE * int(b.read(reduce(b, counts, range(4), in_pieces, U32)))
    fault = f"a region names an image outside a batch of {batch}"
    operands["image"] = checked_positions(b, on_axis(b, images, 0, 4), batch, fault)
    pooled = accumulate(
        b,
        reductions.largest(F32) if maximum else reductions.total(F32),
        F32,
        [regions, channels, *bins],
        most,
        term,
        operands,
        uniforms,
        setup=setup,
        count="samples",
        tables={"pixels": x.base},
        ramps={**_BIN, "plane": Ramp([x.strides[1], 0, 0], x.offset)},
    )
    return elementwise(b, "select(x, 0.0, samples == 0u)", x.dtype, {"x": pooled, "samples": counts})


@operator("RoiAlign", types=FLOATS | {I64}, reads_back=True)
def roi_align(
    b: Builder, x: View, rois: View, images: View, *, node: Node, coordinate_transformation_mode: str = "",
    mode: str = "avg", output_height: int = 1, output_width: int = 1, sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:  # fmt: skip
    require_rank(x, "X", 4, 4)
    require_shape(rois, "rois", [images.size, 4])
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0, "": 0.5 if node.version >= 16 else 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    uniforms = {
        "scale": float(spatial_scale),
        "shift": shift,
        "least": -3e38 if shift else 1.0,
        "ratio": max(sampling_ratio, 0),
    }
    term = _ALIGN_TERM + choose("mode", mode, _ALIGN_RESULTS)
    return _pool_regions(
        b, x, rois, images, (output_height, output_width), _ALIGN_SETUP, term, mode == "max", uniforms
    )


@operator("MaxRoiPool", types=FLOATS, reads_back=True)
def max_roi_pool(
    b: Builder, x: View, rois: View, *, pooled_shape: Ints, spatial_scale: float = 1.0
) -> Tensor:
    require_rank(x, "X", 4, 4)
    require_shape(rois, "rois", [*rois.shape[:1], 5])
    height, width = pooled_shape
    corners, images = rois.slice(1, 1, 4), rois.slice(1, 0, 1)
    uniforms = {"scale": float(spatial_scale)}
    return _pool_regions(b, x, corners, images, (height, width), _POOL_SETUP, _POOL_TERM, True, uniforms)
