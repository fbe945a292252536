"""Attention, as two products around a softmax, or in one kernel while decoding."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._fused import Step, encode_steps
from ...kernels import MICROSOFT
from ...ops.attention import cache_extents, default_scale
from ..layout import Layout
from ..memory import FLOAT32
from ..native import decoding, rows
from ..native.tasks import SCRATCH_FLOATS
from ..products import MatrixProduct
from ..site import Plan, Site, double_bits, planner
from .normalization import launch_rows

_FEW_TOKENS = 8
_UNLIMITED = 1 << 60


def _heads(x: Layout, count: int) -> Layout:
    if x.ndim != 3:
        raise ValueError("the heads are not packed")
    return x.split_axis(2, count).swap(1, 2)._replace(position=-1)


def _attend(
    site: Site, y: Layout, q: Layout, k: Layout, v: Layout, scale: float, bias: Layout | None,
    visible: rows.Visible, zero_when_masked: bool,
) -> Plan:  # fmt: skip
    """Over [..., position, channel] layouts. The plan takes the result, q, k, v and the bias if any."""
    scores = Layout.row_major((*q.shape[:-1], k.shape[-2]))
    steps = [Step("Scale", (0,), {"factor": scale})] + ([Step("Add", (2, 1), {})] if bias else [])
    compare = MatrixProduct.batched(
        site, scores, q, k.swap(), encode_steps(steps), [bias] if bias else []
    ).of_floats()
    length = scores.shape[-1]
    normalize = launch_rows(site, scores.size // length, length, visible, rows.softmax, zero_when_masked)
    mix = MatrixProduct.batched(site, y, scores, v).of_floats()

    def run(y: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray, *bias: np.ndarray) -> None:
        weights = site.empty(scores.shape)
        compare(weights, q, k, *bias)
        normalize(weights, weights)
        mix(y, weights, v)

    return run


@planner("MultiHeadAttention", domain=MICROSOFT)
def plan_multi_head_attention(
    site: Site, query: Layout, key: Layout | None = None, value: Layout | None = None,
    projection_bias: Layout | None = None, key_padding_mask: Layout | None = None, bias: Layout | None = None,
    *past: Layout | None, num_heads: int, mask_filter_value: float = 0.0, scale: float = 0.0,
    unidirectional: int = 0,
) -> Plan | None:  # fmt: skip
    if not key or not value or projection_bias or key_padding_mask or past or len(site.node.outputs) > 1:
        return None
    q, k, v = (_heads(x.dense_rows(), num_heads) for x in (query, key, value))
    if (
        k.shape[:3] != v.shape[:3]
        or len({q.shape[0], k.shape[0]}) > 1
        or not site.is_worthwhile(q.size * k.shape[2] // 8)
    ):
        return None
    y = Layout.row_major((*query.shape[:2], value.shape[2]))
    reach = 1 if unidirectional and q.shape[2] > 1 else k.shape[2]
    visible = rows.Visible(q.shape[2], reach, _UNLIMITED)
    attend = _attend(
        site, _heads(y, num_heads), q, k, v, scale or default_scale(q.shape[3]), bias, visible, False
    )

    def run(q: np.ndarray, k: np.ndarray, v: np.ndarray, *others: Any) -> np.ndarray:
        result = site.empty(y.shape)
        attend(result, q, k, v, *others[2:])
        return result

    return run


@planner("GroupQueryAttention", domain=MICROSOFT, mixed_types=True, unplanned=(3, 4))
def plan_group_query_attention(
    site: Site, query: Layout, key: Layout | None, value: Layout | None, past_key: None,
    past_value: None, seqlens_k: Layout, total: Layout, cos: Layout | None = None,
    sin: Layout | None = None, *others: Layout | None, num_heads: int, kv_num_heads: int, do_rotary: int = 0,
    local_window_size: int = -1, rotary_interleaved: int = 0, scale: float = 0.0, softcap: float = 0.0,
    smooth_softmax: int = 0,
) -> Plan | None:  # fmt: skip
    """The cache grows with each token, so it is checked in each run and has no part in the plan."""
    if others or softcap or smooth_softmax == 1 or len(site.node.outputs) > 3 or total.size != 1:
        return None
    if any(x and x.dtype != FLOAT32 for x in (query, key, value, cos, sin)):
        return None
    if kv_num_heads < 1 or num_heads % kv_num_heads or bool(key) != bool(value):
        return None
    batch, _, fresh, size = _heads(
        query.dense_rows(), num_heads if key else num_heads + 2 * kv_num_heads
    ).shape
    if (
        key
        and value
        and not key.dense_rows().shape == value.dense_rows().shape == (batch, fresh, kv_num_heads * size)
    ):
        return None
    pairs, angles = 0, _UNLIMITED
    if do_rotary:
        if (
            not cos
            or not sin
            or cos.ndim != 2
            or cos.dense().shape != sin.dense().shape
            or 2 * cos.shape[1] > size
        ):
            return None
        angles, pairs = cos.shape
    if not site.is_worthwhile(query.size * fresh):
        return None
    starts = (0, 0) if key else (num_heads * size, (num_heads + kv_num_heads) * size)
    strides = (
        *query.strides[:2],
        starts[0],
        *(key or query).strides[:2],
        starts[1],
        *(value or query).strides[:2],
    )
    group, window = num_heads // kv_num_heads, local_window_size if local_window_size >= 0 else _UNLIMITED
    scale = scale or default_scale(size)
    is_decoding = fresh <= _FEW_TOKENS
    kernel, y = (
        site.kernel(decoding.append, bool(rotary_interleaved), is_decoding),
        (batch, fresh, num_heads * size),
    )

    def attend_by_products(
        result: np.ndarray, q: np.ndarray, k: np.ndarray, v: np.ndarray, start: int, end: int
    ) -> None:
        grouped = (kv_num_heads, group, fresh, size)
        target = result.reshape(fresh, kv_num_heads, group, size).transpose(1, 2, 0, 3)
        arrays = (target, q.reshape(grouped), k[:, None, :end], v[:, None, :end])
        y_layout, q_layout, k_layout, v_layout = map(Layout.of, arrays)
        visible = rows.Visible(fresh, start + 1, window)
        _attend(site, y_layout, q_layout, k_layout, v_layout, scale, None, visible, True)(*arrays)

    def run(*inputs: Any) -> Any:
        q, k, v, past_k, past_v, seqlens, length, *tables = inputs
        past = 0 if past_k is None else past_k.shape[2] if past_k.ndim == 4 else -1
        cached = (batch, kv_num_heads, past, size)
        if not (past_k is past_v is None or all(_is_cache(x, cached) for x in (past_k, past_v))):
            return site.definition(*inputs)
        extents, capacity = (
            cache_extents(seqlens, length.item(), batch, fresh, past),
            max(length.item(), past),
        )
        if capacity > SCRATCH_FLOATS or any(start + fresh > angles or not end for start, end in extents):
            return site.definition(*inputs)
        shapes = decoding.Shapes(
            kv_num_heads, group, fresh, size, pairs, past, capacity, window, double_bits(scale), *strides
        )
        present = (batch, kv_num_heads, capacity, size)
        result, rotated, keys, values = map(
            site.empty, (y, (batch, num_heads, fresh, size), present, present)
        )
        sources = (q if x is None else x for x in (q, k, v, past_k, past_v, *tables, None, None))
        parameters = [*shapes, *(count for extent in extents for count in extent)]
        site.job(kernel, batch * kv_num_heads, parameters, keys.size * (2 + group))(
            result, rotated, keys, values, *sources
        )
        if not is_decoding:
            for entry, extent in enumerate(extents):
                attend_by_products(result[entry], rotated[entry], keys[entry], values[entry], *extent)
        return result, keys, values

    return run


def _is_cache(x: np.ndarray | None, shape: tuple[int, ...]) -> bool:
    return x is not None and x.shape == shape and x.dtype == FLOAT32 and x.flags.c_contiguous
