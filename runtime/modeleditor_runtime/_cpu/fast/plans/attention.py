"""MultiHeadAttention and GroupQueryAttention."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from ...._operators.attention import default_scale
from ...._operators.kernels import MICROSOFT
from ...._operators.microsoft import CacheStep, require_multi_head
from ...._operators.numpy.compact_caches import in_window
from ...._operators.numpy.group_query_attention import cache_extents, plain_step
from ...._operators.numpy.scoring import Band
from ...._operators.operands import Sizes
from ..attending import UNLIMITED, plan_attention
from ..layout import Layout
from ..memory import FLOAT32
from ..native import decoding
from ..native.tasks import SCRATCH_FLOATS
from ..pool import Launch, shared_pool
from ..site import Plan, Site, double_bits, planner, replayable

_FEW_TOKENS = 8
_PROMPT_PLANS = 64


def _heads(x: Layout, count: int) -> Layout:
    if x.ndim != 3:
        raise ValueError("the heads are not packed")
    return x.split_axis(2, count).swap(1, 2)._replace(position=-1)


@planner("MultiHeadAttention", domain=MICROSOFT, mixed_types=True, as_given=(5,))
def plan_multi_head_attention(
    site: Site, query: Layout, key: Layout | None = None, value: Layout | None = None,
    projection_bias: Layout | None = None, key_padding_mask: Layout | None = None, bias: Layout | None = None,
    *past: Layout | None, num_heads: int, mask_filter_value: float = 0.0, scale: float = 0.0,
    unidirectional: int = 0,
) -> Plan | None:  # fmt: skip
    if not key or not value or projection_bias or key_padding_mask or past or len(site.node.outputs) > 1:
        return None
    if any(x.dtype != FLOAT32 for x in (query, key, value)):
        return None
    q, k, v = (_heads(x.dense_rows(), num_heads) for x in (query, key, value))
    (batch, _, queries, size), keys = q.shape, k.shape[2]
    require_multi_head(q, k, v, None, num_heads, unidirectional)
    if not site.is_worthwhile(q.size * keys // 8):
        return None
    y = Layout.row_major((batch, queries, value.shape[2]))
    causal = bool(unidirectional) and queries > 1
    band = Band(0, keys, ahead=0 if causal else None)
    attend = plan_attention(
        site, _heads(y, num_heads), q, k, v, bias,
        scale=scale or default_scale(size), band=band, zero_when_masked=causal,
    )  # fmt: skip

    @replayable
    def run(q: np.ndarray, k: np.ndarray, v: np.ndarray, *others: Any) -> np.ndarray:
        result = site.empty(y.shape)
        attend(result, q, k, v, *others[2:])
        return result

    return run


@planner("GroupQueryAttention", domain=MICROSOFT, mixed_types=True, unplanned=(3, 4), as_given=(10,))
def plan_group_query_attention(
    site: Site, query: Layout, key: Layout | None, value: Layout | None, past_key: None, past_value: None,
    seqlens_k: Layout, total: Layout, cos: Layout | None = None, sin: Layout | None = None,
    *others: Layout | None, num_heads: int, kv_num_heads: int, do_rotary: int = 0,
    local_window_size: int = -1, rotary_interleaved: int = 0, scale: float = 0.0, softcap: float = 0.0,
    smooth_softmax: int = 0, sliding_window_cache: int = 0,
) -> Plan | None:  # fmt: skip
    """The cache grows with each token, so it is checked in each run and has no part in the plan."""
    if others or softcap > 0 or smooth_softmax == 1 or len(site.node.outputs) > 3 or total.size != 1:
        return None
    if any(x and x.dtype != FLOAT32 for x in (query, key, value, cos, sin)):
        return None
    if kv_num_heads < 1 or num_heads % kv_num_heads or bool(key) != bool(value):
        return None
    packed_heads = num_heads if key else num_heads + 2 * kv_num_heads
    batch, _, fresh, size = _heads(query.dense_rows(), packed_heads).shape
    if any(x and x.dense_rows().shape != (batch, fresh, kv_num_heads * size) for x in (key, value)):
        return None
    pairs = 0
    if do_rotary:
        if not cos or not sin or cos.dense().shape != sin.dense().shape:
            return None
        _, pairs = cos.shape
    if 2 * pairs > size or not site.is_worthwhile(query.size * fresh):
        return None
    scale = scale or default_scale(size)
    k_start, v_start = (0, 0) if key else (num_heads * size, (num_heads + kv_num_heads) * size)
    q_strides, k_strides, v_strides = (x.strides for x in (query, key or query, value or query))
    heads = decoding.Heads(
        kv_heads=kv_num_heads, group=num_heads // kv_num_heads, fresh=fresh, size=size, pairs=pairs,
        window=local_window_size if 0 <= local_window_size < UNLIMITED else UNLIMITED,
        scale=double_bits(scale),
        q_batch=q_strides[0], q_row=q_strides[1],
        k_start=k_start, k_batch=k_strides[0], k_row=k_strides[1],
        v_start=v_start, v_batch=v_strides[0], v_row=v_strides[1],
    )  # fmt: skip
    kernel = site.kernel(decoding.append, bool(rotary_interleaved), fresh <= _FEW_TOKENS)

    @functools.lru_cache(_PROMPT_PLANS)
    def attention(band: Band, *layouts: Layout) -> Plan:
        return plan_attention(site, *layouts, scale=scale, band=band, zero_when_masked=True)

    new_result = site.allocator(Layout.row_major((batch, fresh, num_heads * size)))
    attributes = {name: x for name, x in site.node.attributes.items() if name != "sliding_window_cache"}
    new_rotated = site.allocator(Layout.row_major((batch, kv_num_heads, heads.group, fresh, size)))

    def run(*inputs: Any) -> Any:
        q, _, _, past_k, past_v, seqlens, length = inputs[:7]
        past = (_cache_shape(past_k), _cache_shape(past_v))
        angles = len(inputs[7]) if do_rotary else UNLIMITED
        step = _step(
            site.threads, kernel, heads, batch, angles, past, length.item(), *seqlens.ravel().tolist()
        )
        if step is None:
            return plain_step(*inputs, node=site.node, **attributes)
        launch, present, extents = step
        result, rotated, keys, values = new_result(), new_rotated(), site.empty(present), site.empty(present)
        # The kernel finds the address of every array, also of those that it will not read.
        launch(result, rotated, keys, values, *[q if x is None else x for x in inputs[:5]], *inputs[7:], q, q)
        if fresh > _FEW_TOKENS:
            targets = result.reshape(batch, fresh, kv_num_heads, -1, size).transpose(0, 2, 3, 1, 4)
            for entry, (start, end) in enumerate(extents):
                seen = (entry, slice(None), None, slice(end))
                arrays = targets[entry], rotated[entry], keys[seen], values[seen]
                attention(Band(start, end, heads.window - 1, 0), *map(Layout.of, arrays))(*arrays)
        return result, keys, values

    return functools.partial(in_window, run, local_window_size) if sliding_window_cache else run


def _cache_shape(x: np.ndarray | None) -> Sizes | None:
    """An empty shape stands for a cache that the kernel cannot read."""
    return None if x is None else x.shape if x.dtype == FLOAT32 and x.flags.c_contiguous else ()


@functools.lru_cache(maxsize=16)
def _step(
    threads: int, kernel: int, heads: decoding.Heads, batch: int, angles: int,
    past_shapes: tuple[Sizes | None, Sizes | None], total: int, *seqlens: int,
) -> tuple[Launch, Sizes, list[tuple[int, int]]] | None:  # fmt: skip
    """The launch, the shape of the new cache, and each entry's tokens. All layers of a model share them."""
    past = past_shapes[0][-2] if past_shapes[0] and len(past_shapes[0]) == 4 else 0
    if set(past_shapes) not in ({None}, {(batch, heads.kv_heads, past, heads.size)}):
        return None
    step = CacheStep(heads.fresh, heads.fresh, past, total)
    extents, capacity = cache_extents(step, np.array(seqlens), batch), step.capacity
    if capacity > SCRATCH_FLOATS - 256 or any(
        start + heads.fresh > angles or not end for start, end in extents
    ):
        return None
    parameters = [*heads, *decoding.Cache(past, capacity), *itertools.chain(*extents)]
    launch = shared_pool(threads).job(kernel, batch * heads.kv_heads, parameters, shared=True)
    return launch, (batch, heads.kv_heads, capacity, heads.size), extents
