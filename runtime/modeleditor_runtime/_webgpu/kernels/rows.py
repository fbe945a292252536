"""Softmax and normalisation: a row's passes in one dispatch, or a reduction tree if rows are long."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ..device.batches import ELEMENT_WORK
from ..shaders.elements import F32, F32_PAIR, DType
from ..tracing import Builder, Tensor, View
from ..tracing.tensors import coalesce
from .map import Operand, elementwise, reshape
from .reduce import Reduction, reduce

TEAM = 128
_LONGEST_RUN = 4096
"""Elements that one thread sums in sequence."""


def team_options(b: Builder, rows: int, together: bool) -> dict[str, Any]:
    """The arguments of `dispatch` for a template that includes team.wgsl."""
    if not together:
        # Small workgroups spread a few rows over a software adapter's cores.
        return {"threads": rows, "workgroup_size": 64 if b.hardware else 8, "team": 1, "subgroups": False}
    subgroups = b.hardware and "subgroup" in b.device.features
    return {"groups": rows, "workgroup_size": TEAM, "team": TEAM, "subgroups": subgroups}


def _fits_one_dispatch(b: Builder, length: int) -> bool:
    return length <= _LONGEST_RUN * (TEAM // 8 if b.hardware else 1)


def _dispatch_rows(
    b: Builder,
    template: str,
    views: Mapping[str, View],
    uniforms: Mapping[str, Any],
    per_row: Mapping[str, Tensor],
    **parameters: Any,
) -> None:
    """Every view has the same shape, whose last axis is the row. The one named `y` is written."""
    *outer, length = views["y"].shape
    row_sizes, strides = coalesce(outer, [view.strides[:-1] for view in views.values()])
    uniforms = {**uniforms, "length": length, "row_sizes": row_sizes}
    for (name, view), steps in zip(views.items(), strides, strict=True):
        uniforms |= {
            f"{name}_offset": view.offset,
            f"{name}_strides": steps,
            f"{name}_step": view.strides[-1],
        }
    together = b.hardware and (length > _LONGEST_RUN or (length >= 32 and views["x"].strides[-1] == 1))
    b.dispatch(
        template,
        {name: view.base for name, view in views.items() if name != "y"},
        {"y": views["y"].base, **per_row},
        uniforms,
        work=3 * ELEMENT_WORK * views["y"].size,
        operands=tuple(views),
        **team_options(b, math.prod(outer), together),
        **parameters,
    )


def softmax(b: Builder, x: View, axis: int, *, logarithm: bool = False) -> Tensor:
    # These name functions of library/softmax.wgsl.
    formula, term = ("log_softmax_of", "log_softmax_term") if logarithm else ("softmax_of", "softmax_term")
    if not _fits_one_dispatch(b, x.shape[axis]):
        highest = Reduction(F32, "lowest_float()", "max(a, b)", lift="at_least_lowest(x)")
        peak = reduce(b, x, [axis], highest, F32, keepdims=True)
        exponentials = Reduction(F32_PAIR, "vec2(0.0)", "a + b", lift=f"{term}(x, load_peak(output))")
        total = reduce(b, x, [axis], exponentials, F32_PAIR, keepdims=True, tables={"peak": peak})
        return elementwise(b, f"{formula}(x, peak, total)", x.dtype, {"x": x, "peak": peak, "total": total})
    y = b.empty(x.dtype, x.shape)
    order = [*range(axis), *range(axis + 1, x.ndim), axis]
    if y.size:
        views = {"x": x.transpose(order), "y": y.view().transpose(order)}
        _dispatch_rows(b, "rows/softmax", views, {}, {}, formula=formula, term=term, counts_peaks=logarithm)
    return y


def normalize(
    b: Builder,
    source: Operand,
    axis: int,
    scale: Operand | None,
    bias: Operand | None,
    epsilon: float,
    *,
    center: bool = True,
    dtype: DType | None = None,
    statistics: DType | None = None,
) -> tuple[Tensor, ...]:
    """Standardise over the axes from `axis` on, then apply `scale` and `bias`, which broadcast to the source.

    Returns the result and, if `statistics` gives their type, each row's mean and inverse deviation.
    Without `center` the mean is taken as 0, which is RMS normalisation.
    """
    shape, dtype = source.shape, dtype or source.dtype
    length = math.prod(shape[axis:])
    as_rows = (*shape[:axis], length)
    given = {"x": source, "scale": scale, "bias": bias}
    views = {n: reshape(b, x.view().broadcast_to(shape), as_rows) for n, x in given.items() if x is not None}
    formula = "standardized(x, frame, fit)" + " * scale" * ("scale" in views) + " + bias" * ("bias" in views)
    uniforms = {"epsilon": float(epsilon), "mean_weight": 1 / max(length, 1) if center else 0.0}
    per_row_shape = (*shape[:axis], *[1] * (len(shape) - axis))

    if _fits_one_dispatch(b, length):
        y = b.empty(dtype, as_rows)
        names = ("mean", "inverse_deviation") if statistics else ()
        per_row = {name: b.empty(statistics, per_row_shape) for name in names}
        _dispatch_rows(
            b, "rows/normalize", {**views, "y": y.view()}, uniforms, per_row, formula=formula, center=center
        )
        return y.reshape(shape), *per_row.values()

    mean = "a.x" if center else "0.0"
    rough = Reduction(
        F32_PAIR,
        "vec2(0.0)",
        "merge_rough(a, b)",
        lift="rough_moments(x, u.mean_weight)",
        finish=f"moment_frame(vec2({mean}, a.y), u.epsilon)",
    )
    fine = Reduction(
        F32_PAIR,
        "vec2(0.0)",
        "a + b",
        lift="fine_moments(x, load_frame(output))",
        finish=f"moment_fit(vec2({mean}, a.y) / f32(u.count), load_frame(output), u.epsilon)",
    )
    x = views["x"]
    frame = reduce(b, x, [axis], rough, F32_PAIR, keepdims=True, uniforms=uniforms)
    fit = reduce(b, x, [axis], fine, F32_PAIR, keepdims=True, uniforms=uniforms, tables={"frame": frame})
    moments = {"frame": frame, "fit": fit}
    y = elementwise(b, formula, dtype, {**views, **moments}).reshape(shape)
    if statistics is None:
        return (y,)
    formulas = ("fitted_mean(frame, fit)", "fitted_inverse_deviation(frame, fit, u.epsilon)")
    return y, *(elementwise(b, f, statistics, moments, uniforms).reshape(per_row_shape) for f in formulas)
