"""onnxruntime's operators for language models, by standard ones."""

from __future__ import annotations

import numpy as np

from modeleditor._editing.forms.library import Site, Size, Term, cover, form
from modeleditor._editing.forms.tensors import (
    along,
    as_term,
    fixed,
    flat,
    from_the_front,
    larger,
    padded,
    shaped,
    sizes,
    smaller,
)
from modeleditor._formulas.families.quantized_products import fields


def _projections(site: Site) -> list[Term]:
    """Queries, keys and values as [batch, head, position, channel]."""
    heads, shared, (query, key, value) = site.get("num_heads"), site.get("kv_num_heads"), site.inputs[:3]

    def split(x: Term, count: int) -> Term:
        return shaped(x, [*sizes(x)[:2], count, x.size(2) // count]).transpose(0, 2, 1, 3)

    if key is None:
        packed = split(query, heads + 2 * shared)
        parts = [packed.slice(1, 0, heads), packed.slice(1, heads, -shared), packed.slice(1, -shared)]
    else:
        parts = [split(query, heads), split(key, shared), split(value, shared)]
    for at, name in enumerate("qk"):
        if weight := site.input(14 + at):
            epsilon = site.get(f"{name}_norm_epsilon") or site.get("qk_norm_epsilon", 1e-6)
            parts[at] = site.op.RMSNormalization(parts[at], weight, epsilon=epsilon)
    return parts


def _appended(past: Term | None, new: Term, capacity: Size, starts: Term, ends: Term) -> Term:
    """Each sample's past up to its start, its new entries up to its end, and then zeros."""
    op, held = new.op, past.size(2) if past else 0
    table = padded(op.Concat(past, new, axis=2) if past else new, {2: 1}).transpose(0, 2, 1, 3)
    (batch, rows, *entry), places = sizes(table), op.arange(capacity)
    sources = op.Where(places < starts, places, op.Where(places < ends, places - starts + held, rows - 1))
    sources += (op.arange(batch) * rows).unsqueeze(1)
    return op.Gather(shaped(table, [batch * rows, *entry]), sources).transpose(0, 2, 1, 3)


def _weights(site: Site, scores: Term, allowed: Term) -> Term:
    op, sink = site.op, site.input(11)
    masked = op.Where(allowed, scores, -np.inf)
    if sink or site.get("smooth_softmax") == 1:
        # A sink is the score of one more key, which has no value.
        extra = op.Expand(along(sink, 1, 4) if sink else np.zeros((), scores.dtype), [*sizes(scores)[:3], 1])
        return op.Where(allowed, op.Softmax(op.Concat(masked, extra, axis=3), axis=3).slice(3, 0, -1), 0)
    return op.Where(allowed, op.Softmax(masked, axis=3), 0)


@form("com.microsoft.GroupQueryAttention", widens=True)
def grouped_attention_by_products(site: Site) -> list[Term]:
    """By matrix products and Softmax."""
    op, get = site.op, site.get
    is_plain = {get("k_quant_type", "NONE"), get("v_quant_type", "NONE")} == {"NONE"}
    cover(is_plain and not get("sliding_window_cache"), "its cache is quantised or windowed")
    q, k, v = _projections(site)
    (batch, heads, length, width), pasts = sizes(q), site.inputs[3:5]
    ends, total = (
        flat(site.inputs[5]).cast(np.int64).unsqueeze(1) + 1,
        site.inputs[6].cast(np.int64).reshape(),
    )
    counts = flat(site.inputs[16]).cast(np.int64).unsqueeze(1) if site.input(16) else op.Min(ends, length)
    steps = op.arange(length)
    positions = ends - counts + steps
    if get("do_rotary"):
        angles = given = site.input(9) or positions
        if site.input(9) and not site.input(16):  # The first prompt gives only its first position.
            angles = op.Where(op.Equal(total, length), flat(given).slice(0, 0, 1) + steps, given)
        angles, tables = op.Where(steps < counts, angles, 0), site.inputs[7:9]
        options = {"interleaved": get("rotary_interleaved"), "rotary_embedding_dim": 2 * fixed(tables[0], 1)}
        q, k = (op.RotaryEmbedding(x, *tables, angles.slice(1, 0, x.size(2)), **options) for x in (q, k))
    # With no new keys, the cache is another layer's and already holds these tokens.
    starts = ends - counts * smaller(op, k.size(2), 1)
    capacity = larger(op, total, pasts[0].size(2)) if pasts[0] else total
    present = [_appended(past, new, capacity, starts, ends) for past, new in zip(pasts, (k, v), strict=True)]

    owners = np.arange(get("num_heads")) // (get("num_heads") // get("kv_num_heads"))
    k, v = (op.Gather(x.slice(2, 0, total), owners, axis=1) for x in present)
    scores = q @ k.transpose(0, 1, 3, 2) * (get("scale") or 1 / op.Sqrt(as_term(op, width, q.dtype)))
    if (cap := get("softcap", 0)) > 0:
        scores = op.Tanh(scores / cap) * cap
    if site.input(10):
        scores += site.inputs[10].slice(3, 0, total)
    keys = op.arange(total)
    behind, allowed = positions.unsqueeze(1, 3) - keys, keys < ends.unsqueeze(1, 2)
    if get("causal", 1):
        allowed &= behind >= 0
    if (window := get("local_window_size", -1)) >= 0:
        allowed &= behind < window
    weights = _weights(site, scores, allowed)
    y = shaped((weights @ v).transpose(0, 2, 1, 3), [batch, length, heads * v.size(3)])
    return [y, *present, weights if get("qk_output") == 2 else op.Where(allowed, scores, 0)]


@form("com.microsoft.GatherBlockQuantized", widens=True)
def gathered_then_dequantized(site: Site) -> Term:
    """By Gather and arithmetic."""
    op, (data, indices, scales), zeros = site.op, site.inputs[:3], site.input(3)
    axis, bits, block = (
        site.get("gather_axis", 0) % data.rank,
        site.get("bits", 4),
        site.get("block_size", 128),
    )
    across, is_packed = site.get("quantize_axis", 1) % data.rank, data.dtype == np.uint8
    cover(block and axis != across and (not is_packed or across == data.rank - 1), "it gathers within blocks")
    size = data.size(axis)
    wanted = from_the_front(flat(indices), size)
    is_found = (wanted >= 0) & (wanted < size)

    def taken(x: Term) -> Term:
        rows = op.Where(is_found, wanted, 0)
        rows = rows if x is data else op.Min(rows, x.size(axis) - 1)  # it may broadcast
        if x.dtype == np.uint8:
            return fields(op, op.Gather(x, rows, axis=axis), bits)
        return op.Gather(x.cast(np.float32), rows, axis=axis)

    codes = taken(data)
    blocks = op.Min(op.arange(codes.size(across)) // block, scales.size(across) - 1)
    middle = op.Gather(taken(zeros), blocks, axis=across) if zeros else is_packed * 2.0 ** (bits - 1)
    y = (codes - middle) * op.Gather(taken(scales), blocks, axis=across)
    y = op.Where(along(is_found, axis, data.rank), y, 0)
    return shaped(y, [*sizes(y)[:axis], *sizes(indices), *sizes(y)[axis + 1 :]])
