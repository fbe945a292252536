"""onnxruntime's mixtures of experts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..types import FLOAT16, FLOAT32, UINT8
from . import Draft, generator
from .microsoft import MICROSOFT


@generator("MoE", "QMoE", domain=MICROSOFT)
def mixture(case: Draft) -> None:
    dtype, is_packed = case.type_among((FLOAT32, FLOAT16)), case.op_type == "QMoE"
    experts, leading = case.between(1, 5), case.shape(1, 2, empty=False, budget=9)
    hidden, inner = (case.pick((32, 64, 96)) if is_packed else case.size(33) for _ in range(2))
    case.attribute("k", case.between(1, experts), min(experts, 2))
    case.attribute("normalize_routing_weights", 1, 1)
    name = case.attribute("activation_type", "gelu", "silu", "identity", *["swiglu"] * 8, "geglu", "relu2")
    fusion = case.attribute("swiglu_fusion", 1, 1, 1, 1, 2) if name == "swiglu" else None
    if name == "geglu":
        fusion = case.attributes["swiglu_fusion"] = case.between(1, 2)
    if name in ("swiglu", "geglu"):
        case.attribute("activation_alpha", 1.702)
        case.attribute("activation_beta", 1.0)
        case.attribute("swiglu_limit", 0.5, 7.0)
    bits, block = case.attribute("expert_weight_bits", 4, 8, 2), case.attribute("block_size", 16, 32)
    layers = {"fc1": (inner * (2 if fusion else 1), hidden), "fc2": (hidden, inner)}
    layers |= {"fc3": (inner, hidden)} if fusion == 0 else {}
    has_zeros = is_packed and case.one_in(3)

    given: dict[str, Any] = {}
    for name, (rows, depth) in layers.items():
        reach = 2 / depth**0.5
        given[f"{name}_experts_bias"] = case.uniform((experts, rows), -1, 1, dtype) if case.flag() else None
        if not is_packed:
            given[f"{name}_experts_weights"] = case.uniform((experts, rows, depth), -reach, reach, dtype)
            continue
        each = (experts, rows, depth // block) if block else (experts, rows)
        given[f"{name}_experts_weights"] = case.integers((experts, rows, depth * bits // 8), 0, 255, UINT8)
        given[f"{name}_scales"] = case.uniform(each, reach / 2**bits, 2 * reach / 2**bits, dtype)
        if has_zeros:
            given[f"{name}_zero_points"] = case.integers(
                (*each[:-1], -(-each[-1] * bits // 8)), 0, 255, UINT8
            )
    routes = (int(np.prod(leading)), experts)
    if is_packed and case.one_in(5):
        given["router_weights"] = case.uniform(routes, 0.1, 1, dtype)
    # Which of two equal logits is chosen is not defined.
    ranks = case.rng().random(routes).argsort(1) + case.uniform(routes, -2.25, -1.75, dtype)
    case.emit(case.uniform((*leading, hidden), -2, 2, dtype), ranks.astype(dtype), **given)
