"""Smaller and plainer tensors. Operands that hold shapes, axes or indices are left as they are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from modeleditor.internal import find_schema

from ..._cases.trial import Trial
from ..._cases.variants import all_nodes, is_float, shape_deciding_floats
from ..._claims.traits import INDEX_TYPES

_PERIOD = 251
_ONE_BY_ONE = 16


def data_operands(trial: Trial) -> dict[str, np.ndarray]:
    """The inputs and weights that operators only compute with."""
    model = trial.model
    names = dict.fromkeys([*trial.feeds, *(tensor.name for tensor in model.graph.initializer)])
    structural = shape_deciding_floats(model) | _indices(trial)
    operands = {name: trial.operand(name) for name in names if name not in structural}
    return {name: value for name, value in operands.items() if isinstance(value, np.ndarray)}


def _indices(trial: Trial) -> set[str]:
    opsets = {entry.domain: entry.version for entry in trial.model.opset_import}
    names: set[str] = set()
    for node in reversed(list(all_nodes(trial.model.graph))):
        if names.intersection(node.output) and node.op_type not in ("Shape", "Size", "ArgMax", "ArgMin"):
            names.update(node.input)
        schema = find_schema(node.op_type, node.domain, opsets.get(node.domain, 1))
        for name, formal in zip(node.input, schema.inputs if schema else (), strict=False):
            if formal.types <= INDEX_TYPES:
                names.add(name)
    return names


def smaller(operands: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    """Parts of the operands. Axes of one size shrink alike, so that sizes which must agree still do."""
    for size in sorted({size for array in operands.values() for size in array.shape}, reverse=True):
        for window in _windows(size):
            yield {
                name: array[tuple(window if n == size else slice(None) for n in array.shape)].copy()
                for name, array in operands.items()
                if size in array.shape
            }
    shapes = {array.shape for array in operands.values() if array.ndim}
    if len(shapes) == 1 and len(shape := shapes.pop()) > 1:
        alike = {name: array for name, array in operands.items() if array.ndim}
        yield {name: array.flatten() for name, array in alike.items()}
        for axis, size in enumerate(shape):
            for window in _windows(size) if shape.count(size) > 1 else ():
                yield {name: array[(slice(None),) * axis + (window,)].copy() for name, array in alike.items()}


def _windows(size: int) -> list[slice]:
    half, quarter = size // 2, size // 4
    windows = [(0, 1), (0, half), (half, size), (size - 1, size), (0, size - quarter), (quarter, size)]
    if size <= _PERIOD:
        windows += [(0, size - 4), (4, size), (0, size - 1), (1, size)]
    return [slice(start, stop) for start, stop in dict.fromkeys(windows) if 0 < stop - start < size]


def periodic(operands: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Big tensors as repetitions of their first values, which compress to almost nothing."""
    return {
        name: np.resize(array.reshape(-1)[:_PERIOD], array.shape)
        for name, array in operands.items()
        if array.size > 16 * _PERIOD
    }


def plainer(array: np.ndarray) -> list[np.ndarray]:
    """Whole replacements, the plainest first."""
    if array.dtype == object or array.dtype == bool or not array.size:
        return []
    counting = np.resize(np.arange(1, 8, dtype=np.float32), array.shape)
    with np.errstate(all="ignore"):
        rounded = [np.round(array.astype(np.float64), digits) for digits in (0, 2) if is_float(array.dtype)]
        return [
            np.ones_like(array),
            *(np.asarray(other).astype(array.dtype) for other in (counting, *rounded)),
        ]


def spans(array: np.ndarray) -> Iterator[slice]:
    """Runs of flat positions to set to 1: halves, quarters, then single elements of a small tensor."""
    if array.dtype == object or array.dtype == bool:
        return
    widths = [-(-array.size // 2), -(-array.size // 4)] + [1] * (array.size <= _ONE_BY_ONE)
    for width in dict.fromkeys(widths if array.size > 1 else ()):
        yield from (slice(start, start + width) for start in range(0, array.size, width))
