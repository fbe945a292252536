"""Asks onnx.reference for a second opinion on what a node means."""

from __future__ import annotations

import contextlib
import locale
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from .bounds import rule_for
from .estimate import Estimate, distance, magnitude, map_tensors
from .rulings import find_ruling
from .site import Site

MOST_ELEMENTS = 20_000
MOST_ELEMENTS_IN_LOOPS = 400
_PYTHON_LOOPS = frozenset(
    {
        "AveragePool", "Col2Im", "ConvInteger", "ConvTranspose", "DFT", "DeformConv", "GatherND",
        "GridSample", "LRN", "LpPool", "MaxPool", "MaxUnpool", "NegativeLogLikelihoodLoss",
        "NonMaxSuppression", "QLinearConv", "Resize", "RoiAlign", "STFT", "ScatterElements", "ScatterND",
        "SoftmaxCrossEntropyLoss", "TensorScatter",
    }
)  # fmt: skip

# Meaning is in question here, not rounding, and parts of the reference compute in float32.
_RELATIVE_SLACK = 1e-5


def find_dispute(node: ir.Node, opsets: Mapping[str, int], site: Site, ours: list[Estimate]) -> str | None:
    """How the reference disagrees; None if it agrees, cannot run, or a ruling settles the matter."""
    size = sum(map(_size, site.values)) + sum(map(_size, site.results))
    limit = MOST_ELEMENTS_IN_LOOPS if node.op_type in _PYTHON_LOOPS else MOST_ELEMENTS
    if size > limit or site.shape_open or site.undefined or node.domain == "com.microsoft":
        return None
    try:
        theirs = _run_reference(node, opsets, site)
    except Exception:
        return None
    site.is_witnessed = True
    for index, (estimate, other) in enumerate(zip(ours, theirs, strict=False)):
        difference = node.outputs[index].name and _difference(site.results[index], estimate.error, other)
        if difference and find_ruling(site) is None:
            return f"{site.node}, output {index}: {difference}"
    return None


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, list) else getattr(value, "size", 0)


def _run_reference(node: ir.Node, opsets: Mapping[str, int], site: Site) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    proto = ir.serde.serialize_node(node)
    graph = onnx.GraphProto(node=[proto])
    substitutes = rule_for(site.operator).substitutes(site)
    feeds = {}
    for index, given in site.given().items():
        name = graph.node[0].input[index] = f"input {index}"
        # Copies, since some of the reference's operators write into their inputs.
        feeds[name] = map_tensors(np.copy, substitutes.get(index, given.value))
    with warnings.catch_warnings(), contextlib.ExitStack() as restore:
        # Its StringNormalizer sets the locale of the whole process.
        restore.callback(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL))
        warnings.simplefilter("ignore")
        results = ReferenceEvaluator(graph, opsets=dict(opsets)).run(None, feeds, intermediate=True)
    assert isinstance(results, dict)
    outputs = [results.get(name) for name in proto.output]
    # It holds an optional as a list of one.
    return results[proto.output[0]] if node.op_type == "Optional" else outputs


def _difference(ours: Any, error: Any, theirs: Any) -> str | None:
    if isinstance(ours, list) and isinstance(theirs, list):
        if len(ours) != len(theirs):
            return f"the oracle has {len(ours)} items, onnx.reference {len(theirs)}"
        errors = error if isinstance(error, list) else [error] * len(ours)
        return next(filter(None, map(_difference, ours, errors, theirs)), None)
    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        return None
    if ours.shape != theirs.shape:
        return f"the oracle has shape {list(ours.shape)}, onnx.reference {list(theirs.shape)}"
    gap = distance(ours, theirs)
    disagree = gap > error
    if disagree.any() and ours.dtype.kind == "f":
        disagree = gap > error + _RELATIVE_SLACK * magnitude(ours).max() + np.finfo(np.float32).tiny
    if not disagree.any():
        return None
    at = tuple(np.argwhere(disagree)[0].tolist())
    return f"at {list(at)} the oracle has {ours[at]}, onnx.reference {theirs[at]}"
