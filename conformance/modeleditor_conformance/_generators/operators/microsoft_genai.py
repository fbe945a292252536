"""What onnxruntime-genai's builder writes."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ..types import FLOAT16, FLOAT32, INT32, UINT8
from . import Draft, generator
from .attention import rotation_tables
from .microsoft import MICROSOFT
from .normalization import EPSILONS, samples


def _float_type(case: Draft) -> np.dtype:
    return case.type() if case.one_in(3) else case.type_among((FLOAT32,))


def _window(case: Draft) -> tuple[int, ...]:
    """The leading axis of a state, if it has one."""
    window = case.attribute("state_window", 0, 0, 1, 3)
    return (window,) if window else ()


@generator("CausalConvWithState", domain=MICROSOFT)
def causal_convolution(case: Draft) -> None:
    dtype, (batch, channels, length) = _float_type(case), case.shape(3, 3, empty=False, budget=600)
    kernel, window = case.between(1, 5), _window(case)
    history = (kernel - 1) * case.attribute("dilation", 1, 2, 3)
    case.attribute("activation", "silu", "swish", "none")
    case.emit(
        case.uniform((batch, channels, length), -4, 4, dtype),
        case.weights((channels, 1, kernel), dtype),
        case.weights((channels,), dtype) if case.flag() else None,
        case.weights((*window, batch, channels, history), dtype) if not case.one_in(3) else None,
        outputs=2,
    )


@generator("LinearAttention", "GatedDeltaNet", domain=MICROSOFT)
def linear_attention(case: Draft) -> None:
    dtype, tokens, is_packed = _float_type(case), (case.size(2), case.size(9)), case.has("q_num_heads")
    size, value_size, window = case.pick((2, 3, 8, 16)), case.pick((1, 4, 5, 16)), _window(case)
    few = case.between(1, 2)
    many = few * case.between(1, 3)
    layouts = (few, few, many), (few, many, many), (many, few, few)
    heads, key_heads, value_heads = case.pick(layouts) if is_packed else layouts[0]
    rule = case.attribute("update_rule", "gated_delta", "linear", "gated", "delta")
    case.attribute("scale", 0.5)
    case.attribute("chunk_size", 2)
    case.attribute("qk_l2_norm", 1)
    gate_size = case.pick(((), (size,)))
    series: dict[str, Any] = {
        "query": case.weights((*tokens, heads, size), dtype),
        "key": case.uniform((*tokens, key_heads, size), -(size**-0.5), size**-0.5, dtype),
        "value": case.weights((*tokens, value_heads, value_size), dtype),
    }
    given: dict[str, Any] = {}
    if "gated" in rule:
        series["decay"] = case.uniform((*tokens, value_heads, *gate_size), -1, 0, dtype)
        if case.attribute("gate_activation", "softplus", "qwen", "sigmoid") not in (None, "none"):
            case.attribute("gate_lower_bound", -2.0)
            given["a_log"] = case.uniform((value_heads,), -1, 1, FLOAT32)
            given["dt_bias"] = case.weights((value_heads, *gate_size), FLOAT32)
    if "delta" in rule:
        case.attribute("beta_activation", "sigmoid")
        series["beta"] = case.uniform((*tokens, 1 if is_packed and case.flag() else value_heads), 0, 1, dtype)
    if is_packed:
        series = {name: x.reshape(*tokens, -1) for name, x in series.items()}
        given |= {"q_num_heads": heads, "kv_num_heads": value_heads}
        if not case.one_in(3):
            given["past_state"] = case.weights((*window, tokens[0], value_heads, size, value_size), dtype)
    else:
        given["initial_state"] = case.weights((tokens[0], value_heads, value_size, size), FLOAT32)
    case.emit(**series, **given, outputs=2)


@generator("LinearAttentionGate", domain=MICROSOFT)
def linear_attention_gate(case: Draft) -> None:
    dtype, shape, has_beta = case.type(), case.shape(3, 3, empty=False, budget=600), case.flag()
    case.emit(
        case.uniform(shape, -30, 30, dtype),
        case.weights(shape[2:], FLOAT32),
        case.uniform(shape[2:], -16, 0, FLOAT32),
        case.uniform(shape, -30, 30, dtype) if has_beta else None,
        outputs=1 + has_beta,
    )


@generator("GatedRMSNorm", domain=MICROSOFT)
def gated_rms_norm(case: Draft) -> None:
    dtype, size = case.type(), case.size(65)
    shape = (*case.shape(0, 2, empty=False, budget=12), size * case.between(1, 3))
    case.attribute("epsilon", *EPSILONS)
    case.attribute("activation", "silu", "swish", "sigmoid")
    case.emit(samples(case, shape, dtype), case.weights((size,), dtype), case.uniform(shape, -8, 8, dtype))


@generator("GatedAdd", domain=MICROSOFT)
def gated_add(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(1, 4, empty=False)
    case.emit(case.array(shape, dtype), case.array(shape, dtype), case.weights((*shape[:-1], 1), dtype))


@generator("MRotaryEmbedding", domain=MICROSOFT)
def multimodal_rotary_embedding(case: Draft) -> None:
    dtype, batch, length, heads = case.type(), case.size(3), case.size(9), case.between(1, 3)
    sections = [case.between(1, 6), case.below(5), case.below(5)]
    pairs, unturned = sum(sections), case.pick((0, 0, 2, 8))
    size = 2 * pairs + unturned
    case.attribute("mrope_layout", 0, 1, 1)
    case.attribute("interleaved", 1)
    is_explicit = unturned or case.flag()
    case.emit(
        case.weights(
            (batch, heads, length, size) if case.one_in(3) else (batch, length, heads * size), dtype
        ),
        case.integers((3, batch, length), 0, 19),
        *rotation_tables(case, (20, pairs), dtype),
        mrope_section=sections,
        num_heads=heads if is_explicit else None,
        rotary_embedding_dim=2 * pairs if is_explicit else None,
    )


def _projections(
    case: Draft, tokens: tuple[int, ...], positions: int, dtype: np.dtype
) -> tuple[int, int, Any]:
    """The number and size of the key heads, and what the kinds of grouped attention have in common."""
    kv_heads, size = case.between(1, 2), case.pick((16, 32))
    heads = kv_heads * case.between(1, 3)
    parts = [case.weights((*tokens, count * size), dtype) for count in (heads, kv_heads, kv_heads)]
    parts = [np.concatenate(parts, -1)] if case.one_in(3) else parts
    given: dict[str, Any] = dict(zip(("query", "key", "value"), parts, strict=False))
    case.attribute("scale", 0.5)
    if case.attribute("do_rotary", 1):
        case.attribute("rotary_interleaved", 1)
        given["cos_cache"], given["sin_cache"] = rotation_tables(
            case, (positions, case.pick((size // 2, 8))), dtype
        )
    return kv_heads, size, given | {"num_heads": heads, "kv_num_heads": kv_heads}


@generator("SparseAttention", domain=MICROSOFT)
def sparse_attention(case: Draft) -> None:
    dtype, batch, block, blocks = _float_type(case), case.size(2), 16, case.between(1, 4)
    capacity = block * blocks
    total = capacity - case.below(block)
    length = case.pick((total, 1, 1))
    lengths = np.full(batch, total, INT32)
    if case.flag():
        lengths[1:] = case.integers((batch - 1,), 1, total)
    kv_heads, size, given = _projections(case, (batch, length), capacity, dtype)
    count = case.pick((1, given["num_heads"], kv_heads))
    layouts = np.tril(case.rng().random((count, blocks, blocks)) < 0.5) | np.eye(blocks, dtype=bool)
    starts = np.pad(layouts.sum(2).cumsum(1), [(0, 0), (1, 0)])
    columns = [np.pad(x.nonzero()[1], (0, starts.max() - x.sum()), constant_values=-1) for x in layouts]
    case.emit(
        **given,
        **{
            name: case.fed(case.weights((batch, kv_heads, capacity, size), dtype))
            for name in ("past_key", "past_value")
        },
        block_row_indices=starts.astype(INT32),
        block_col_indices=np.array(columns, INT32),
        total_sequence_length=np.asarray(total, INT32),
        key_total_sequence_lengths=lengths,
        sparse_block_size=block,
        outputs=3,
    )


@generator("PagedAttention", domain=MICROSOFT)
def paged_attention(case: Draft) -> None:
    dtype, batch, block, pages = case.type(), case.size(3), 16, case.between(1, 3)
    counts = case.integers((batch,), 1, case.pick((1, 7)))
    known = case.integers((batch,), 0, pages * block - int(counts.max()))
    kv_heads, size, given = _projections(case, (int(counts.sum()),), pages * block, dtype)
    table = case.rng().permutation(batch * pages + 1)[1:].reshape(batch, pages)
    is_used = np.arange(pages) * block < (known + counts)[:, None]
    case.attribute("softcap", 2.0)
    case.attribute("local_window_size", 1, 5, 20)
    if case.one_in(3):
        case.attribute("qk_norm_epsilon", 0.5)
        given |= {name: case.weights((size,), dtype) for name in ("q_norm_weight", "k_norm_weight")}
    case.emit(
        **given,
        **{
            name: case.fed(case.weights((table.size + 1, block, kv_heads, size), dtype))
            for name in ("key_cache", "value_cache")
        },
        cumulative_sequence_length=np.append(0, counts.cumsum()).astype(INT32),
        past_seqlens=known.astype(INT32),
        block_table=np.where(is_used, table, -1).astype(INT32),
        head_sink=case.weights((given["num_heads"],), dtype) if case.one_in(3) else None,
        outputs=3,
    )


@generator("MatMulBlockQuantizedFp8Weight", "MatMulBlockQuantizedFp4Weight", domain=MICROSOFT)
def small_float_product(case: Draft) -> None:
    dtype, columns, depth = (
        case.type_among((FLOAT16, *case.allowed_types())),
        case.size(17),
        2 * case.size(80),
    )
    blocks = (columns, -(-depth // case.attribute("block_size", 16, 32)))
    factor = case.uniform((), 0.002, 0.02, FLOAT32)
    if case.has("b_scale"):
        codes = case.uniform((columns, depth), -448, 448, FLOAT32).astype(ml_dtypes.float8_e4m3fn)
        operands = [codes, case.uniform(blocks, 1e-4, 1e-3, FLOAT32), factor if case.one_in(3) else None]
    else:
        codes = case.integers((columns, depth // 2), 0, 255, UINT8)
        operands = [codes, case.integers(blocks, 0, 90, UINT8), factor, factor * 3 if case.flag() else None]
    a = case.uniform((*case.shape(1, 2, empty=False, budget=9), depth), -2, 2, dtype)
    case.emit(a, *operands, bias=case.weights((columns,), dtype) if case.flag() else None)
