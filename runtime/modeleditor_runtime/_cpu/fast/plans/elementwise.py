"""Elementwise operators, alone or as a chain, and copies."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._interface.fused import DOMAIN, FUSIBLE, ChainStep, decode_steps, encode_steps
from ...._operators.kernels import MICROSOFT
from ...._operators.operands import ceil_div
from ..layout import Layout, collapse
from ..memory import FLOAT32
from ..native import chain
from ..pool import Launch
from ..site import Plan, Site, planner

_COPY = encode_steps([ChainStep("Identity", (0,), {})])
_WORTH_PLANNING = 1 << 15
_SHORTEST_ROW = 4  # NumPy is better at rows of fewer elements


class Chain(NamedTuple):
    """Steps, and the position in the launch's arrays of each register that they start from."""

    steps: str
    positions: Sequence[int]

    def link(self, site: Site, result: Layout, operands: Sequence[Layout]) -> tuple[int, list[int]]:
        """The native function and its table. All the layouts have four axes, and the result is array 0."""
        names = {0: chain.REPEATED, 1: chain.CONTIGUOUS}
        kinds = tuple(names.get(operand.strides[3], chain.STRIDED) for operand in operands)
        table = [0, *result.strides]
        for position, operand in zip(self.positions, operands, strict=True):
            table += [position, *operand.strides]
        return site.kernel(chain.chain, self.steps, kinds), table


@functools.lru_cache(maxsize=1024)
def with_bias(steps: str, operands: int) -> str:
    """Steps from (x, *operands) as steps from (x, bias, *operands), which first add the bias to x."""

    def moved(register: int) -> int:
        return operands + 2 if register == 0 else register + 1 + (register > operands)

    rest = (step._replace(operands=tuple(map(moved, step.operands))) for step in decode_steps(steps))
    return encode_steps([ChainStep("Add", (0, 1), {}), *rest])


def launch_chain(site: Site, steps: str, result: Layout, operands: Sequence[Layout]) -> Launch:
    """Takes the result and then the operands."""
    stretched = [operand.broadcast_to(result.shape) for operand in operands]
    result, *stretched = collapse([result, *stretched], 0, result.ndim, 4)
    outer, inner, rows, columns = result.shape
    if result.strides[3] not in (0, 1) or (columns < _SHORTEST_ROW and rows > 1):
        raise ValueError("the rows are not fit for vectors")
    function, table = Chain(steps, range(1, len(operands) + 1)).link(site, result, stretched)
    work = result.size * min(len(decode_steps(steps)), 4) // 2
    pieces = ceil_div(site.task_count(work), outer * inner)
    row_block = ceil_div(rows, pieces)
    column_block = ceil_div(columns, 16 * ceil_div(pieces, rows)) * 16
    counts = (ceil_div(rows, row_block), ceil_div(columns, column_block))
    blocks = chain.Blocks(function, inner, rows, columns, row_block, column_block, *counts)
    return site.job(
        site.kernel(chain.map_blocks), outer * inner * counts[0] * counts[1], [*blocks, *table], work
    )


@planner("Elementwise", domain=DOMAIN)
def plan_chain(site: Site, *operands: Layout, steps: str) -> Plan | None:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    names = [step.op_type for step in decode_steps(steps)]
    work = math.prod(shape) * len(names)
    # The definitions of Erf and Gelu are slow, and have SciPy to import.
    is_slight = work < _WORTH_PLANNING and {"Erf", "Gelu"}.isdisjoint(names)
    if not site.is_worthwhile(work) or (is_slight and not site.resources.is_forced):
        return None
    result = Layout.row_major(shape)
    return site.filling(shape, launch_chain(site, steps, result, operands))


def plan_copy(site: Site, x: Layout) -> Plan:
    """Makes an array contiguous."""
    with contextlib.suppress(ValueError):
        if x.dtype == FLOAT32 and (plan := plan_chain(site, x, steps=_COPY)):
            return plan
    return np.ndarray.copy


def _plan_single(site: Site, *operands: Layout, **attributes: Any) -> Plan | None:
    step = ChainStep(site.node.op_type, tuple(range(len(operands))), attributes)
    return plan_chain(site, *operands, steps=encode_steps([step]))


for _name in sorted(FUSIBLE - {"Clip"}):
    planner(_name)(_plan_single)
planner("Gelu", domain=MICROSOFT)(_plan_single)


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
