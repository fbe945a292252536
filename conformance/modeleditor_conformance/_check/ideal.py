"""The ideal run: every node is computed in float64, and its results are rounded once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor.internal import walk as walk_nodes
from modeleditor_runtime import Unsupported

from .._errors import ConformanceError
from .._oracle import CannotEvaluate
from .._oracle.estimate import Estimate, map_tensors
from .._oracle.precision import precision_of
from .._oracle.walk import Walk
from .specimen import Specimen

StandIn = Callable[[ir.Node, dict[ir.Value, Any]], list[Any]]

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_JUMPING = frozenset(
    {"ArgMax", "ArgMin", "TopK", "Ceil", "Floor", "Round", "QuantizeLinear", "DynamicQuantizeLinear"}
)


def ideal_run(
    specimen: Specimen,
    *,
    stand_in: StandIn | None = None,
    jitter: float = 0.0,
    seed: int = 0,
    at_jumps: float = 1,
) -> Iterator[tuple[ir.Value, Any]]:
    """Yields every computed value in order, and holds only those that are still needed.

    `stand_in` computes the nodes for which the oracle has no kernel. With `jitter`, each float that a node
    reads is first moved at random by up to that many roundings, which shows how far rounding carries.
    A negative `jitter` moves each the opposite way. Operators that round or choose read floats of 32 bits
    or more moved `at_jumps` times as far.
    """
    random = np.random.default_rng(seed)
    live = specimen.fed()
    for position, node in enumerate(specimen.nodes):
        walk = Walk(specimen.opsets, bounded=False)
        for value in specimen.reads[node]:
            given = Estimate.exactly(live[value]) if value in live else read_weight(walk, value)
            boost = at_jumps if node.op_type in _JUMPING and given.dtype in (np.float32, np.float64) else 1
            walk.known[value] = _jittered(given, jitter * boost, random) if jitter else given
        try:
            results = [result.typed() for result in walk.node(node)]
        except CannotEvaluate as error:
            if not isinstance(error.__cause__, Unsupported):
                hint = "give inputs that suit the model, or sizes for its named dimensions"
                raise ConformanceError(f"{specimen.title} cannot be evaluated ({hint}): {error}") from None
            if stand_in is None:
                raise ConformanceError(f"{specimen.title} cannot be evaluated: {error}") from None
            results = stand_in(node, live)
        for value, result in zip(node.outputs, results, strict=False):
            if value.name:
                live[value] = result
                yield value, result
        for value in (*specimen.reads[node], *node.outputs):
            if specimen.last_use.get(value, -1) <= position:
                live.pop(value, None)


def read_weight(walk: Walk, value: ir.Value) -> Estimate:
    producer = value.producer()
    return walk.read(value) if producer is None else walk.node(producer)[0]


def _jittered(given: Estimate, roundings: float, random: np.random.Generator) -> Estimate:
    if not given.is_float:
        return given
    step = roundings * precision_of(given.dtype, "ieee").unit

    def move(tensor: np.ndarray) -> np.ndarray:
        # Whole numbers are often sizes, masks or exponents, and hold no rounding error.
        exact = tensor == np.rint(tensor) if tensor.size > 8 else tensor * 16 == np.rint(tensor * 16)
        return np.where(exact, tensor, tensor * (1 + step * random.uniform(-1, 1, tensor.shape)))

    return Estimate(map_tensors(move, given.value), given.dtype)


def random_values(specimen: Specimen) -> set[str]:
    """The names of the values that depend on a random draw, and so differ from run to run."""
    return specimen.downstream(lambda node: any(map(_is_random, walk_nodes([node]))))


def _is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and (training := node.inputs[2]) is not None:
        mode = ir.convenience.get_const_tensor(training)
        return mode is None or bool(mode.numpy().any())
    return node.op_type in _RANDOM
