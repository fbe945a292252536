"""Recurrent layers."""

from __future__ import annotations

import numpy as np

from ..networks import RECURRENT
from ..types import INT32
from . import Draft, Shape, generator

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS_EACH_WAY = {"RNN": 1, "GRU": 2, "LSTM": 3}


def draw_activations(case: Draft, count: int) -> None:
    # Either every function takes an alpha and a beta or none does, so that no list is ambiguous.
    if case.flag():
        names = [case.pick(("HardSigmoid", "ScaledTanh", "Affine")) for _ in range(count)]
        case.attributes["activation_alpha"] = [0.25 + 0.125 * index for index in range(count)]
        case.attributes["activation_beta"] = [0.5 - 0.0625 * index for index in range(count)]
    else:
        names = [case.pick(("Tanh", "Sigmoid", "Relu", "Softsign", "Softplus")) for _ in range(count)]
    case.attributes["activations"] = names


@generator("RNN", "GRU", "LSTM")
def recurrent(case: Draft) -> None:
    dtype, gates = case.type(), _GATES[case.op_type]
    steps, batch, width, hidden = case.size(5), case.size(4), case.size(9), case.pick((1, 2, 3, 4, 5, 8, 17))
    steps, batch, width, hidden = case.real(RECURRENT) or (steps, batch, width, hidden)
    ways = 2 if case.attribute("direction", "reverse", "bidirectional") == "bidirectional" else 1
    batch_first = case.attribute("layout", 0, 0, 1)
    case.attribute("linear_before_reset", 1)
    if case.one_in(5):
        case.attribute("clip", 0.5, 2.0)
    if case.one_in(5):
        draw_activations(case, ways * _ACTIVATIONS_EACH_WAY[case.op_type])

    def values(shape: Shape, reach: float = 0.5) -> np.ndarray:
        return case.uniform(shape, -reach, reach, dtype)

    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    outputs = [not case.one_in(3), case.flag(), case.optional("Y_c")]
    case.emit(
        case.weights((batch, steps, width) if batch_first else (steps, batch, width), dtype),
        values((ways, gates * hidden, width), 1 / width if case.is_real else 0.5),
        values((ways, gates * hidden, hidden), 1 / hidden),
        B=values((ways, 2 * gates * hidden)) if case.flag() else None,
        sequence_lens=case.integers((batch,), 1, steps, INT32) if case.one_in(3) else None,
        initial_h=values(state) if case.flag() else None,
        initial_c=values(state) if case.optional("initial_c") else None,
        P=values((ways, 3 * hidden)) if case.optional("P") else None,
        hidden_size=hidden,
        outputs=outputs if any(outputs) else 2,
    )
