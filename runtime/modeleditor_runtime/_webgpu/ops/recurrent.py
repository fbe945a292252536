"""RNN, GRU and LSTM. One product projects every input, and each time step adds a few small dispatches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._operators.kernels import MICROSOFT, attributes_of
from ..._operators.operands import require_shape
from ..._operators.recurrent import NamedActivation, recurrent_layer, scales_shape
from ..kernels.activations import ACTIVATIONS, Activation
from ..kernels.fusion import Epilogue
from ..kernels.indexed import checked_positions
from ..kernels.map import (
    Operand,
    coordinate,
    copy,
    elementwise,
    filled,
    map_into,
    move_axis,
    on_axis,
    reshape,
    zeros,
)
from ..kernels.products.matmul import matmul
from ..kernels.reduce import Reduction, reduce
from ..shaders.elements import F32, F32_PAIR, FLOATS, I8, I32, U8, U32
from ..tracing import Builder, Tensor, View, operator
from .quantization import DYNAMIC_SCALE, SPAN

_TYPES = FLOATS | {I32}
_NAMES = ("Elu", "HardSigmoid", "LeakyRelu", "Sigmoid", "Softplus", "Softsign", "ThresholdedRelu")
_ACTIVATIONS = {name.lower(): ACTIVATIONS[name] for name in _NAMES} | {
    "affine": Activation("{alpha} * x + {beta}", {"alpha": 1.0, "beta": 0.0}),
    "relu": Activation("relu(x)"),
    "scaledtanh": Activation(
        "{alpha} * stable_tanh(bounded_product({beta}, x))", {"alpha": 1.0, "beta": 1.0}
    ),
    "tanh": Activation("stable_tanh(x)"),
}


@dataclass
class _Direction:
    """What a cell needs for one direction. A state is (h, c), in a pair of floats for each unit."""

    b: Builder
    way: int
    recurrent: View
    """[hidden, width]."""
    bias: View
    formulas: Sequence[str]
    uniforms: dict[str, float]
    clips: bool

    def gate(self, x: View, index: int, count: int = 1) -> View:
        size = self.recurrent.shape[0]
        return x.slice(x.ndim - 1, index * size, count * size)

    def carry(self, h: Operand, index: int, count: int, projected: View | None = None) -> View:
        """The recurrent sums of `count` gates, with their bias and any projected input."""
        operands = {"bias": self.gate(self.bias, index, count)}
        if projected is not None:
            operands["projected"] = self.gate(projected, index, count)
        epilogue = Epilogue(" + ".join(["product", *operands]), operands=operands)
        return matmul(self.b, h, self.gate(self.recurrent, index, count), epilogue, dtype=F32).view()

    def activate(self, name: str, function: int, argument: str, *, clipped: bool = True) -> str:
        """Statements that declare `name`."""
        if clipped and self.clips:
            argument = f"clip({argument}, -u.clip, u.clip)"
        return f"var {name}: f32; {{ let x = {argument}; {name} = {self.formulas[function]}; }}\n"


Step = tuple[str, dict[str, Operand]]
"""Statements that declare the new `h` and `c` from the old `state`, and their operands."""
Cell = Callable[[_Direction, View, View], Step]


def _formulas(activations: Sequence[NamedActivation]) -> tuple[list[str], dict[str, float]]:
    uniforms: dict[str, float] = {}
    formulas = []
    for index, (name, given) in enumerate(activations):
        formula, defaults = _ACTIVATIONS[name]
        uniforms |= {f"{key}{index}": float(given.get(key, value)) for key, value in defaults.items()}
        formulas.append(formula.format_map({key: f"u.{key}{index}" for key in defaults}))
    return formulas, uniforms


def _part(b: Builder, state: Tensor, index: int) -> View:
    return View(b.reinterpret(state, F32, [2 * state.size]), state.shape, (2 * state.shape[1], 2), index)


def _entry(x: View, index: int) -> View:
    return View(x.base, x.shape[1:], x.strides[1:], x.offset + index * x.strides[0])


def _unroll(
    b: Builder, op_type: str, cell: Cell, x: View, w: View, r: View, bias: View | None, lengths: View | None,
    initial: Sequence[View | None], **attributes: Any,
) -> tuple[View, ...]:  # fmt: skip
    steps, batch, hidden, directions, clip, layout = recurrent_layer(
        op_type, x, w, r, bias, lengths, initial, **attributes
    )
    if layout:
        x, initial = move_axis(x, 0, 1), [state and state.transpose([1, 0, 2]) for state in initial]
    ways, width = w.shape[:2]
    bias = bias or zeros(b, F32, [ways, 2 * width])
    starts = [state or zeros(b, F32, [ways, batch, hidden]) for state in (*initial, None)[:2]]
    limit = _checked_lengths(b, lengths, steps)

    y = b.empty(x.dtype, [steps, ways, batch, hidden]).view()
    finals = [b.empty(x.dtype, [ways, batch, hidden]).view() for _ in initial]
    for way, (order, activations) in enumerate(directions):
        formulas, uniforms = _formulas(activations)
        uniforms["clip"] = float(clip or 0)
        input_bias, own_bias = (_entry(bias, way).slice(0, half * width, width) for half in (0, 1))
        epilogue = Epilogue("product + bias", operands={"bias": input_bias})
        projected = matmul(b, x, _entry(w, way), epilogue, dtype=F32, transpose_right=True).view()
        recurrent = copy(b, _entry(r, way).transpose([1, 0])).view()
        layer = _Direction(b, way, recurrent, own_bias, formulas, uniforms, clip is not None)
        state = elementwise(
            b, "vec2(h, c)", F32_PAIR, {"h": _entry(starts[0], way), "c": _entry(starts[1], way)}
        )
        for step in order:
            statements, operands = cell(layer, _entry(projected, step), _part(b, state, 0))
            formula = "select(state, vec2(h, c), u.step < limit)"
            operands |= {"state": state, "limit": limit}
            state = elementwise(
                b, formula, F32_PAIR, operands, {**uniforms, "step": step}, statements=statements
            )
            outputs = {"state": state, "limit": limit}
            map_into(
                b,
                _entry(_entry(y, step), way),
                "select(0.0, state.x, u.step < limit)",
                outputs,
                {"step": step},
            )
        for final, part in zip(finals, "xy", strict=False):
            # A sequence without a step has no last output.
            formula = f"state.{part}" if lengths is None else f"select(0.0, state.{part}, limit > 0u)"
            map_into(b, _entry(final, way), formula, {"state": state, "limit": limit})
    if layout:
        return y.transpose([2, 0, 1, 3]), *(final.transpose([1, 0, 2]) for final in finals)
    return y, *finals


def _checked_lengths(b: Builder, lengths: View | None, steps: int) -> Operand:
    if lengths is None:
        return filled(b, np.array(steps, U32), ())
    fault = f"sequence_lens must lie between 0 and {steps}"
    return checked_positions(b, on_axis(b, lengths, 0, 2), steps + 1, fault)


@operator("RNN", since=7, types=_TYPES)
@attributes_of(recurrent_layer)
def rnn(
    b: Builder, x: View, w: View, r: View, bias: View | None = None, lengths: View | None = None,
    initial_h: View | None = None, **shared: Any,
) -> tuple[View, ...]:  # fmt: skip
    def cell(layer: _Direction, projected: View, h: View) -> Step:
        return layer.activate("h", 0, "sums") + "let c = 0.0;", {"sums": layer.carry(h, 0, 1, projected)}

    return _unroll(b, "RNN", cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("GRU", since=7, types=_TYPES)
@attributes_of(recurrent_layer)
def gru(
    b: Builder, x: View, w: View, r: View, bias: View | None = None, lengths: View | None = None,
    initial_h: View | None = None, *, linear_before_reset: int = 0, **shared: Any,
) -> tuple[View, ...]:  # fmt: skip
    def cell(layer: _Direction, projected: View, h: View) -> Step:
        sums = layer.carry(h, 0, 2, projected)
        operands: dict[str, Operand] = {"reset_sum": layer.gate(sums, 1)}
        statements = layer.activate("reset", 0, "reset_sum")
        if linear_before_reset:
            operands |= {"carried": layer.carry(h, 2, 1), "projected": layer.gate(projected, 2)}
            statements += layer.activate("candidate", 1, "projected + reset * carried")
        else:
            kept = elementwise(
                b, "reset * old", F32, {**operands, "old": h}, layer.uniforms, statements=statements
            )
            operands = {"carried": layer.carry(kept, 2, 1, projected)}
            statements = layer.activate("candidate", 1, "carried")
        statements += layer.activate("update", 0, "update_sum")
        statements += "let h = (1.0 - update) * candidate + update * state.x; let c = 0.0;"
        return statements, {**operands, "update_sum": layer.gate(sums, 0)}

    return _unroll(b, "GRU", cell, x, w, r, bias, lengths, [initial_h], **shared)


@operator("LSTM", since=7, types=_TYPES)
@attributes_of(recurrent_layer)
def lstm(
    b: Builder, x: View, w: View, r: View, bias: View | None = None, lengths: View | None = None,
    initial_h: View | None = None, initial_c: View | None = None, peepholes: View | None = None, *,
    input_forget: int = 0, **shared: Any,
) -> tuple[View, ...]:  # fmt: skip
    cell = _lstm_cell(w.shape[0], peepholes, input_forget)
    return _unroll(b, "LSTM", cell, x, w, r, bias, lengths, [initial_h, initial_c], **shared)


def _through_bytes(b: Builder, x: View, axes: Sequence[int]) -> View:
    """Quantised as by DynamicQuantizeLinear, over these axes, and dequantised."""
    statements = f"let scale = {DYNAMIC_SCALE}; let zero = round(divide_exactly(-span.x, scale));"
    operands: dict[str, Operand] = {"x": x, "span": reduce(b, x, axes, SPAN, F32_PAIR, keepdims=True)}
    formula = "clamp(round(divide_exactly(x, scale)), -zero, 255.0 - zero) * scale"
    return elementwise(b, formula, F32, operands, statements=statements).view()


@operator("DynamicQuantizeLSTM", domain=MICROSOFT, types={F32, I32, I8, U8})
@attributes_of(recurrent_layer)
def quantized_lstm(
    b: Builder, x: View, w: View, r: View, bias: View | None, lengths: View | None, initial_h: View | None,
    initial_c: View | None, peepholes: View | None, w_scale: View, w_zero: View, r_scale: View, r_zero: View,
    *, input_forget: int = 0, **shared: Any,
) -> tuple[View, ...]:  # fmt: skip
    def real(name: str, codes: View, *parameters: View) -> View:
        scale, zero = (reshape(b, values, scales_shape(name, codes, values)) for values in parameters)
        operands = {"codes": codes, "scale": scale, "zero": zero}
        return elementwise(b, "(f32(codes) - f32(zero)) * scale", F32, operands).view().transpose([0, 2, 1])

    w, r = real("W", w, w_scale, w_zero), real("R", r, r_scale, r_zero)
    if lengths is not None:  # Steps that no sequence reaches must not stretch the range.
        longest = reduce(b, lengths, range(lengths.ndim), Reduction(I32, "0", "max(a, b)"), I32)
        operands: dict[str, Operand] = {"x": x, "longest": longest}
        ramps = {"moment": coordinate(0, x.ndim)}
        x = elementwise(b, "select(0.0, x, i32(moment) < longest)", F32, operands, ramps=ramps).view()
    plain = _lstm_cell(w.shape[0], peepholes, input_forget)

    def cell(layer: _Direction, projected: View, h: View) -> Step:
        return plain(layer, projected, _through_bytes(b, h, [1]))

    x = _through_bytes(b, x, range(x.ndim))
    return _unroll(b, "LSTM", cell, x, w, r, bias, lengths, [initial_h, initial_c], **shared)


def _lstm_cell(ways: int, peepholes: View | None, input_forget: int) -> Cell:
    def cell(layer: _Direction, projected: View, h: View) -> Step:
        sums = layer.carry(h, 0, 4, projected)
        operands: dict[str, Operand] = {f"sum{index}": layer.gate(sums, index) for index in range(4)}

        def gate(name: str, index: int, memory: str) -> str:
            if peepholes is None:
                return layer.activate(name, 0, f"sum{index}")
            require_shape(peepholes, "P", [ways, 3 * h.shape[1]])
            operands[f"peephole{index}"] = layer.gate(_entry(peepholes, layer.way), index)
            return layer.activate(name, 0, f"sum{index} + peephole{index} * {memory}")

        statements = gate("admit", 0, "state.y") + layer.activate("candidate", 1, "sum3")
        statements += "let retain = 1.0 - admit;" if input_forget else gate("retain", 2, "state.y")
        statements += "let c = retain * state.y + admit * candidate;" + gate("reveal", 1, "c")
        return statements + layer.activate(
            "squashed", 2, "c", clipped=False
        ) + "let h = reveal * squashed;", operands

    return cell
