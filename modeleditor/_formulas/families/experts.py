"""Mixtures of experts.

Every expert is computed for every token, and the unchosen ones are dropped. That makes each layer one
product of fixed shape, whose weights stay packed. The CPU provider has a kernel that skips them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modeleditor._formulas.families import FLOATS, Ops, Term, cover, formula, require, require_shape
from modeleditor._formulas.families.quantized_products import fields

Product = Callable[[Term], Term]
"""Multiplies [token, feature] by a layer's weights."""


class _Settings(NamedTuple):
    k: int
    normalize: int
    activation: str
    alpha: float
    beta: float
    fusion: int
    limit: float | None


def _shares(op: Ops, logits: Term, weights: Term | None, settings: _Settings) -> tuple[Term, Term]:
    """[token, expert]: which are chosen, and their part in the result."""
    _, indices = op.TopK(logits, [settings.k], outputs=2)
    nothing = op.ConstantOfShape(op.Shape(logits))
    chosen = op.ScatterElements(nothing, indices, op.Expand(1.0, op.Shape(indices)), axis=1) > 0.0
    shares = op.Where(chosen, weights.widened() if weights else op.Softmax(logits.widened()), 0.0)
    return chosen, shares / op.ReduceSum(shares, [1]) if settings.normalize else shares


def _activated(op: Ops, x: Term, linear: Term | None, settings: _Settings) -> Term:
    name = settings.activation
    separate = name == "swiglu" and settings.fusion == 0
    cover(separate == (linear is not None), "fc3 goes with swiglu and swiglu_fusion=0, and only with those")
    if name not in ("swiglu", "geglu"):
        cover(
            name in ("relu", "relu2", "gelu", "silu", "identity"), f"the activation {name!r} is not supported"
        )
        if name == "gelu":
            return op.Gelu(x, approximate="tanh")
        if name == "relu2":
            return op.Relu(x) * x
        return op.Relu(x) if name == "relu" else x * op.Sigmoid(x) if name == "silu" else x
    require(separate or settings.fusion in (1, 2), f"{name} cannot have a swiglu_fusion of {settings.fusion}")
    if settings.fusion == 1:
        x, linear = (op.Slice(x, [start], [2**63 - 1], [2], [2]) for start in (0, 1))
    elif settings.fusion == 2:
        x, linear = op.Split(x, axis=2, num_outputs=2, outputs=2)
    assert linear is not None
    if name == "geglu":
        return op.Gelu(x, approximate="tanh") * linear
    if settings.limit is not None:
        x, linear = op.Clip(x, None, settings.limit), op.Clip(linear, -settings.limit, settings.limit)
    return x * op.Sigmoid(x * settings.alpha) * (linear + settings.beta)


def _mixture(
    op: Ops, x: Term, logits: Term, weights: Term | None, layers: list[Any], settings: _Settings,
    product: Callable[[int], Product],
) -> Term:  # fmt: skip
    """`layers` has the weights and the bias of fc1, fc2 and fc3, and `product` takes an index into it."""
    experts, hidden = layers[1][0].size(0), x.size(-1)
    require_shape(logits, None, experts)
    require(settings.k > 0 and not (isinstance(experts, int) and settings.k > experts), "k is out of range")
    tokens = x.widened().reshape(-1, hidden)

    def expanded(index: int) -> Term:
        stored, bias = layers[index]
        y = product(index)(tokens).reshape(0, experts, stored.size(1))
        return y + bias.widened() if bias else y

    inner = _activated(op, expanded(0), expanded(2) if layers[2][0] else None, settings)
    chosen, shares = _shares(op, logits, weights, settings)
    # Dropped rather than multiplied by 0, in case an unchosen expert overflows.
    y = product(1)(op.Flatten(op.Where(chosen.unsqueeze(2), inner * shares.unsqueeze(2), 0.0)))
    if bias := layers[1][1]:
        y = y + shares @ bias.widened()
    return op.Reshape(y.cast(x.dtype), op.Shape(x), allowzero=1)


def _joined(stored: Term, index: int) -> Term:
    """As one matrix: the experts' rows follow one another, except in fc2, which sums over the experts."""
    if index == 1:
        return stored.transpose(1, 0, 2).reshape(0, -1)
    return stored.reshape(-1, stored.size(2))


def _cover_variants(use_sparse_mixer: int, swiglu_limit_after_activation: int) -> None:
    cover(not use_sparse_mixer, "use_sparse_mixer is not supported")
    cover(not swiglu_limit_after_activation, "swiglu_limit_after_activation is not supported")


@formula(
    "MoE",
    "input:T router_probs:T fc1_experts_weights:T fc1_experts_bias:T? fc2_experts_weights:T "
    "fc2_experts_bias:T? fc3_experts_weights:T? fc3_experts_bias:T?",
    "output:T",
    T=FLOATS,
)
def mixture(
    op: Ops, x: Term, logits: Term, w1: Term, b1: Term | None, w2: Term, b2: Term | None, w3: Term | None,
    b3: Term | None, *, k: int = 1, normalize_routing_weights: int = 0, activation_type: str = "relu",
    activation_alpha: float = 1.0, activation_beta: float = 0.0, swiglu_fusion: int = 0,
    swiglu_limit: float | None = None, swiglu_limit_after_activation: int = 0, use_sparse_mixer: int = 0,
) -> Term:  # fmt: skip
    """Sends each token through the k two-layer networks with the largest logits, weighted by a softmax."""
    _cover_variants(use_sparse_mixer, swiglu_limit_after_activation)
    activation = activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit
    layers: list[Any] = [(w1, b1), (w2, b2), (w3, b3)]

    def product(index: int) -> Product:
        return lambda x: op.Gemm(x, _joined(layers[index][0], index).widened(), transB=1)

    return _mixture(
        op, x, logits, None, layers, _Settings(k, normalize_routing_weights, *activation), product
    )


def _fixed(term: Term, axis: int) -> int:
    size = term.shape[axis]
    cover(size, f"the sizes of {term.value.name!r} must be fixed and above 0")
    return size or 0


def _packed_product(op: Ops, index: int, codes: Term, scales: Term, zeros: Term | None, bits: int) -> Product:
    cover(bits in (2, 4, 8), f"weights of {bits} bits are not supported")
    require_shape(codes, None, None, None)
    experts, rows, size = (_fixed(codes, axis) for axis in range(3))
    groups = _fixed(scales, 2) if scales.rank > 2 else 1
    depth = size * 8 // bits
    require_shape(scales, experts, rows, *[groups] * (scales.rank > 2))
    require(groups > 0 and depth % groups == 0, f"{groups} blocks do not divide a row of {depth}")
    block = math.gcd(depth // groups, 128)
    cover(block >= 16, "a row or a block must have a multiple of 16 weights")

    def per_block(values: Term) -> Term:
        repeated = op.Expand(values.reshape(experts, rows, groups, 1), [depth // groups // block])
        return _joined(repeated.reshape(experts, rows, -1), index)

    if zeros:
        zeros = per_block(fields(op, zeros, bits).slice(-1, 0, scales.size(-1)))
    width, depth_of_all = (rows, experts * depth) if index == 1 else (experts * rows, depth)
    operands = _joined(codes, index).reshape(0, -1, block * bits // 8), per_block(scales.widened()), zeros
    return lambda x: op.microsoft.MatMulNBits(
        x, *operands, K=depth_of_all, N=width, bits=bits, block_size=block
    )


@formula(
    "QMoE",
    "input:T router_probs:T fc1_experts_weights:T1 fc1_scales:T2? fc1_experts_bias:T? fc2_experts_weights:T1 "
    "fc2_scales:T2? fc2_experts_bias:T? fc3_experts_weights:T1? fc3_scales:T2? fc3_experts_bias:T? "
    "fc1_zero_points:T1? fc2_zero_points:T1? fc3_zero_points:T1? router_weights:T? fc1_global_scale:T4? "
    "fc2_global_scale:T4? fc1_act_scale:T4? fc2_act_scale:T4? fc1_act_block_scale:T2? "
    "fc2_act_block_scale:T2?",
    "output:T",
    T=FLOATS,
    T1="uint8 float8e4m3fn",
    T2=f"{FLOATS} float8e8m0 float8e4m3fn",
    T4="float",
)
def quantized_mixture(
    op: Ops, x: Term, logits: Term, *inputs: Any, k: int = 1, normalize_routing_weights: int = 0,
    activation_type: str = "relu", activation_alpha: float = 1.0, activation_beta: float = 0.0,
    swiglu_fusion: int = 0, swiglu_limit: float | None = None, swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0, quant_type: str = "int", expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None, fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None, block_size: int | None = None, weights_prepacked: int = -1,
    accuracy_level: int = 0,
) -> Term:  # fmt: skip
    """MoE with weights of 2, 4 or 8 bits, scaled by row or in blocks."""
    _cover_variants(use_sparse_mixer, swiglu_limit_after_activation)
    codes, scales, biases, zeros = inputs[0:9:3], inputs[1:9:3], inputs[2:9:3], inputs[9:12]
    is_integer = quant_type == "int" and codes[0].dtype == np.uint8 and not any(inputs[13:])
    cover(is_integer, "only integer weights are supported, with no global or activation scales")
    cover(weights_prepacked != 1, "weights that are prepacked for another provider are not supported")
    activation = activation_type, activation_alpha, activation_beta, swiglu_fusion, swiglu_limit
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits

    def product(index: int) -> Product:
        require(scales[index], f"fc{index + 1}_scales must be given")
        bits = widths[index] or expert_weight_bits
        if block_size and scales[index].rank > 2:
            require_shape(scales[index], None, None, codes[index].size(2) * 8 // bits // block_size)
        return _packed_product(op, index, codes[index], scales[index], zeros[index], bits)

    settings = _Settings(k, normalize_routing_weights, *activation)
    return _mixture(op, x, logits, inputs[12], list(zip(codes, biases, strict=True)), settings, product)
