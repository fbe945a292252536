"""Softmax and the normalisations over trailing axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...._operators.kernels import MICROSOFT
from ...._operators.numpy.normalization import EPSILON, SKIP_EPSILON
from ...._operators.operands import axis_index
from ..layout import Layout
from ..lines import launch_columns, launch_rows
from ..native import rows as native
from ..site import Plan, Site, double_bits, planner, replayable


@planner("Softmax")
def plan_softmax(site: Site, x: Layout, *, axis: int | None = None) -> Plan | None:
    flattens = site.node.version < 13
    axis = axis_index(axis if axis is not None else 1 if flattens else -1, x.ndim)
    length = math.prod(x.shape[axis:])
    if not site.is_worthwhile(4 * x.size):
        return None
    if not flattens and length > x.shape[axis]:
        return site.filling(x.dense(), launch_columns(site, "softmax", x, x, 1, x.ndim - axis - 1))
    launch = launch_rows(
        site, x.dense().size // length, length, native.Visible(1, length, length), native.softmax, False
    )

    return site.filling(x, launch)


def _normalize(
    site: Site, x: Layout, axis: int, epsilon: float, centre: bool, scale: Layout, shift: Layout | None,
    skip: Layout | None = None, bias: Layout | None = None, by_row: bool = False,
) -> Plan | None:  # fmt: skip
    """The plan takes x, scale, shift, skip and bias."""
    trailing, outputs = x.shape[axis_index(axis, x.ndim) :], site.node.outputs
    expected = x.shape[1:2] if by_row else trailing
    if any(outputs[1:3]) or any(given and given.shape != expected for given in (scale, shift, bias)):
        return None
    if (skip and skip.shape != x.shape) or not site.is_worthwhile(8 * x.size):
        return None
    for operand in filter(None, (x, scale, shift, skip, bias)):
        operand.dense()
    length, statistics = math.prod(trailing), native.Statistics(double_bits(epsilon), expected[0])
    variant = (centre, bool(skip), bool(bias), bool(shift), by_row)
    launch = launch_rows(site, x.size // length, length, statistics, native.normalize, *variant)
    allocate = site.allocator(x)

    @replayable
    def run(x: np.ndarray, scale: np.ndarray, shift: Any = None, skip: Any = None, bias: Any = None) -> Any:
        y = allocate()
        added = allocate() if len(outputs) > 3 else y
        launch(y, x, scale, shift, skip, bias, added)
        return (y, None, None, added) if len(outputs) > 3 else y

    return run


@planner("LayerNormalization")
def plan_layer_normalization(
    site: Site, x: Layout, scale: Layout, bias: Layout | None = None, *,
    axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1,
) -> Plan | None:  # fmt: skip
    return _normalize(site, x, axis, epsilon, True, scale, bias)


@planner("SimplifiedLayerNormalization")
@planner("RMSNormalization")
def plan_rms_normalization(
    site: Site, x: Layout, scale: Layout, *, axis: int = -1, epsilon: float = EPSILON, stash_type: int = 1
) -> Plan | None:
    return _normalize(site, x, axis, epsilon, False, scale, None)


@planner("InstanceNormalization")
def plan_instance_normalization(
    site: Site, x: Layout, scale: Layout, bias: Layout, *, epsilon: float = EPSILON
) -> Plan | None:
    if x.is_channels_last and scale.shape == bias.shape == x.shape[1:2] and site.is_worthwhile(8 * x.size):
        y = x.alike(x.shape)
        for operand in (scale, bias):
            operand.dense()
        return site.filling(
            y, launch_columns(site, "normalize", y.by_pixel, x.by_pixel, x.ndim - 2, 1, epsilon)
        )
    return _normalize(site, x, 2, epsilon, True, scale, bias, by_row=True)


@planner("SkipLayerNormalization", domain=MICROSOFT)
def plan_skip_layer_normalization(
    site: Site, x: Layout, skip: Layout, gamma: Layout, beta: Layout | None = None,
    bias: Layout | None = None, *, epsilon: float = SKIP_EPSILON,
) -> Plan | None:  # fmt: skip
    plan = _normalize(site, x, -1, epsilon, True, gamma, beta, skip, bias)
    return plan and replayable(lambda x, skip, gamma, beta=None, bias=None: plan(x, gamma, beta, skip, bias))


@planner("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def plan_skip_rms_normalization(
    site: Site,
    x: Layout,
    skip: Layout,
    gamma: Layout,
    bias: Layout | None = None,
    *,
    epsilon: float = SKIP_EPSILON,
) -> Plan | None:
    plan = _normalize(site, x, -1, epsilon, False, gamma, None, skip, bias)
    return plan and replayable(lambda x, skip, gamma, bias=None: plan(x, gamma, None, skip, bias))
