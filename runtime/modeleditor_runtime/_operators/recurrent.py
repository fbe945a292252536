"""What RNN, GRU and LSTM make of their attributes and of their operands' shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .operands import Shaped, choose, require_rank, require_shape

NamedActivation = tuple[str, dict[str, float]]
"""The name in lower case, and those of alpha and beta that the node gives it."""

# The number of gates, and the default activations.
_CELLS = {"RNN": (1, ["Tanh"]), "GRU": (3, ["Sigmoid", "Tanh"]), "LSTM": (4, ["Sigmoid", "Tanh", "Tanh"])}
_PARAMETER_COUNTS = {
    **dict.fromkeys(("relu", "sigmoid", "softplus", "softsign", "tanh"), 0),
    **dict.fromkeys(("elu", "leakyrelu", "thresholdedrelu"), 1),
    **dict.fromkeys(("affine", "hardsigmoid", "scaledtanh"), 2),
}


class Layer(NamedTuple):
    steps: int
    batch: int
    hidden: int
    directions: list[tuple[range, list[NamedActivation]]]
    """For each: the steps in the order in which it takes them, and its activations."""
    clip: float | None
    batch_first: bool


def _activations(names: Sequence[str], **given: Sequence[float]) -> Iterator[NamedActivation]:
    """Each function takes the next alpha and beta if it has such a parameter."""
    supplies = [(key, list(values)) for key, values in given.items()]
    for name in map(str.lower, names):
        count = choose("an activation", name, _PARAMETER_COUNTS)
        yield name, {key: values.pop(0) for key, values in supplies[:count] if values}


def scales_shape(name: str, codes: Shaped, parameter: Shaped) -> tuple[int, int, int]:
    """How a scale or zero point lines up with quantised weights of [direction, input, gate]."""
    require_rank(codes, name, 3, 3)
    ways, _, gates = codes.shape
    each_gate = len(parameter.shape) > 1
    require_shape(parameter, f"the scale and zero point of {name}", [ways, gates] if each_gate else [ways])
    return ways, 1, gates if each_gate else 1


def recurrent_layer(
    op_type: str, x: Shaped, w: Shaped, r: Shaped, bias: Shaped | None, lengths: Shaped | None,
    initial: Sequence[Shaped | None], *,
    activation_alpha: Sequence[float] = (), activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (), clip: float | None = None, direction: str = "forward",
    hidden_size: int | None = None, layout: int = 0,
) -> Layer:  # fmt: skip
    gates, defaults = _CELLS[op_type]
    senses = choose("direction", direction, {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]})
    require_rank(x, "X", 3, 3)
    steps, batch = x.shape[1::-1] if layout else x.shape[:2]
    ways, hidden, each = len(senses), hidden_size or r.shape[-1], len(defaults)
    require_shape(w, "W", [ways, gates * hidden, x.shape[2]])
    require_shape(r, "R", [ways, gates * hidden, hidden])
    require_shape(bias, "B", [ways, 2 * gates * hidden])
    require_shape(lengths, "sequence_lens", [batch])
    for state in initial:
        require_shape(state, "an initial state", [batch, ways, hidden] if layout else [ways, batch, hidden])
    functions = list(
        _activations(activations or defaults * ways, alpha=activation_alpha, beta=activation_beta)
    )
    if len(functions) < each * ways:
        raise ValueError(f"activations must name {each * ways} functions, not {len(functions)}")
    directions = [(range(steps)[::sense], functions[way * each :][:each]) for way, sense in enumerate(senses)]
    return Layer(steps, batch, hidden, directions, clip, bool(layout))
