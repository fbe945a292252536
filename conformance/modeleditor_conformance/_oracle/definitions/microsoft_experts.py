"""onnxruntime's mixtures of experts, from its schemas, a token at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from .activations import gelu, relu, swish
from .microsoft import MICROSOFT, codes_in
from .normalization import softmax
from .registry import Array, NotDefined, define

_PLAIN: dict[str, Any] = {
    "relu": relu,
    "relu2": lambda x: relu(x) ** 2,
    "gelu": lambda x: gelu(x, approximate="tanh"),
    "silu": swish,
    "identity": np.asarray,
}


@define(MICROSOFT + "MoE")
def mixture(
    x: Array, logits: Array, w1: Array, b1: Any, w2: Array, b2: Any = None, w3: Any = None, b3: Any = None,
    router_weights: Any = None, *, k: int = 1, normalize_routing_weights: int = 0,
    activation_type: str = "relu", activation_alpha: float = 1.0, activation_beta: float = 0.0,
    swiglu_fusion: int = 0, swiglu_limit: float = np.inf, **variants: int,
) -> Array:  # fmt: skip
    if any(variants.values()) or activation_type not in (*_PLAIN, "swiglu", "geglu"):
        raise NotDefined("this routing or activation")

    def expert(e: int, token: Array) -> Array:
        def layer(w: Array, bias: Any, given: Array) -> Array:
            return w[e] @ given + (0 if bias is None else bias[e])

        inner = layer(w1, b1, token)
        if activation_type in _PLAIN:
            return layer(w2, b2, _PLAIN[activation_type](inner))
        if swiglu_fusion == 0:
            gate, linear = inner, layer(w3, b3, token)
        else:
            gate, linear = inner.reshape(-1, 2).T if swiglu_fusion == 1 else inner.reshape(2, -1)
        if activation_type == "geglu":
            return layer(w2, b2, _PLAIN["gelu"](gate) * linear)
        gated = swish(np.minimum(gate, swiglu_limit), alpha=activation_alpha)
        return layer(w2, b2, gated * (np.clip(linear, -swiglu_limit, swiglu_limit) + activation_beta))

    tokens = x.reshape(-1, x.shape[-1])
    y, weights = np.zeros(tokens.shape), softmax(logits, 1) if router_weights is None else router_weights
    for t, token in enumerate(tokens):
        best = np.argsort(-logits[t], kind="stable")[:k]
        total = weights[t, best].sum() if normalize_routing_weights else 1
        y[t] = sum(weights[t, e] / total * expert(e, token) for e in best)
    return y.reshape(x.shape)


def _dequantized(packed: Any, scales: Array, zero_points: Any, bits: int) -> Any:
    if packed is None:
        return None
    zeros = (
        2 ** (bits - 1) if zero_points is None else codes_in(zero_points, bits)[..., : scales.shape[-1], None]
    )
    codes = codes_in(packed, bits).astype(np.float64)
    return ((codes.reshape(*scales.shape, -1) - zeros) * scales[..., None]).reshape(codes.shape)


@define(MICROSOFT + "QMoE")
def quantized_mixture(
    x: Array, logits: Array, *inputs: Any, quant_type: str = "int", expert_weight_bits: int = 4,
    block_size: int = 0, weights_prepacked: int = -1, accuracy_level: int = 0, **attributes: Any,
) -> Array:  # fmt: skip
    if quant_type != "int" or weights_prepacked == 1:
        raise NotDefined("this format of weights")
    given: list[Any] = [*inputs, *[None] * 13]
    layers: list[Any] = []
    for i in range(3):
        bits = attributes.pop(f"fc{i + 1}_expert_weight_bits", expert_weight_bits)
        layers += [_dequantized(given[3 * i], given[3 * i + 1], given[9 + i], bits), given[3 * i + 2]]
    return mixture(x, logits, *[*layers, given[12]], **attributes)
