"""Mixtures of experts, whose products are compiled for each number of tokens that an expert gets."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...._operators.kernels import MICROSOFT, widen
from ...._operators.numpy.experts import Layer, mix, plain_product
from ..layout import Layout
from ..pool import Launch
from ..products import MatrixProduct
from ..site import Plan, Site, planner
from .matmul import launch_block_codes

_LAUNCHES = 512


@planner("MoE", domain=MICROSOFT, mixed_types=True, widens=False)
@planner("QMoE", domain=MICROSOFT, mixed_types=True, widens=False)
def plan_mixture(site: Site, x: Layout, logits: Layout, *inputs: Any, **attributes: Any) -> Plan | None:
    if not site.is_worthwhile(inputs[0].size):
        return None
    for operand in filter(None, inputs):
        operand.dense()
    # Scales and zero points are kept as the kernels read them, if all of them are weights.
    stored = [operand for operand in (*inputs[1:9:3], *inputs[9:12]) if operand]
    keeps = site.node.op_type == "QMoE" and all(map(site.may_pack, stored))

    @functools.lru_cache(_LAUNCHES)
    def launch_for(rows: int, depth: int, columns: int, bits: int, block: int) -> Launch:
        a, c = Layout.row_major((rows, depth)), Layout.row_major((rows, columns))
        if not bits:
            return MatrixProduct.batched(site, c, a, Layout.row_major((columns, depth)).swap()).of_floats()
        weights = Layout((depth, columns), (0, depth * bits // 32))
        return launch_block_codes(MatrixProduct.batched(site, c, a, weights), bits, block)

    def run(*arrays: Any) -> np.ndarray:
        parameters: dict[int, Any] = {}

        def product(number: int, layer: Layer, expert: int, a: np.ndarray) -> np.ndarray:
            weights = layer.weights[expert]
            y = site.empty((len(a), len(weights)))
            if not layer.bits:
                launch_for(*a.shape, len(weights), 0, 0)(y, a, widen(weights))
                return y
            block = math.gcd(layer.depth // layer.blocks, 128)
            if block < 16:
                return plain_product(number, layer, expert, a)
            if number not in parameters:
                make = functools.partial(_per_block, layer, block)
                parameters[number] = site.derived(number, make) if keeps and site.is_reused else make()
            scales, zeros = (values[expert] for values in parameters[number])
            launch_for(*a.shape, len(weights), layer.bits, block)(y, a, weights, scales, zeros, None)
            return y

        return mix(product, site.node, *arrays)

    return run


def _per_block(layer: Layer, block: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 scales and zero points, as [expert, column, block]."""
    shape, repeats = (*layer.weights.shape[:2], layer.blocks), layer.depth // layer.blocks // block

    def spread(values: np.ndarray) -> np.ndarray:
        values = values.reshape(-1, *shape[1:])
        values = values.repeat(repeats, 2) if repeats > 1 else np.ascontiguousarray(values)
        return np.broadcast_to(values, (shape[0], *values.shape[1:]))

    # Without zero points, one expert's serve for all.
    return spread(widen(layer.scales)), spread(layer.zero_points(slice(1 if layer.zeros is None else None)))
