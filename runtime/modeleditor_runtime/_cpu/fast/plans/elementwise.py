"""Elementwise operators, alone or as a chain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._interface.fused import DOMAIN, FUSIBLE, ChainStep, decode_steps, encode_steps
from ...._operators.kernels import HALF_TYPES, MICROSOFT
from ...._operators.numpy.normalization import EPSILON
from ...._operators.operands import element_type
from ..chains import COPY, launch_chain
from ..layout import Layout
from ..memory import FLOAT32
from ..site import Plan, Site, planner, replayable

FLOATS = HALF_TYPES | {FLOAT32}


def plan_steps(site: Site, steps: str, operands: Sequence[Layout], dtype: np.dtype[Any]) -> Plan | None:
    """The result has its channels last if an operand of its shape has."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    if not site.is_worthwhile(math.prod(shape) * len(decode_steps(steps))):
        return None
    is_last = any(x.shape == shape and x.is_channels_last for x in operands)
    result = (Layout.channels_last if is_last else Layout.row_major)(shape, dtype)
    return site.filling(result, launch_chain(site, steps, result, operands))


@planner("Elementwise", domain=DOMAIN, mixed_types=True, widens=False)
def plan_chain(site: Site, *operands: Layout, steps: str) -> Plan | None:
    dtype = operands[0].dtype
    is_float = dtype in FLOATS and all(x.dtype == dtype for x in operands)
    return plan_steps(site, steps, operands, dtype) if is_float else None


@planner("Cast", mixed_types=True, widens=False, since=6)
def plan_cast(site: Site, x: Layout, *, to: int, saturate: int = 1, round_mode: str = "up") -> Plan | None:
    dtype = element_type(to)
    is_rounded_once = x.dtype in FLOATS or (x.dtype.kind in "iu" and dtype == FLOAT32)
    return plan_steps(site, COPY, [x], dtype) if is_rounded_once and dtype in FLOATS else None


@planner("BatchNormalization", since=9, mixed_types=True, widens=False)
def plan_batch_normalization(
    site: Site, x: Layout, scale: Layout, bias: Layout, mean: Layout, variance: Layout, *,
    epsilon: float = EPSILON, momentum: float = 0.9, training_mode: int = 0,
) -> Plan | None:  # fmt: skip
    parameters = (scale, bias, mean, variance)
    if training_mode or len(site.node.outputs) > 1 or any(p.shape != x.shape[1:2] for p in parameters):
        return None
    if x.ndim < 2 or any(given.dtype not in FLOATS for given in (x, *parameters)):
        return None
    shape = (x.shape[1], *(1,) * (x.ndim - 2))
    steps = [ChainStep("Sub", (0, 1), {}), ChainStep("Mul", (4, 2), {}), ChainStep("Add", (5, 3), {})]
    operands = [x, mean.reshape(*shape), Layout.row_major(shape), bias.reshape(*shape)]
    if (plan := plan_steps(site, encode_steps(steps), operands, x.dtype)) is None:
        return None
    keep = site.keeper("gain", scale, variance)

    def run(
        x: np.ndarray, scale: np.ndarray, bias: np.ndarray, mean: np.ndarray, variance: np.ndarray
    ) -> Any:
        gain = keep(lambda: (scale.astype(float) / np.sqrt(variance.astype(float) + epsilon)).astype(FLOAT32))
        return plan(x, mean, gain, bias)

    return replayable(run)


def _plan_single(site: Site, *operands: Layout, **attributes: Any) -> Plan | None:
    step = ChainStep(site.node.op_type, tuple(range(len(operands))), attributes)
    return plan_chain(site, *operands, steps=encode_steps([step]))


for _name in sorted(FUSIBLE - {"Clip"}):
    planner(_name, mixed_types=True, widens=False)(_plan_single)
planner("Gelu", domain=MICROSOFT)(_plan_single)


@planner("PRelu", since=7)
@planner("Max", since=8)
@planner("Min", since=8)
def plan_pair(site: Site, a: Layout, b: Layout | None = None) -> Plan | None:
    if b and site.node.op_type == "PRelu":
        b.broadcast_to(a.shape)
    return b and _plan_single(site, a, b)


@planner("Clip", since=11)
def plan_clip(site: Site, x: Layout, low: Layout | None = None, high: Layout | None = None) -> Plan | None:
    if not (low and high) or low.ndim or high.ndim:
        return None
    steps = encode_steps([ChainStep("Max", (0, 1), {}), ChainStep("Min", (3, 2), {})])
    return plan_chain(site, x, low, high, steps=steps)


@planner("FastGelu", domain=MICROSOFT)
@planner("BiasGelu", domain=MICROSOFT)
def plan_biased_gelu(site: Site, x: Layout, bias: Layout | None = None) -> Plan | None:
    attributes = {"approximate": "tanh"} if site.node.op_type == "FastGelu" else {}
    if bias is None:
        return plan_chain(site, x, steps=encode_steps([ChainStep("Gelu", (0,), attributes)]))
    steps = encode_steps([ChainStep("Add", (0, 1), {}), ChainStep("Gelu", (2,), attributes)])
    return plan_chain(site, x, bias, steps=steps) if bias.shape == x.shape[-1:] else None


@planner("QuickGelu", domain=MICROSOFT)
@planner("Swish")
def plan_swish(site: Site, x: Layout, *, alpha: float | None = None) -> Plan | None:
    factor = alpha if alpha is not None else 1.702 if site.node.domain else 1.0
    steps = [
        ChainStep("Scale", (0,), {"factor": factor}),
        ChainStep("Sigmoid", (1,), {}),
        ChainStep("Mul", (0, 2), {}),
    ]
    return plan_chain(site, x, steps=encode_steps(steps))
