"""com.microsoft's mixtures of experts. Each expert is computed only for the tokens that chose it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._interface.node import Node
from ..kernels import MICROSOFT, operator, widen
from ..operands import Array, require_one_of, require_rank, require_shape
from .activation import gelu, relu, swish
from .matmul import matmul
from .packing import matmul_n_bits, split_bytes

_PLAIN: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "relu2": lambda x: np.square(relu(x)),
    "gelu": functools.partial(gelu, approximate="tanh"),
    "silu": swish,
    "identity": np.asarray,
}


class Layer(NamedTuple):
    """One projection of all the experts. Packed weights have `bits` and scales."""

    weights: Array
    bias: Array | None
    bits: int = 0
    scales: Any = None
    zeros: Array | None = None

    @property
    def depth(self) -> int:
        return self.weights.shape[2] * 8 // self.bits if self.bits else self.weights.shape[2]

    @property
    def blocks(self) -> int:
        return self.scales.shape[2] if self.scales.ndim > 2 else 1

    def zero_points(self, experts: int | slice) -> Array:
        """As floats, in the shape of the scales."""
        if self.zeros is None:
            return np.full(self.scales[experts].shape, 1 << self.bits - 1, np.float32)
        return split_bytes(self.zeros[experts], self.bits)[..., : self.scales.shape[-1]].astype(np.float32)


Product = Callable[[int, Layer, int, Array], Array]
"""From a layer's number, the layer, an expert and its tokens to a new array, without the bias."""


def _declined(node: Node) -> str | None:
    given, is_packed = node.attributes, node.op_type == "QMoE"
    name = given.get("activation_type", "relu")
    is_separate = name == "swiglu" and not given.get("swiglu_fusion")
    if given.get("use_sparse_mixer") or given.get("swiglu_limit_after_activation"):
        return "use_sparse_mixer and swiglu_limit_after_activation are not supported"
    if name not in (*_PLAIN, "swiglu", "geglu"):
        return f"the activation {name!r} is not supported"
    if is_separate != any(node.inputs[8:9] if is_packed else node.inputs[6:7]):
        return "fc3 goes with swiglu and swiglu_fusion=0, and only with those"
    if (
        given.get("quant_type", "int") != "int"
        or given.get("weights_prepacked") == 1
        or any(node.inputs[15:])
    ):
        return "only integer weights are supported, not prepacked and with no global or activation scales"
    if any(bits not in (2, 4, 8) for key, bits in given.items() if key.endswith("weight_bits")):
        return "only weights of 2, 4 or 8 bits are supported"
    return None


def layers_of(inputs: Sequence[Any], attributes: dict[str, Any], *, is_packed: bool) -> list[Layer]:
    """fc1, fc2 and perhaps fc3, checked, from the inputs after the logits."""
    given: list[Any] = [*inputs, *[None] * 12]
    layers = []
    for at in range(3):
        bits = attributes.get(f"fc{at + 1}_expert_weight_bits") or attributes.get("expert_weight_bits", 4)
        weights, scales, bias = given[3 * at : 3 * at + 3]
        layer = (
            Layer(weights, bias, bits, scales, given[9 + at])
            if is_packed
            else Layer(*given[2 * at : 2 * at + 2])
        )
        if layer.weights is not None:
            _check(layer, f"fc{at + 1}", attributes.get("block_size"))
            layers.append(layer)
    return layers


def _check(layer: Layer, name: str, block_size: int | None) -> None:
    require_rank(layer.weights, f"{name}_experts_weights", 3, 3)
    require_shape(layer.bias, f"{name}_experts_bias", layer.weights.shape[:2])
    if not layer.bits:
        return
    if layer.scales is None or layer.weights.dtype != np.uint8 or layer.scales.dtype.itemsize == 1:
        raise ValueError(f"{name} needs uint8 weights and scales of 16 or 32 bits")
    blocks = layer.depth // block_size if block_size else layer.blocks
    require_shape(
        layer.scales, f"{name}_scales", (*layer.weights.shape[:2], blocks)[: max(layer.scales.ndim, 2)]
    )
    if not layer.blocks or layer.weights.shape[2] % layer.blocks:
        raise ValueError(f"{layer.blocks} blocks do not divide a row of {layer.depth} weights")
    *leading, last = layer.scales.shape
    require_shape(layer.zeros, f"{name}_zero_points", [*leading, -(-last * layer.bits // 8)])


def plain_product(number: int, layer: Layer, expert: int, x: Array) -> Array:
    weights = layer.weights[expert]
    if not layer.bits:
        return matmul(x, widen(weights).T)
    return matmul_n_bits(
        x, weights, widen(layer.scales[expert]), layer.zero_points(expert),
        K=layer.depth, N=len(weights), bits=layer.bits, block_size=layer.depth // layer.blocks,
    )  # fmt: skip


def _activated(x: Array, linear: Array | None, attributes: dict[str, Any]) -> Array:
    name, fusion = attributes.get("activation_type", "relu"), attributes.get("swiglu_fusion", 0)
    if name in _PLAIN:
        return _PLAIN[name](x)
    if linear is None:
        require_one_of("swiglu_fusion", fusion, 1, 2)
        x, linear = (x[:, ::2], x[:, 1::2]) if fusion == 1 else np.split(x, 2, 1)
    require_shape(linear, "the linear half", x.shape)
    if name == "geglu":
        return _PLAIN["gelu"](x) * linear
    if (limit := attributes.get("swiglu_limit")) is not None:
        x, linear = np.minimum(x, limit), np.clip(linear, -limit, limit)
    return swish(x, alpha=attributes.get("activation_alpha", 1.0)) * (
        linear + attributes.get("activation_beta", 0.0)
    )


def _routes(logits: Array, weights: Array | None, k: int, normalize: int) -> tuple[Array, Array]:
    """[token, k]: the chosen experts, and their parts in the result."""
    require_shape(weights, "router_weights", logits.shape)
    if not 0 < k <= logits.shape[1]:
        raise ValueError(f"k is {k}, but there are {logits.shape[1]} experts")
    chosen = np.argsort(-logits, 1, kind="stable")[:, :k]
    if weights is None:
        weights = np.exp(logits - logits.max(1, keepdims=True))
        weights /= weights.sum(1, keepdims=True)
    shares = np.take_along_axis(widen(weights), chosen, 1)
    return chosen, shares / shares.sum(1, keepdims=True) if normalize else shares


def mix(product: Product, node: Node, x: Array, logits: Array, *inputs: Any) -> Array:
    attributes = dict(node.attributes)
    layers = layers_of(inputs, attributes, is_packed=node.op_type == "QMoE")
    experts, hidden, _ = layers[1].weights.shape
    require_shape(x, "input", (*x.shape[:-1], hidden))
    tokens = widen(x).reshape(-1, hidden)
    require_shape(logits, "router_probs", [len(tokens), experts])
    k, normalize = attributes.get("k", 1), attributes.get("normalize_routing_weights", 0)
    chosen, shares = _routes(widen(logits), inputs[12] if len(inputs) > 12 else None, k, normalize)
    # Sorted by expert, the rows that each one computes lie together.
    order, counts = np.argsort(chosen, None, kind="stable"), np.bincount(chosen.ravel(), minlength=experts)
    ends = counts.cumsum().tolist()
    spans = [(e, slice(ends[e] - int(counts[e]), ends[e])) for e in counts.nonzero()[0].tolist()]

    def projected(number: int, rows: Array) -> Array:
        layer = layers[number]
        require_shape(layer.weights, f"fc{number + 1}_experts_weights", [experts, *layer.weights.shape[1:]])
        if rows.shape[1] != layer.depth:
            raise ValueError(f"fc{number + 1} takes {layer.depth} features, but gets {rows.shape[1]}")
        y = np.empty((len(rows), layer.weights.shape[1]), np.float32)
        for expert, span in spans:
            y[span] = product(number, layer, expert, rows[span])
            if layer.bias is not None:
                y[span] += widen(layer.bias[expert])
        return y

    rows = tokens[order // k]
    inner = _activated(projected(0, rows), projected(2, rows) if len(layers) > 2 else None, attributes)
    results = projected(1, np.ascontiguousarray(inner))[np.argsort(order)].reshape(len(tokens), k, hidden)
    return np.einsum("tk,tkh->th", shares, results).astype(x.dtype, copy=False).reshape(x.shape)


@operator("MoE", domain=MICROSOFT, declines=_declined)
@operator("QMoE", domain=MICROSOFT, declines=_declined)
def mixture(*inputs: Any, node: Node, **attributes: Any) -> Array:
    return mix(plain_product, node, *inputs)
