"""Layers that carry a state along a sequence. Python loops over time, and NumPy does each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..kernels import MICROSOFT, attributes_of, in_float32, narrow, operator, widen
from ..operands import Array, require_one_of, require_rank, require_shape
from ..recurrent import recurrent_layer, scales_shape
from .activation import RECURRENT_ACTIVATIONS, swish
from .convolution import add_bias
from .rotary import merge_heads, split_heads

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
Cell = Callable[[Array, State], State]


def _unroll(
    op_type: str, make_cell: Callable[..., Cell], x: Array, w: Array, r: Array, bias: Array | None,
    lengths: Array | None, initial: Sequence[Array | None], **attributes: Any,
) -> tuple[Array, ...]:  # fmt: skip
    layer = recurrent_layer(op_type, x, w, r, bias, lengths, initial, **attributes)
    steps, batch, hidden, directions, clip, layout = layer
    if layout:
        x, initial = x.swapaxes(0, 1), [state if state is None else state.swapaxes(0, 1) for state in initial]
    ways, features = len(directions), x.shape[2]
    bias = np.zeros((ways, 2 * w.shape[1]), x.dtype) if bias is None else bias
    finals = [
        np.zeros((ways, batch, hidden), x.dtype) if state is None else state.copy() for state in initial
    ]
    if lengths is not None and ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must lie between 0 and {steps}")

    def limit(values: Array) -> Array:
        return values if clip is None else np.clip(values, -clip, clip)

    y = np.zeros((steps, ways, batch, hidden), x.dtype)
    for way, (order, activations) in enumerate(directions):
        input_bias, recurrent_bias = np.split(bias[way], 2)
        projected = (x.reshape(steps * batch, features) @ w[way].T + input_bias).reshape(
            steps, batch, len(w[way])
        )
        functions = (functools.partial(RECURRENT_ACTIVATIONS[name], **given) for name, given in activations)
        cell = make_cell(way, r[way].T, recurrent_bias, limit, *functions)
        state = tuple(final[way] for final in finals)
        for step in order:
            advanced = cell(projected[step], state)
            if lengths is None:
                state, y[step, way] = advanced, advanced[0]
            else:
                running = (step < lengths)[:, None]
                state = tuple(np.where(running, new, old) for new, old in zip(advanced, state, strict=True))
                y[step, way] = np.where(running, advanced[0], 0)
        for final, value in zip(finals, state, strict=True):
            # A sequence without a step has no last output.
            final[way] = value if lengths is None else np.where((lengths > 0)[:, None], value, 0)
    return (y.transpose(2, 0, 1, 3), *(final.swapaxes(0, 1) for final in finals)) if layout else (y, *finals)


@operator("RNN", since=7)
@in_float32
@attributes_of(recurrent_layer)
def rnn(
    x: Array, w: Array, r: Array, bias: Array | None = None, lengths: Array | None = None,
    initial_h: Array | None = None, **shared: Any,
) -> tuple[Array, ...]:  # fmt: skip
    def make_cell(way: int, weights: Array, offset: Array, limit: Activation, f: Activation) -> Cell:
        return lambda projected, state: (f(limit(projected + state[0] @ weights + offset)),)

    return _unroll("RNN", make_cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("GRU", since=7)
@in_float32
@attributes_of(recurrent_layer)
def gru(
    x: Array, w: Array, r: Array, bias: Array | None = None, lengths: Array | None = None,
    initial_h: Array | None = None, *, linear_before_reset: int = 0, **shared: Any,
) -> tuple[Array, ...]:  # fmt: skip
    def make_cell(
        way: int, weights: Array, offset: Array, limit: Activation, f: Activation, g: Activation
    ) -> Cell:
        size = len(weights)
        gating, rest = slice(2 * size), slice(2 * size, None)

        def cell(projected: Array, state: State) -> State:
            (h,) = state
            gates = f(limit(projected[:, gating] + h @ weights[:, gating] + offset[gating]))
            update, reset = gates[:, :size], gates[:, size:]
            if linear_before_reset:
                carried = reset * (h @ weights[:, rest] + offset[rest])
            else:
                carried = (reset * h) @ weights[:, rest] + offset[rest]
            return ((1 - update) * g(limit(projected[:, rest] + carried)) + update * h,)

        return cell

    return _unroll("GRU", make_cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("LSTM", since=7)
@in_float32
@attributes_of(recurrent_layer)
def lstm(
    x: Array, w: Array, r: Array, bias: Array | None = None, lengths: Array | None = None,
    initial_h: Array | None = None, initial_c: Array | None = None, peepholes: Array | None = None, *,
    input_forget: int = 0, **shared: Any,
) -> tuple[Array, ...]:  # fmt: skip
    cells = _lstm_cells(len(w), peepholes, input_forget, np.asarray)
    return _unroll("LSTM", cells, x, w, r, bias, lengths, [initial_h, initial_c], **shared)


def _through_bytes(x: Array, axis: int | None) -> Array:
    """Quantised as by DynamicQuantizeLinear, over one axis or all, and dequantised."""
    low, high = x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = np.rint(-low / scale)
    return np.clip(np.rint(x / scale), -zero, 255 - zero) * scale


@operator("DynamicQuantizeLSTM", domain=MICROSOFT)
@attributes_of(recurrent_layer)
def quantized_lstm(
    x: Array, w: Array, r: Array, bias: Array | None, lengths: Array | None, initial_h: Array | None,
    initial_c: Array | None, peepholes: Array | None, w_scale: Array, w_zero: Array, r_scale: Array,
    r_zero: Array, *, input_forget: int = 0, **shared: Any,
) -> tuple[Array, ...]:  # fmt: skip
    def real(name: str, codes: Array, *parameters: Array) -> Array:
        scale, zero = (values.reshape(scales_shape(name, codes, values)) for values in parameters)
        return ((codes.astype(np.float32) - zero) * scale).swapaxes(1, 2)

    w, r = real("W", w, w_scale, w_zero), real("R", r, r_scale, r_zero)
    used = len(x) if lengths is None else lengths.max(initial=0)
    x = np.concatenate([_through_bytes(x[:used], None), x[used:]])
    # Each sequence's state has a scale of its own, as in onnxruntime when it has a thread for each.
    cells = _lstm_cells(len(w), peepholes, input_forget, lambda h: _through_bytes(h, 1))
    return _unroll("LSTM", cells, x, w, r, bias, lengths, [initial_h, initial_c], **shared)


def _lstm_cells(
    ways: int, peepholes: Array | None, input_forget: int, recalled: Activation
) -> Callable[..., Cell]:
    def make_cell(
        way: int,
        weights: Array,
        offset: Array,
        limit: Activation,
        f: Activation,
        g: Activation,
        h: Activation,
    ) -> Cell:
        size = len(weights)
        require_shape(peepholes, "P", [ways, 3 * size])

        def gate(sums: Array, index: int, memory: Array) -> Array:
            part = slice(index * size, (index + 1) * size)
            return f(
                limit(sums[:, part] if peepholes is None else sums[:, part] + peepholes[way, part] * memory)
            )

        def cell(projected: Array, state: State) -> State:
            sums, memory = projected + recalled(state[0]) @ weights + offset, state[1]
            admit = gate(sums, 0, memory)
            retain = 1 - admit if input_forget else gate(sums, 2, memory)
            memory = retain * memory + admit * g(limit(sums[:, 3 * size :]))
            return gate(sums, 1, memory) * h(memory), memory

        return cell

    return make_cell


@operator("LinearAttention")
def linear_attention(
    query: Array, key: Array, value: Array, past: Array | None = None, decay: Array | None = None,
    beta: Array | None = None, *, node: Node, q_num_heads: int, kv_num_heads: int, v_num_heads: int = 0,
    chunk_size: int = 64, scale: float = 0.0, update_rule: str = "gated_delta",
) -> tuple[Array, Array, Array]:  # fmt: skip
    require_one_of("update_rule", update_rule, "linear", "gated", "delta", "gated_delta")
    if (decay is not None) != ("gated" in update_rule) or (beta is not None) != ("delta" in update_rule):
        raise ValueError(
            f"decay goes with the gated rules and beta with the delta rules, not {update_rule!r}"
        )
    heads = v_num_heads or kv_num_heads
    q, k, v = (
        split_heads(widen(x), n) for x, n in ((query, q_num_heads), (key, kv_num_heads), (value, heads))
    )
    if heads % kv_num_heads or q_num_heads % kv_num_heads or (v_num_heads and q_num_heads != kv_num_heads):
        raise ValueError(f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads do not match up")
    q, k = q.repeat(heads // kv_num_heads, 1), k.repeat(heads // kv_num_heads, 1)
    batch, readers, steps, size = q.shape
    require_shape(k, "key", [batch, heads, steps, size])
    require_shape(v, "value", [batch, heads, steps, v.shape[3]])
    state = np.zeros((batch, heads, size, v.shape[3]), q.dtype) if past is None else narrow(past, q.dtype)
    require_shape(state, "past_state", [batch, heads, size, v.shape[3]])
    retention = None if decay is None else np.exp(split_heads(widen(decay), heads))
    grouped = q.reshape(batch, heads, readers // heads, steps, size) * (scale or size**-0.5)
    y = np.empty((*grouped.shape[:4], v.shape[3]), q.dtype)
    history = np.empty((batch, steps if len(node.outputs) > 2 else 0, *state.shape[1:]), q.dtype)
    for step in range(steps):
        if retention is not None:
            state = state * retention[:, :, step, :, None]
        written = v[:, :, step, None]
        if beta is not None:
            written = widen(beta[:, step, :, None, None]) * (written - k[:, :, step, None] @ state)
        state = state + k[:, :, step, :, None] * written
        y[:, :, :, step] = grouped[:, :, :, step] @ state
        history[:, step : step + 1] = state[:, None]
    stored = query.dtype if past is None else past.dtype
    output = merge_heads(y.reshape(batch, readers, steps, v.shape[3]))
    return narrow(output, query.dtype), narrow(state, stored), narrow(history, stored)


@operator("CausalConvWithState")
@in_float32
def causal_conv(
    x: Array, w: Array, bias: Array | None = None, past: Array | None = None, *,
    activation: str = "none", dilation: int = 1,
) -> tuple[Array, Array]:  # fmt: skip
    require_one_of("activation", activation, "none", "silu", "swish")
    require_rank(x, "input", 3, 3)
    batch, channels, length = x.shape
    require_shape(w, "weight", [channels, 1, max(w.shape[-1], 1)])
    history = (batch, channels, (w.shape[2] - 1) * dilation)
    past = np.zeros(history, x.dtype) if past is None else past
    require_shape(past, "past_state", history)
    samples = np.concatenate([past, x], 2)
    taps = (w[:, :, tap] * samples[:, :, tap * dilation :][:, :, :length] for tap in range(w.shape[2]))
    y = add_bias(functools.reduce(np.add, taps), bias)
    return y if activation == "none" else swish(y), samples[:, :, length:]
