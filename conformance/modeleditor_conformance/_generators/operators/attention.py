"""Attention and position embeddings of the default domain."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from ..networks import ATTENTION
from ..types import FLOAT32, code
from . import TAME, Draft, Shape, generator

HEAD_SIZES = (2, 4, 1, 3, 4, 8, 8, 16, 5, 32, 64)


def rotation_tables(case: Draft, shape: Shape, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    angles = case.rng().uniform(-np.pi, np.pi, shape)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def key_length(case: Draft) -> int:
    """Sometimes several tiles long, where kernels keep a running softmax."""
    return case.pick((70, 128, 130, 257)) if case.one_in(6) else case.size(65)


def additive_mask(case: Draft, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Hides some keys in one of the ways that exporters write, but never a query's first or last."""
    visible = case.rng().random(shape) < 0.7
    visible[..., [0, -1]] = True
    return _additive(case, visible, dtype)


def _additive(case: Draft, visible: np.ndarray, dtype: np.dtype) -> np.ndarray:
    weights = case.weights(visible.shape, dtype)
    hidden = np.asarray(case.pick((0, -10_000, -np.inf, ml_dtypes.finfo(dtype).min)), dtype)
    return np.where(visible, weights, hidden)


def _mask(case: Draft, scores: Shape, dtype: np.dtype) -> np.ndarray:
    shape = (*case.broadcastable(scores[:2]), *scores[2:])
    visible = case.rng().random(shape) < 0.7
    if case.version < 24 or not case.one_in(4):  # otherwise a query may see nothing
        visible[..., 0] = True
    return visible if case.flag() else _additive(case, visible, dtype)


@generator("Attention")
def attention(case: Draft) -> None:
    dtype, batch, kv_heads = case.type("T1"), case.size(3), case.between(1, 3)
    heads = kv_heads * case.pick((1, 1, 2, 3))
    queries, size = case.size(33), case.pick(HEAD_SIZES)
    keys = key_length(case) if case.flag() else queries
    value_size = case.pick(HEAD_SIZES) if case.one_in(3) else size
    if layer := case.real(ATTENTION):
        batch, (heads, kv_heads, size, queries, _) = 1, layer
        keys, value_size = queries, size
    packed = case.flag()
    if packed:
        case.attributes |= {"q_num_heads": heads, "kv_num_heads": kv_heads}

    def operand(count: int, length: int, width: int, styles: tuple[str, ...] = TAME) -> np.ndarray:
        return case.array(
            (batch, length, count * width) if packed else (batch, count, length, width), dtype, styles
        )

    causal = case.attribute("is_causal", 1)
    case.attribute("scale", 0.5, 0.125)
    if case.one_in(3):
        case.attribute("softcap", 2.0, 30.0)
        case.attribute("softmax_precision", code(FLOAT32))
        case.attribute("left_window_size", 0, 2)
        case.attribute("right_window_size", *((0,) if causal else (0, 1)))
    cache = case.pick(("", "", "inside", "inside", "outside")[: 5 if case.has("nonpad_kv_seqlen") else 4])
    past = case.size(9) if cache == "inside" else 0
    if layer:
        past = 0 if cache == "outside" or case.one_in(4) else layer.past
        keys += layer.past - past
    scores = case.one_in(5)
    if scores:
        case.attribute("qk_matmul_output_mode", 1, 2, 3)
    case.emit(
        operand(heads, queries, size, (*TAME, "wide")),
        operand(kv_heads, keys, size),
        operand(kv_heads, keys, value_size),
        _mask(case, (batch, heads, queries, past + keys), dtype) if case.flag() else None,
        *(
            case.weights((batch, kv_heads, past, width), dtype) if past else None
            for width in (size, value_size)
        ),
        case.integers((batch,), 1, keys) if cache == "outside" else None,
        outputs=[True, bool(past), bool(past), scores],
    )


@generator("RotaryEmbedding")
def rotary_embedding(case: Draft) -> None:
    dtype, batch, length, heads = case.type(), case.size(3), case.size(17), case.between(1, 4)
    half = case.pick((1, 2, 3, 4, 8, 16))
    known = 20
    if layer := case.real(ATTENTION):
        heads, half, length, known = layer.heads, layer.size // 2, layer.queries, layer.queries + layer.past
    rotated = case.attribute("rotary_embedding_dim", 2 * half, 2 * max(half // 2, 1)) or 2 * half
    case.attribute("interleaved", 1)
    shape: Shape = (batch, heads, length, 2 * half)
    if case.flag():
        shape = (batch, length, heads * 2 * half)
        case.attributes["num_heads"] = heads
    positions = None if case.one_in(3) else case.integers((batch, length), 0, known - 1)
    table = (batch, length, rotated // 2) if positions is None else (known, rotated // 2)
    case.emit(case.array(shape, dtype), *rotation_tables(case, table, dtype), positions)


@generator("LinearAttention")
def linear_attention(case: Draft) -> None:
    dtype, batch, length = case.type(), case.size(2), case.size(9)
    key_size, value_size = case.pick(HEAD_SIZES[:8]), case.pick(HEAD_SIZES[:8])
    kv_heads, ratio = case.between(1, 2), case.between(1, 3)
    heads, value_heads = kv_heads * ratio, kv_heads
    if case.optional("v_num_heads"):
        heads, value_heads = value_heads, heads
        case.attributes["v_num_heads"] = value_heads
    rule = case.attribute("update_rule", "linear", "gated", "delta")
    case.attribute("scale", 0.5)
    case.attribute("chunk_size", 2)
    decay = (batch, length, value_heads * case.pick((1, key_size)))
    case.emit(
        case.weights((batch, length, heads * key_size), dtype),
        case.uniform((batch, length, kv_heads * key_size), -(key_size**-0.5), key_size**-0.5, dtype),
        case.weights((batch, length, value_heads * value_size), dtype),
        case.weights((batch, value_heads, key_size, value_size), dtype) if case.flag() else None,
        case.uniform(decay, -1, 0, dtype) if "gated" in rule else None,
        case.uniform((batch, length, case.pick((value_heads, 1))), 0, 1, dtype) if "delta" in rule else None,
        q_num_heads=heads,
        kv_num_heads=kv_heads,
        outputs=2 + case.optional("states"),
    )
