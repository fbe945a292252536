"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import activations as functions
from .registry import Array, define

Activation = Callable[[Array], Array]

# Each function, and the parameters that it consumes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "relu": (functions.relu, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (functions.sigmoid, ()),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
    "elu": (functions.elu, ("alpha",)),
    "leakyrelu": (functions.leaky_relu, ("alpha",)),
    "thresholdedrelu": (lambda x, alpha=1.0: np.where(x >= alpha, x, 0.0), ("alpha",)),
    "hardsigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
}
_DEFAULTS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


@dataclass(frozen=True)
class _Cell:
    """One direction. Its steps take the input already multiplied by W, with W's bias added."""

    r: Array
    bias: Array
    peepholes: Array
    activations: Sequence[Activation]
    clip: float
    linear_before_reset: int
    input_forget: int
    recalled: Activation

    def gate(self, which: int, x: Array) -> Array:
        return self.activations[which](np.clip(x, -self.clip, self.clip))

    def rnn(self, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        return self.gate(0, x + h @ self.r.T + self.bias), c

    def gru(self, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        xz, xr, xh = np.split(x, 3, 1)
        rz, rr, rh = np.split(self.r, 3)
        bz, br, bh = np.split(self.bias, 3)
        update, reset = self.gate(0, xz + h @ rz.T + bz), self.gate(0, xr + h @ rr.T + br)
        recalled = reset * (h @ rh.T + bh) if self.linear_before_reset else (reset * h) @ rh.T + bh
        return (1 - update) * self.gate(1, xh + recalled) + update * h, c

    def lstm(self, x: Array, h: Array, c: Array) -> tuple[Array, Array]:
        i, o, f, new = np.split(x + self.recalled(h) @ self.r.T + self.bias, 4, 1)
        pi, po, pf = np.split(self.peepholes, 3)
        admit = self.gate(0, i + pi * c)
        keep = 1 - admit if self.input_forget else self.gate(0, f + pf * c)
        c = keep * c + admit * self.gate(1, new)
        return self.gate(0, o + po * c) * self.activations[2](c), c


def _activations(names: Sequence[str], **parameters: Sequence[float]) -> list[Activation]:
    queues, chosen = {name: list(values) for name, values in parameters.items()}, []
    for name in names:
        function, consumed = _ACTIVATIONS[name.lower()]
        chosen.append(
            functools.partial(function, **{key: queues[key].pop(0) for key in consumed if queues[key]})
        )
    return list(chosen)


@define(*_DEFAULTS)
def recurrence(
    x: Array,
    w: Array,
    r: Array,
    bias: Any = None,
    lengths: Any = None,
    initial_h: Any = None,
    initial_c: Any = None,
    peepholes: Any = None,
    *,
    operator: str,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float = np.inf,
    linear_before_reset: int = 0,
    input_forget: int = 0,
    hidden_size: int = 0,
    output_sequence: int = 0,
    recalled: Activation = np.asarray,
) -> tuple[Array, Array, Array]:
    """`recalled` is no attribute: it is what a quantised LSTM does to its state before R multiplies it."""
    x = x.swapaxes(0, layout)
    (steps, batch, _), (directions, gates, hidden), each = x.shape, r.shape, len(_DEFAULTS[operator])
    chosen = _activations(
        activations or _DEFAULTS[operator] * 2, alpha=activation_alpha, beta=activation_beta
    )
    bias = np.zeros((directions, 2 * gates)) if bias is None else bias
    peepholes = np.zeros((directions, 3 * hidden)) if peepholes is None else peepholes
    h, c = (
        np.zeros((directions, batch, hidden)) if given is None else given.swapaxes(0, layout).copy()
        for given in (initial_h, initial_c)
    )
    y = np.zeros((steps, directions, batch, hidden))
    for d in range(directions):
        own = chosen[d * each :]
        cell = _Cell(
            r[d], bias[d, gates:], peepholes[d], own, clip, linear_before_reset, input_forget, recalled
        )
        projected = x @ w[d].T + bias[d, :gates]
        for t in range(steps)[:: -1 if d or direction == "reverse" else 1]:
            live = slice(None) if lengths is None else t < lengths
            h[d, live], c[d, live] = getattr(cell, operator.lower())(
                projected[t, live], h[d, live], c[d, live]
            )
            y[t, d, live] = h[d, live]
    if lengths is not None:  # An empty sequence has no last state. onnxruntime gives zeros.
        h[:, lengths == 0] = c[:, lengths == 0] = 0
    return y.transpose(2, 0, 1, 3) if layout else y, h.swapaxes(0, layout), c.swapaxes(0, layout)
