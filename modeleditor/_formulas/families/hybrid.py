"""The recurrent layers and gates of hybrid language models, as onnxruntime-genai's builder writes them."""

from __future__ import annotations

from typing import Any

from modeleditor._formulas.families import FLOATS, Ops, Size, Term, cover, formula, require, require_shape

_MOST_STATES = 8
_BOUNDED_GATES = ("sigmoid", "kda")


def _latest(op: Ops, past: Term | None, window: int) -> Term | None:
    require(0 <= window <= _MOST_STATES, f"state_window must be from 0 to {_MOST_STATES}, not {window}")
    if past is None or not window:
        return past
    require_shape(past, window, *[None] * (past.rank - 1))
    return op.Gather(past, window - 1)


@formula(
    "CausalConvWithState",
    "input:T weight:T bias:T? past_state:T?",
    "output:T present_state:T state_update:T?",
    T=FLOATS,
)
def causal_convolution(
    op: Ops, x: Term, weight: Term, bias: Term | None, past: Term | None, *, activation: str = "none",
    dilation: int = 1, ndim: int = 1, state_window: int = 0, channels_last: int = 0,
    state_channels_last: int = -1, state_length: int = 0, state_update_capacity: int = 0,
    input_channels: int = 0, input_channel_offset: int = 0,
) -> tuple[Term, Term]:  # fmt: skip
    """ONNX's operator of this name, which may also keep the states after the last few tokens."""
    cover(ndim == 1 and not channels_last, "only [batch, channel, position] is supported")
    for_cuda = state_length, state_update_capacity, input_channels, input_channel_offset
    cover(not any(for_cuda) and state_channels_last < 1, "the attributes for CUDA alone are not supported")
    cover(activation in ("none", "silu", "swish"), f"the activation {activation!r} is not supported")
    require(dilation > 0, f"dilation must be positive, not {dilation}")
    require_shape(x, None, None, None)
    require_shape(weight, x.size(1), 1, None)
    require_shape(bias, x.size(1))
    taps, length, past = weight.size(2), x.size(2), _latest(op, past, state_window)
    require(taps, "the kernel is empty")
    kept, w = (taps - 1) * dilation, weight.widened()
    require_shape(past, x.size(0), x.size(1), kept)
    samples = op.Concat(past, x, axis=2) if past else op.Pad(x, [kept, 0], None, [2])
    wide = samples.widened()
    if isinstance(taps, int):
        terms = [
            wide.slice(2, at * dilation, length + at * dilation) * op.Gather(w, at, axis=2)
            for at in range(taps)
        ]
        y = sum(terms[1:], terms[0])
    else:
        windows = op.Gather(wide, op.arange(length).unsqueeze(1) + op.arange(taps) * dilation, axis=2)
        y = op.ReduceSum(windows * w, [3], keepdims=0)
    y = y + bias.widened().unsqueeze(1) if bias else y
    y = op.Reshape((y if activation == "none" else y * op.Sigmoid(y)).cast(x.dtype), op.Shape(x), allowzero=1)
    if not state_window:
        return y, op.Gather(samples, op.arange(kept) + length, axis=2)
    tokens = op.arange(state_window) + (length - state_window + 1)
    states = op.Gather(samples, op.Max(tokens, 0).unsqueeze(1) + op.arange(kept), axis=2)
    return y, op.Where((tokens > 0).unsqueeze(1, 2, 3), states.transpose(2, 0, 1, 3), 0.0)


def _repeated(op: Ops, x: Term, size: Size, heads: Size) -> Term:
    """[batch, token, head * size], with each head repeated for the adjacent ones that share it."""
    given = x.size(2) // size
    if isinstance(given, int) and isinstance(heads, int):
        require(given and heads % given == 0, f"{given} heads cannot be shared among {heads}")
        if given == heads:
            return x
    return op.Expand(x.reshape(0, 0, given, 1, size), [heads // given, 1]).reshape(0, 0, heads * size)


@formula(
    "LinearAttention",
    "query:T key:T value:T past_state:S? decay:T? beta:T?",
    "output:T present_state:S",
    T=FLOATS,
    S=FLOATS,
)
def linear_attention(
    op: Ops, query: Term, key: Term, value: Term, past: Term | None, decay: Term | None, beta: Term | None, *,
    q_num_heads: int, kv_num_heads: int, update_rule: str = "gated_delta", scale: float = 0.0,
    chunk_size: int = 64, state_window: int = 0,
) -> tuple[Term, Term]:  # fmt: skip
    """ONNX's operator of this name, in which value heads may also share queries and keys."""
    require(min(q_num_heads, kv_num_heads) > 0, "q_num_heads and kv_num_heads must be positive")
    for x in (query, key, value):
        require_shape(x, None, None, None)
    size, heads = query.size(2) // q_num_heads, max(q_num_heads, kv_num_heads)
    require(size, f"the query is too narrow for {q_num_heads} heads")
    projections = _repeated(op, query, size, heads), _repeated(op, key, size, kv_num_heads), value
    series = [x and x.widened() for x in (*projections, decay, beta)]

    def scanned(parts: list[Term | None], state: Term | None, outputs: int = 2) -> Any:
        return op.LinearAttention(
            *parts[:3], state and state.widened(), *parts[3:], q_num_heads=heads, kv_num_heads=kv_num_heads,
            update_rule=update_rule, scale=scale, outputs=outputs,
        )  # fmt: skip

    state, stored = _latest(op, past, state_window), (past or query).dtype
    if not state_window:
        y, state = scanned(series, state)
        return y.cast(query.dtype), state.cast(stored)
    # In two parts, so that a long prompt does not store a state for each token.
    early, state = scanned([x and x.slice(1, 0, -state_window) for x in series], state)
    late, _, states = scanned([x and x.slice(1, -state_window) for x in series], state, 3)
    padded = op.Pad(states.transpose(1, 0, 2, 3, 4), [state_window - states.size(1), 0], None, [0])
    return op.Concat(early, late, axis=1).cast(query.dtype), padded.cast(stored)


def _log_decay(op: Ops, raw: Term, a_log: Term | None, bias: Term | None, name: str, lowest: float) -> Term:
    """From [batch, token, head, 1 or key size]."""
    if name == "none":
        return raw
    cover(name in ("softplus", "qwen", *_BOUNDED_GATES), f"the gate_activation {name!r} is not supported")
    require(a_log and bias, f"the gate_activation {name!r} needs a_log and dt_bias")
    assert a_log and bias
    rate, shifted = op.Exp(a_log).unsqueeze(1), raw + bias.reshape(raw.size(2), -1)
    return op.Sigmoid(rate * shifted) * lowest if name in _BOUNDED_GATES else -rate * op.Softplus(shifted)


@formula(
    "GatedDeltaNet",
    "query:T key:T? value:T? cu_seqlens:TI? decay:TG? beta:TG? initial_state:TS? a_log:TS? dt_bias:TS? "
    "capture_count:TI? state_update_active:TI?",
    "output:T final_state:TS? state_update:TS?",
    T=FLOATS,
    TG=FLOATS,
    TS="float",
    TI="int32",
)
def gated_delta_net(
    op: Ops, query: Term, key: Term | None, value: Term | None, offsets: Term | None, decay: Term | None,
    beta: Term | None, past: Term | None, a_log: Term | None, dt_bias: Term | None, *capture: Term | None,
    update_rule: str = "gated_delta", scale: float = 0.0, gate_activation: str = "none",
    gate_lower_bound: float = -5.0, beta_activation: str = "none", qk_l2_norm: int = 0, chunk_size: int = 64,
    state_update_capacity: int = 0,
) -> tuple[Term, Term]:  # fmt: skip
    """LinearAttention over [batch, token, head, channel], with its gates, and a transposed state."""
    cover(key and value and query.rank == 4 and not offsets, "packed tokens or projections are not supported")
    cover(not any(capture) and not state_update_capacity, "state updates are not supported")
    cover(beta_activation in ("none", "sigmoid"), f"the beta_activation {beta_activation!r} is not supported")
    assert key and value
    require_shape(key, *query.shape)
    require_shape(value, *query.shape[:2], None, None)
    cover(query.shape[2] and value.shape[2], "the numbers of heads must be fixed")
    q, k, v = (x.widened() for x in (query, key, value))
    if qk_l2_norm:
        epsilon = 1e-6 if gate_activation in _BOUNDED_GATES else 1e-12  # the kernel's; the schema has none
        q, k = (x / op.Sqrt(op.ReduceSumSquare(x, [3]) + epsilon) for x in (q, k))
    if decay:
        raw = decay.widened() if decay.rank == 4 else decay.widened().unsqueeze(3)
        decay = _log_decay(op, raw, a_log, dt_bias, gate_activation, gate_lower_bound)
    beta = beta and (op.Sigmoid(beta.widened()) if beta_activation == "sigmoid" else beta.widened())
    *projections, decay = (x and x.reshape(0, 0, x.size(2) * x.size(3)) for x in (q, k, v, decay))
    y, state = op.microsoft.LinearAttention(
        *projections, past and past.transpose(0, 1, 3, 2), decay, beta, q_num_heads=query.shape[2],
        kv_num_heads=value.shape[2], update_rule=update_rule, scale=scale, outputs=2,
    )  # fmt: skip
    return y.reshape(0, 0, value.size(2), value.size(3)).cast(query.dtype), state.transpose(0, 1, 3, 2)


@formula("LinearAttentionGate", "a:T dt_bias:TF decay_scale:TF b:T?", "decay:T beta:T?", T=FLOATS, TF="float")
def linear_attention_gate(
    op: Ops, a: Term, dt_bias: Term, decay_scale: Term, b: Term | None
) -> tuple[Term, Term | None]:
    """decay_scale * Softplus(a + dt_bias), and Sigmoid(b)."""
    for per_head in (dt_bias, decay_scale):
        require_shape(per_head, a.size(-1))
    return (decay_scale * op.Softplus(a.widened() + dt_bias)).cast(a.dtype), b and op.Sigmoid(b)


@formula("GatedRMSNorm", "X:T scale:T gate:T", "Y:T", T=FLOATS)
def gated_rms_norm(
    op: Ops, x: Term, scale: Term, gate: Term, *, epsilon: float = 1e-5, activation: str = "silu"
) -> Term:
    """RMS normalisation of each run of as many elements as the scale has, times the activated gate."""
    cover(activation in ("silu", "swish", "sigmoid"), f"the activation {activation!r} is not supported")
    require_shape(scale, None)
    require_shape(gate, *x.shape)
    width, size, kept = x.size(-1), scale.size(0), [0] * (x.rank - 1)
    if isinstance(width, int) and isinstance(size, int):
        require(size and width % size == 0, f"a scale of {size} does not divide a row of {width}")
    y = op.RMSNormalization(x.widened().reshape(*kept, width // size, size), scale.widened(), epsilon=epsilon)
    opening = op.Sigmoid(wide := gate.widened())
    return (y.reshape(*kept, width) * (opening if activation == "sigmoid" else wide * opening)).cast(x.dtype)


@formula("GatedAdd", "X:T Y:T gate:T gate_weight:T?", "output:T", T=FLOATS)
def gated_add(op: Ops, x: Term, y: Term, gate: Term, weight: Term | None) -> Term:
    """X + Y * gate, with one gate for each row."""
    cover(weight is None, "gate_weight, which is for CUDA alone, is not supported")
    require_shape(y, *x.shape)
    require_shape(gate, *x.shape[:-1], 1)
    return x + y * gate
