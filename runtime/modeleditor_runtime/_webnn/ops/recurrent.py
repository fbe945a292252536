"""Recurrent layers, unrolled. WebNN's own have no lengths, no clipping, and three of the activations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ... import providers as p
from .. import algebra as a
from ..graph import Declined, Operand
from . import in_float32, operator
from .activations import RECURRENT_ACTIVATIONS
from .arithmetic import clip
from .indexing import checked_lengths

_MOST_STEPS = 2048
Activation = Callable[[Operand], Operand]
State = Sequence[Operand]
Cell = Callable[[Operand, State], State]


def _item(x: Operand, index: int) -> Operand:
    return a.reshape(a.cut(x, 0, slice(index, index + 1)), x.shape[1:])


def _stacked(parts: Sequence[Operand], axis: int = 0) -> Operand:
    return a.concat([a.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _gate(x: Operand, size: int, index: int, count: int = 1) -> Operand:
    return a.cut(x, x.rank - 1, slice(index * size, (index + count) * size))


def _unroll(
    op_type: str, make_cell: Callable[..., Cell], x: Operand, w: Operand, r: Operand, bias: Operand | None,
    lengths: Operand | None, initial: Sequence[Operand | None], **attributes: Any,
) -> list[Operand]:  # fmt: skip
    steps, batch, hidden, directions, bound, layout = p.recurrent_layer(
        op_type, x, w, r, bias, lengths, initial, **attributes
    )
    if steps > _MOST_STEPS:
        raise Declined(f"a recurrent layer is unrolled for WebNN, up to {_MOST_STEPS} steps")
    if layout:
        x, initial = a.move_axis(x, 1, 0), [state and a.move_axis(state, 1, 0) for state in initial]
    ends = lengths and a.on_axis(checked_lengths(lengths, steps), 0, 2)
    gates, zeros = w.shape[1], a.full(x, (batch, hidden), 0)

    def limit(y: Operand) -> Operand:
        return y if bound is None else clip(y, *(x.graph.constant(end, x.dtype) for end in (-bound, bound)))

    sequences, finals = [], []
    for way, (order, activations) in enumerate(directions):
        offsets = _item(bias, way) if bias else a.full(x, (2 * gates,), 0)
        projected = a.add(a.matmul(x, a.move_axis(_item(w, way), 1, 0)), _gate(offsets, gates, 0))
        functions = (functools.partial(RECURRENT_ACTIVATIONS[name], **given) for name, given in activations)
        cell = make_cell(way, a.move_axis(_item(r, way), 1, 0), _gate(offsets, gates, 1), limit, *functions)
        state: State = [zeros if given is None else _item(given, way) for given in initial]
        outputs = [zeros] * steps
        for step in order:
            advanced = cell(_item(projected, step), state)
            outputs[step] = advanced[0]
            if ends is not None:
                running = a.greater(ends, step)
                outputs[step] = a.where(running, advanced[0], 0)
                advanced = [a.where(running, new, old) for new, old in zip(advanced, state, strict=True)]
            state = advanced
        sequences.append(_stacked(outputs) if steps else a.full(x, (0, batch, hidden), 0))
        # A sequence without a step has no last output.
        finals.append(state if ends is None else [a.where(a.greater(ends, 0), last, 0) for last in state])
    y = _stacked(sequences, 1)
    return [
        a.move_axis(y, 2, 0) if layout else y,
        *(_stacked(ways, int(layout)) for ways in zip(*finals, strict=True)),
    ]


@operator("RNN", since=7)
@in_float32
@p.attributes_of(p.recurrent_layer)
def rnn(
    x: Operand, w: Operand, r: Operand, bias: Operand | None = None, lengths: Operand | None = None,
    initial_h: Operand | None = None, **shared: Any,
) -> list[Operand]:  # fmt: skip
    def make_cell(way: int, weights: Operand, offset: Operand, limit: Activation, f: Activation) -> Cell:
        return lambda projected, state: [
            f(limit(a.add(projected, a.add(a.matmul(state[0], weights), offset))))
        ]

    return _unroll("RNN", make_cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("GRU", since=7)
@in_float32
@p.attributes_of(p.recurrent_layer)
def gru(
    x: Operand, w: Operand, r: Operand, bias: Operand | None = None, lengths: Operand | None = None,
    initial_h: Operand | None = None, *, linear_before_reset: int = 0, **shared: Any,
) -> list[Operand]:  # fmt: skip
    def make_cell(
        way: int, weights: Operand, offset: Operand, limit: Activation, f: Activation, g: Activation
    ) -> Cell:
        size = weights.shape[0]
        gating, rest = ([_gate(y, size, *part) for y in (weights, offset)] for part in ((0, 2), (2, 1)))

        def cell(projected: Operand, state: State) -> State:
            (h,) = state
            gates = f(limit(a.add(_gate(projected, size, 0, 2), a.add(a.matmul(h, gating[0]), gating[1]))))
            update, reset = _gate(gates, size, 0), _gate(gates, size, 1)
            carried = a.add(a.matmul(h if linear_before_reset else a.mul(reset, h), rest[0]), rest[1])
            new = g(
                limit(
                    a.add(
                        _gate(projected, size, 2), a.mul(reset, carried) if linear_before_reset else carried
                    )
                )
            )
            return [a.add(a.mul(a.sub(1, update), new), a.mul(update, h))]

        return cell

    return _unroll("GRU", make_cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("LSTM", since=7)
@in_float32
@p.attributes_of(p.recurrent_layer)
def lstm(
    x: Operand, w: Operand, r: Operand, bias: Operand | None = None, lengths: Operand | None = None,
    initial_h: Operand | None = None, initial_c: Operand | None = None, peepholes: Operand | None = None, *,
    input_forget: int = 0, **shared: Any,
) -> list[Operand]:  # fmt: skip
    def make_cell(
        way: int,
        weights: Operand,
        offset: Operand,
        limit: Activation,
        f: Activation,
        g: Activation,
        h: Activation,
    ) -> Cell:
        size = weights.shape[0]
        p.require_shape(peepholes, "P", [w.shape[0], 3 * size])
        views = peepholes and [_gate(_item(peepholes, way), size, index) for index in range(3)]

        def gate(sums: Operand, index: int, memory: Operand) -> Operand:
            part = _gate(sums, size, index)
            return f(limit(a.add(part, a.mul(views[index], memory)) if views else part))

        def cell(projected: Operand, state: State) -> State:
            sums, memory = a.add(projected, a.add(a.matmul(state[0], weights), offset)), state[1]
            admit = gate(sums, 0, memory)
            retain = a.sub(1, admit) if input_forget else gate(sums, 2, memory)
            memory = a.add(a.mul(retain, memory), a.mul(admit, g(limit(_gate(sums, size, 3)))))
            return [a.mul(gate(sums, 1, memory), h(memory)), memory]

        return cell

    return _unroll("LSTM", make_cell, x, w, r, bias, lengths, [initial_h, initial_c], **shared)
