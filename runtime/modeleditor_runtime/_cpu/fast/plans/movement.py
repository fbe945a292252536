"""Concat, Pad and Resize. Each leaves the channels where it finds them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...._interface.fused import DOMAIN
from ...._operators import movement
from ...._operators.kernels import attributes_of
from ...._operators.operands import Array, Ints, along, axis_index, ceil_div, with_axis
from ...._operators.resampling import resamplings
from ..chains import as_bits, launch_copy, plan_copy, type_name
from ..layout import Layout
from ..memory import FLOAT32
from ..native import resampling as native
from ..recording import spoil
from ..site import Plan, Site, planner, replayable

DENSE = "Dense"
"""Not a node of any graph: a copy into row-major order."""
_MOST_PARTS = 64


def copy_by_numpy(x: Array) -> Array:
    spoil()
    return x.copy()


@planner(DENSE, domain=DOMAIN, mixed_types=True, widens=False)
def plan_dense(site: Site, x: Layout) -> Plan | None:
    return plan_copy(site, x, Layout.row_major(x.shape, x.dtype))


@planner("Concat", since=4, mixed_types=True, widens=False)
def plan_concat(site: Site, *parts: Layout, axis: int) -> Plan | None:
    first = parts[0]
    axis = axis_index(axis, first.ndim)
    if len({(x.dtype, x.ndim, with_axis(x.shape, axis)) for x in parts}) > 1 or len(parts) > _MOST_PARTS:
        return None
    starts = [0, *itertools.accumulate(x.shape[axis] for x in parts)]
    y = max(parts, key=lambda x: x.is_channels_last).alike(with_axis(first.shape, axis, starts[-1]))
    if not site.is_worthwhile(y.size):
        return None
    launches = [launch_copy(site, y._replace(shape=x.shape), x) for x in parts]
    places, allocate = [along(axis, slice(start, None)) for start in starts], site.allocator(y)

    @replayable
    def run(*parts: Array) -> Array:
        y = allocate()
        for launch, place, x in zip(launches, places, parts, strict=False):
            launch(y[place], x)
        return y

    return run


def _plan_passes(
    site: Site, x: Layout, passes: Iterable[tuple[int, Array, Array | None]], fill: int = 0
) -> Plan | None:
    """Each pass is an axis, with sources and perhaps weights as [tap, new position]."""
    plans = []
    for axis, sources, weights in passes:
        y = x.require(x.alike(x.shape)).alike(with_axis(x.shape, axis, sources.shape[1]))
        if not y.size or not site.is_worthwhile(max(x.size, y.size)):
            return None
        order = [0, *range(2, x.ndim), 1] if x.is_channels_last else list(range(x.ndim))
        inner = math.prod(x.shape[at] for at in order[order.index(axis) + 1 :])
        lines, work = y.size // inner, y.size * len(sources) * (4 if inner == 1 else 1) // 2
        block = ceil_div(lines, site.task_count(work))
        parameters = native.Resampling(lines, block, x.shape[axis], y.shape[axis], inner, len(sources), fill)
        kernel = site.kernel(
            native.resample, type_name((as_bits(x) if weights is None else x).dtype), inner == 1
        )
        tables = (
            np.ascontiguousarray(sources.T, np.int64),
            weights if weights is None else weights.T.astype(FLOAT32, "C"),
        )
        plans.append((site.filling(y, site.job(kernel, ceil_div(lines, block), parameters, work)), tables))
        x = y

    @replayable
    def run(x: Array, *_: Any) -> Array:
        for plan, tables in plans:
            x = plan(x, *tables)
        return x

    return run


@planner("Pad", since=11, mixed_types=True, widens=False, deciding=(1, 2, 3))
def plan_pad(
    site: Site, x: Layout, pads: Array | Ints, value: Array | None = None, axes: Array | None = None, *,
    mode: str = "constant",
) -> Plan | None:  # fmt: skip
    padding, passes = movement.padding(x.shape, pads, axes, mode), []
    if x.dtype.kind not in "fiu" or (value is not None and (value.size != 1 or value.dtype != x.dtype)):
        return None
    if not site.is_worthwhile(math.prod(padding.shape)) or 0 in padding.shape:
        return None
    for axis, (part, before, size) in enumerate(zip(*padding, strict=True)):
        kept, places = range(x.shape[axis])[part], np.arange(size) - before
        if mode == "constant":
            sources = np.where((places >= 0) & (places < len(kept)), places + kept.start, native.FILL)
        else:
            sources = movement.padding_sources(places, len(kept), mode) + kept.start
        if not size == len(kept) == x.shape[axis]:
            passes.append((axis, sources[None], None))
    return _plan_passes(site, x, passes, 0 if value is None else value.view(f"i{value.itemsize}").item())


@planner("Resize", since=11, mixed_types=True, deciding=(1, 2, 3))
@attributes_of(resamplings)
def plan_resize(
    site: Site, x: Layout, *operands: Array | None, extrapolation_value: float = 0.0, mode: str = "nearest",
    **attributes: Any,
) -> Plan | None:  # fmt: skip
    passes = list(resamplings(x.shape, *operands, mode=mode, **attributes))
    if (mode != "nearest" and x.dtype != FLOAT32) or any(step.outside.any() for step in passes):
        return None
    # The outer axes then move long runs.
    return _plan_passes(site, x, [step[:3] for step in sorted(passes, key=lambda step: -step.axis)])
