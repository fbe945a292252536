"""The default bound, which needs no knowledge of the operator.

A stable algorithm gives the exact result for slightly different inputs. So the node is evaluated a few more
times with its float inputs moved by their errors and a few roundings, and a multiple of the largest change
is allowed. Where an integer result changes, it is open.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..estimate import COMPUTING_FLOATS, OPEN, Array, distance, magnitude, open_where
from ..precision import precision_of
from ..site import Site
from .registry import bound

_RANDOM_DIRECTIONS = 3
_SAFETY_FACTOR = 4


def probe(
    site: Site, *, offsets: Mapping[int, float] | None = None, floor: float = 0.0, degree: int = 2
) -> Any:
    """`offsets` holds the size of what is added to an input first, as the 1 is to a grid coordinate.

    `floor` is the size of intermediate values. Products of `degree` inputs must not overflow.
    """
    floats = {i: x for i, x in site.given().items() if x.is_float and isinstance(x.value, np.ndarray)}
    if not site.exact_apart_from(floats) or any(np.isinf(x.error).any() for x in floats.values()):
        site.shape_open = True
        return OPEN
    types = [x.dtype for x in floats.values()] + [dtype for dtype in site.dtypes if dtype in COMPUTING_FLOATS]
    if not types:
        return 0.0
    precision = max((precision_of(dtype, site.arithmetic) for dtype in types), key=lambda p: p.unit)
    longest = max((max(x.value.shape, default=1) for x in floats.values()), default=1)
    relative = (8 + longest / 4) * (1 + 3 * precision.wgsl) * precision.working_unit + 2 * precision.half_unit
    sizes = {i: magnitude(x.value) + (offsets or {}).get(i, 0.0) for i, x in floats.items()}
    steps = {i: x.error + sizes[i] * relative for i, x in floats.items()}

    changes: list[Any] = [0.0] * len(site.results)
    for direction in range(_RANDOM_DIRECTIONS + 1):
        moves = {i: step * _signs(np.shape(step), direction, i) for i, step in steps.items()}
        for sign in (-1, 1):
            results = site.run({i: floats[i].value + sign * move for i, move in moves.items()})
            for index, (center, result) in enumerate(zip(site.results, results, strict=True)):
                if isinstance(center, np.ndarray) and center.shape == result.shape:
                    changes[index] = np.maximum(changes[index], distance(center, result))
                elif center is not None:
                    site.shape_open = True
                    return OPEN

    peak = max((float(size.max(initial=0)) for size in sizes.values()), default=0.0)
    special = any(not np.isfinite(x.value).all() for i, x in floats.items() if i not in _masks(site))
    if special or peak * longest ** (1 / degree) > precision.largest ** (1 / degree):
        return OPEN
    errors = []
    for center, dtype, change in zip(site.results, site.dtypes, changes, strict=True):
        if dtype not in COMPUTING_FLOATS or center is None:
            errors.append(open_where(change > 0))
            continue
        typical = max(float(magnitude(center).max(initial=0)), floor)
        error = (
            _SAFETY_FACTOR * change + 2 * relative * typical + precision.underflow * longest * max(peak, 1)
        )
        errors.append(open_where(~np.isfinite(center), error + 1e-4 * floor * precision.wgsl))
    return tuple(errors)


_MASK_INPUTS = {
    "Attention": (3,),
    "com.microsoft.Attention": (5,),
    "com.microsoft.MultiHeadAttention": (5,),
    "com.microsoft.GroupQueryAttention": (10,),
}


def _masks(site: Site) -> list[int]:
    """The inputs in which -inf has a meaning."""
    return [i for i, x in site.given(_MASK_INPUTS.get(site.operator, ())).items() if (x.real < np.inf).all()]


@functools.cache
def _sign_table() -> Array:
    # The length is prime, so that no tensor's rows repeat one pattern.
    return np.random.default_rng(0).choice([-1.0, 1.0], 4099) * np.random.default_rng(1).uniform(1, 1.5, 4099)


def _signs(shape: tuple[int, ...], direction: int, salt: int) -> Any:
    """The same for every run, so that a verdict can be reproduced."""
    if direction == 0:
        return 1.0
    return np.resize(np.roll(_sign_table(), 977 * direction + 131 * salt), math.prod(shape)).reshape(shape)


@bound("LSTM", "GRU", "RNN")
def recurrent(site: Site) -> Any:
    return probe(site, floor=1.0)


@bound("Det")
def determinant(site: Site) -> Any:
    (x,) = site.inputs
    size, precision = x.value.shape[-1], site.precision
    # Elimination errs by a few roundings of a column's largest entry; Hadamard's inequality does the rest.
    entries = np.abs(x.value)
    slack = x.error + entries.max(-2, keepdims=True, initial=0) * (8 * size * precision.working_unit)
    norms, slack_norms = (
        np.linalg.norm(entries, axis=-2),
        np.linalg.norm(np.broadcast_to(slack, entries.shape), axis=-2),
    )
    volume, peak = norms.prod(-1), np.maximum(norms, 1).prod(-1)
    error = (norms + slack_norms).prod(-1) - volume + precision.rounding(site.result)
    # It may be the exponential of a sum of logarithms.
    error = error + magnitude(site.result) * precision.working_unit * 4 * magnitude(np.log(norms)).sum(-1)
    return open_where(~(peak < precision.working_largest), error + peak * precision.working_underflow)


@bound("GridSample")
def grid_sample(site: Site) -> Any:
    x, grid = site.inputs
    if not x.is_float and site.attribute("mode") != "nearest":  # Nothing says how integers are rounded.
        return OPEN
    if (magnitude(grid.value) * max(x.value.shape[2:]) >= 2**31).any():
        return OPEN
    error = probe(site, offsets={1: 2.0}, floor=0.0)
    if not isinstance(error, tuple):
        return error
    if site.attribute("mode") != "nearest":
        return error[0] + site.precision.rounding(magnitude(x.value).max(initial=0), 32)
    # A point may lie on a tie in several axes at once, and fall to any corner.
    precision = precision_of(grid.dtype, site.arithmetic)
    slack = grid.error + precision.rounding(magnitude(grid.value) + 2, 4)
    spread = error[0]
    for corner in np.ndindex((2,) * grid.value.shape[-1]):
        moved = site.run({1: grid.value + slack * (2 * np.array(corner) - 1)})[0]
        spread = np.maximum(spread, distance(site.result, moved) + np.max(x.error, initial=0))
    return spread


@bound("DeformConv")
def deformable_convolution(site: Site) -> Any:
    return probe(site, offsets={2: float(max(site.inputs[0].value.shape[2:]))}, degree=3)


@bound("RoiAlign", "MaxRoiPool")
def region_pool(site: Site) -> Any:
    return probe(site, offsets={1: float(magnitude(site.inputs[1].value).max(initial=0)) + 1})


@bound("AffineGrid")
def affine_grid(site: Site) -> Any:
    theta = site.inputs[0]
    if not site.inputs[1].is_exact:
        site.shape_open = True
    # The base grid lies in [-1, 1], and may be built in float32 by repeated addition.
    unit = max(site.precision.unit, 2.0**-24) * (8 + max(site.result.shape[1:-1]))
    row_error = (np.abs(theta.value) * unit + theta.error).sum(-1) + site.precision.underflow
    return np.expand_dims(row_error, tuple(range(1, site.result.ndim - 1)))


@bound("SoftmaxCrossEntropyLoss")
def cross_entropy(site: Site) -> Any:
    weights = site.input(2)
    return probe(site, floor=max(1.0, float(magnitude(weights.value).max(initial=0)) if weights else 1.0))
