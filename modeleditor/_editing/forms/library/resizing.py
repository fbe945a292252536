"""Resize by gathering, one axis at a time."""

from __future__ import annotations

import functools

import numpy as np

from modeleditor._editing.forms.library import Site, Size, Term, cover, form
from modeleditor._editing.forms.tensors import along, as_term, is_float, larger


def _new_sizes(site: Site, axes: list[int]) -> list[tuple[Size, Term, Term]]:
    """For each axis its new size, and its scale as a numerator and a denominator."""
    op, old = site.op, [site.x.size(axis) for axis in axes]
    one, found = op.constant(1, np.float32), list[tuple[Size, Term, Term]]()
    if site.input(3) and site.inputs[3].shape != (0,):
        cover(site.get("keep_aspect_ratio_policy") == "stretch", "it keeps the aspect ratio")
        known = site.known(3)
        for at, size in enumerate(old):
            new = op.Gather(site.inputs[3], at) if known is None else int(known[at])
            found.append((new, as_term(op, new, np.float32), as_term(op, size, np.float32)))
        return found
    known = site.known(2)
    for at, size in enumerate(old):
        scale = op.Gather(site.inputs[2], at)
        if known is not None and (isinstance(size, int) or known[at] % 1 == 0):
            new = int(size * float(known[at])) if isinstance(size, int) else size * int(known[at])
        else:
            new = op.Floor(as_term(op, size, np.float64) * scale.cast(np.float64)).cast(np.int64)
        found.append((new, scale, one))
    return found


def _sources(site: Site, old: Size, new: Size, up: Term, down: Term, region: list[Term]) -> Term:
    """Where each new position lies in the input. Dividing last keeps exact ties exact."""
    op, mode = site.op, site.get("coordinate_transformation_mode")
    x, last = op.arange(new).cast(np.float32), as_term(op, old - 1, np.float32)
    steps = as_term(op, larger(op, new - 1, 1), np.float32)
    is_single = as_term(op, new, np.float32) <= 1
    centred = (x + 0.5) * down / up - 0.5
    match mode:
        case "asymmetric":
            return x * down / up
        case "align_corners":
            return x * last / steps
        case "pytorch_half_pixel":
            return op.Where(is_single, x, centred)
        case "tf_crop_and_resize":
            start, end = region
            return op.Where(
                is_single, x + (start + end) * last / 2, start * last + x * (end - start) * last / steps
            )
    cover(mode == "half_pixel", f"its coordinates are {mode}")
    return centred


def _cubic(distance: Term, a: float, *, is_near: bool) -> Term:
    if is_near:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return (distance - 1) * (distance - 2) * (distance - 2) * a


def _resampled(site: Site, x: Term, axis: int, sources: Term) -> Term:
    op, mode, last = site.op, site.get("mode"), as_term(site.op, x.size(axis) - 1, np.float32)

    def taken(places: Term) -> Term:
        return op.Gather(x, op.Max(op.Min(places, last), 0).cast(np.int64), axis=axis)

    if mode == "nearest":
        rounding = site.get("nearest_mode")
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0.0)
        return taken((op.Ceil if rounding in ("ceil", "round_prefer_floor") else op.Floor)(sources + shift))
    below = op.Floor(sources)
    part = sources - below
    weights = {0: 1 - part, 1: part}
    if mode == "cubic":
        a = site.get("cubic_coeff_a")
        weights = {at: _cubic(op.Abs(part - at), a, is_near=at in (0, 1)) for at in range(-1, 3)}
    if site.get("exclude_outside"):
        weights = {at: op.Where((below + at < 0) | (below + at > last), 0, w) for at, w in weights.items()}
        total = functools.reduce(op.Add, weights.values())
        weights = {at: weight / total for at, weight in weights.items()}
    terms = (taken(below + at) * along(weight, axis, x.rank) for at, weight in weights.items())
    # A neighbour without weight must not bring its infinity in.
    return op.Where(along(op.Equal(part, 0), axis, x.rank), taken(below), functools.reduce(op.Add, terms))


@form("Resize", widens=True, cost=4)
def resize_by_gathering(site: Site) -> Term:
    """By gathering along each axis."""
    op, x = site.op, site.x
    cover(site.get("mode") == "nearest" or x.dtype == np.float32, "its weights are in float32")
    cover(not site.get("antialias"), "it filters")
    axes = [axis % x.rank for axis in site.get("axes") or range(x.rank)]
    crops = site.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    cover(not crops or (site.input(1) and site.inputs[1].shape != (0,) and is_float(x)), "it has no region")
    scales, outside = site.known(2), []
    for at, (axis, (new, up, down)) in enumerate(zip(axes, _new_sizes(site, axes), strict=True)):
        old = site.x.size(axis)
        is_same = (
            scales[at] == 1
            if scales is not None and scales.size
            else site.known(3) is not None and new == old
        )
        if is_same and not crops:
            continue
        region = [op.Gather(site.inputs[1], at + run * len(axes)).cast(np.float32) for run in (0, 1) if crops]
        sources = _sources(site, old, new, up, down, region)
        x = _resampled(site, x, axis, sources)
        if crops:
            outside.append(along((sources < 0) | (sources > as_term(op, old - 1, np.float32)), axis, x.rank))
    return op.Where(functools.reduce(op.Or, outside), site.get("extrapolation_value"), x) if outside else x
