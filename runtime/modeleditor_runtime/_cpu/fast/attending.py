"""Plans attention over [outer, inner, position, channel]. Keys and values may be shared along `inner`."""

from __future__ import annotations

import numpy as np

from ..._interface.fused import ChainStep, encode_steps
from ..._operators.numpy.scoring import Band
from ..._operators.operands import Array, ceil_div
from .chains import type_name
from .layout import Layout
from .lines import launch_rows
from .native import attention, rows
from .native.tasks import SCRATCH_FLOATS
from .products import MatrixProduct
from .site import MULTIPLY_ADDS_PER_UNIT, Plan, Site, double_bits, replayable
from .tiling import Tiling

UNLIMITED = 1 << 60
_FEW_QUERIES = 4  # up to here, packing keys and values costs more than it saves
_QUERY_BLOCK = 48


def plan_attention(
    site: Site, y: Layout, q: Layout, k: Layout, v: Layout, bias: Layout | None = None, *,
    scale: float, band: Band, zero_when_masked: bool,
) -> Plan:  # fmt: skip
    """The plan takes the result, q, k, v and the bias if any."""
    reach = band.end if band.ahead is None else band.start + 1 + band.ahead
    visible = rows.Visible(q.shape[2], reach, UNLIMITED if band.behind is None else band.behind + 1)
    bias = bias and bias.broadcast_to((*q.shape[:3], k.shape[2])).dense_or_repeated_rows()
    plan = _in_three_steps if q.shape[2] <= _FEW_QUERIES else _in_blocks
    return plan(site, y, q, k, v, bias, scale, visible, zero_when_masked)


def _in_three_steps(
    site: Site, y: Layout, q: Layout, k: Layout, v: Layout, bias: Layout | None, scale: float,
    visible: rows.Visible, zero_when_masked: bool,
) -> Plan:  # fmt: skip
    scores = Layout.row_major((*q.shape[:-1], k.shape[-2]))
    steps = [ChainStep("Scale", (0,), {"factor": scale})] + ([ChainStep("Add", (2, 1), {})] if bias else [])
    compare = MatrixProduct.batched(
        site, scores, q, k.swap(), encode_steps(steps), [bias] if bias else []
    ).of_floats()
    length = scores.shape[-1]
    normalize = launch_rows(site, scores.size // length, length, visible, rows.softmax, zero_when_masked)
    mix = MatrixProduct.batched(site, y, scores, v).of_floats()

    @replayable
    def run(y: Array, q: Array, k: Array, v: Array, *bias: Array) -> None:
        weights = site.empty(scores.shape)
        compare(weights, q, k, *bias)
        normalize(weights, weights)
        mix(y, weights, v)

    return run


def _packer(site: Site, x: Layout, tiling: Tiling, *, is_transposed: bool) -> Plan:
    outer, inner, depth, columns = x.swap().shape if is_transposed else x.shape
    count = ceil_div(columns, tiling.width)
    parameters = [*attention.Panels(inner, depth, columns, tiling.width, count), *x.strides[:3]]
    launch = site.job(site.kernel(attention.pack, is_transposed), outer * inner * count, parameters, x.size)
    return site.filling(Layout.row_major((outer * inner * count * depth * tiling.width,)), launch)


def _in_blocks(
    site: Site, y: Layout, q: Layout, k: Layout, v: Layout, bias: Layout | None, scale: float,
    visible: rows.Visible, zero_when_masked: bool,
) -> Plan:  # fmt: skip
    (outer, inner, queries, size), (_, key_inner, keys, value_size) = q.shape, v.shape
    comparing, mixing = Tiling.of(site, keys), Tiling.of(site, value_size)
    unit = int(np.lcm(comparing.height, mixing.height))
    most = min(SCRATCH_FLOATS // (keys + 2 * comparing.width), _QUERY_BLOCK)
    if not most:
        raise ValueError("one row of scores does not fit")
    if unit > most:
        unit = min(comparing.height, mixing.height, most)
        comparing, mixing = comparing._replace(height=unit), mixing._replace(height=unit)
    block = most // unit * unit
    sizes = attention.Attention(
        inner, key_inner, queries, block, keys, size, value_size, *visible[1:], double_bits(scale)
    )
    strips = [*comparing.strips(site, queries, keys), *mixing.strips(site, queries, value_size)]
    strides = [stride for x in (y, q, bias or q) for stride in x.strides[:3]]
    variant = (type_name(bias.dtype), not bias.strides[3]) if bias else ("", False)
    launch = site.job(
        site.kernel(attention.attend, *variant, zero_when_masked),
        outer * inner * ceil_div(queries, block),
        [*sizes, *strips, *strides],
        q.size * keys // MULTIPLY_ADDS_PER_UNIT * 2,
    )
    pack_keys = _packer(site, k, comparing, is_transposed=True)
    pack_values = _packer(site, v, mixing, is_transposed=False)
    return replayable(lambda y, q, k, v, *bias: launch(y, q, pack_keys(k), pack_values(v), *bias))
