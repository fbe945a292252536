"""The default bound, which needs no knowledge of the operator.

A stable algorithm gives the exact result for slightly different inputs. So the node is evaluated a few more
times with its float inputs moved by their errors and a few roundings, and a multiple of the largest change
is allowed. Where an integer result changes, it is open.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..estimate import COMPUTING_FLOATS, OPEN, Array, distance, magnitude, open_where
from ..precision import precision_of
from ..site import Site

_RANDOM_DIRECTIONS = 3
_SAFETY_FACTOR = 4


def probe(
    site: Site,
    *,
    offsets: Mapping[int, Any] | None = None,
    weights: Mapping[int, Any] | None = None,
    masks: Sequence[int] = (),
    floor: float = 0.0,
    degree: int = 2,
    coarsest: Any = None,
    stores_products: bool = False,
) -> Any:
    """The keywords tell what little is known of an operator.

    `offsets` holds the size of what is added to an input first, as 1 is to a grid coordinate. `weights`
    scales the roundings of an input, to 0 where it holds labels. In the `masks`, -inf has a meaning; so has
    any value of an input whose weight is 0.
    `floor` is the size of intermediate values, and `coarsest` the type of some of them.
    Products of `degree` inputs must not overflow the working type or, with `stores_products`, the stored.
    """
    floats = {i: x for i, x in site.given().items() if x.is_float and isinstance(x.value, np.ndarray)}
    if not site.exact_apart_from(floats) or any(np.isinf(x.error).any() for x in floats.values()):
        site.shape_open = True
        return OPEN
    types = [x.dtype for x in floats.values()] + [dtype for dtype in site.dtypes if dtype in COMPUTING_FLOATS]
    if not types:
        return 0.0
    precision = max(
        (precision_of(dtype, site.arithmetic) for dtype in [*types, coarsest or types[0]]),
        key=lambda p: p.unit,
    )
    longest = max((max(x.value.shape, default=1) for x in floats.values()), default=1)
    relative = (8 + longest / 4) * (1 + 3 * precision.wgsl) * precision.working_unit + 2 * precision.half_unit
    sizes = {i: magnitude(x.value) + (offsets or {}).get(i, 0.0) for i, x in floats.items()}
    steps = {i: x.error + sizes[i] * relative * (weights or {}).get(i, 1) for i, x in floats.items()}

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

    computed = {i: x for i, x in floats.items() if np.any((weights or {}).get(i, 1))}
    peak = max((float(sizes[i].max(initial=0)) for i in computed if i not in masks), default=0.0)
    special = any(
        not (x.value < np.inf if i in masks else np.isfinite(x.value)).all() for i, x in computed.items()
    )
    largest = precision.largest if stores_products else precision.working_largest
    if special or peak * longest ** (1 / degree) > largest ** (1 / degree):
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


@functools.cache
def _sign_table() -> Array:
    # The length is prime, so that no tensor's rows repeat one pattern.
    return np.random.default_rng(0).choice([-1.0, 1.0], 4099) * np.random.default_rng(1).uniform(1, 1.5, 4099)


def _signs(shape: tuple[int, ...], direction: int, salt: int) -> Any:
    """The same for every run, so that a verdict can be reproduced."""
    if direction == 0:
        return 1.0
    return np.resize(np.roll(_sign_table(), 977 * direction + 131 * salt), math.prod(shape)).reshape(shape)
