"""A model's inputs: those that the user gives, and sensible ones for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from modeleditor_runtime.internal import numpy_type

from ..._errors import ConformanceError
from ..._oracle.estimate import integer_range
from .input_files import Inputs, read_sets

Role = Literal["batch", "channels", "side", "length"]

DEFAULT_SIZES: dict[Role, int] = {"batch": 1, "channels": 3, "side": 64, "length": 16}
_RESHAPING = frozenset({"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})


def make_feeds(graph: ir.Graph, inputs: Inputs | None, dims: Mapping[str, int], seed: int) -> dict[str, Any]:
    declared = {value.name or "": value for value in graph.inputs}
    required, given = _required(graph), given_inputs(graph, inputs)
    sizes = _checked_dims(graph, dims)
    feeds = {name: _fitted(declared[name], value, sizes) for name, value in given.items()}
    random = np.random.default_rng(seed)
    return feeds | {name: _invent(declared[name], sizes, random) for name in required if name not in feeds}


def given_inputs(graph: ir.Graph, inputs: Inputs | None) -> dict[str, Any]:
    """The first set."""
    required, declared = _required(graph), {value.name for value in graph.inputs}
    (_, given), *_ = read_sets(graph, inputs)
    if unknown := [name for name in given if name not in declared]:
        raise ConformanceError(f"the model has no input {unknown[0]!r}; its inputs are {required}")
    return given


def _required(graph: ir.Graph) -> list[str]:
    return [value.name or "" for value in graph.inputs if value.const_value is None]


def _checked_dims(graph: ir.Graph, dims: Mapping[str, int]) -> dict[str, int]:
    symbols = [d.value for value in graph.inputs for d in value.shape or () if not isinstance(d, int)]
    known = sorted({symbol for symbol in symbols if symbol})
    for name, size in dims.items():
        if name not in known:
            raise ConformanceError(f"no input has a dimension {name!r}; the named dimensions are {known}")
        if size < 0:
            raise ConformanceError(f"dimension {name!r} cannot be {size}")
    return dict(dims)


def _fitted(declared: ir.Value, value: Any, sizes: dict[str, int]) -> Any:
    """The value in the input's type. Its shape decides the named dimensions."""
    dtype = numpy_type(declared.dtype)
    if not isinstance(declared.type, ir.TensorType) or dtype is None:
        return value
    array = np.asarray(value)
    if array.dtype != dtype:
        array = _converted(declared.name, array, dtype)
    if declared.shape is None:
        return array
    if len(declared.shape) != array.ndim:
        raise ConformanceError(f"input {declared.name!r} has shape {declared.shape}, not {list(array.shape)}")
    for dim, size in zip(declared.shape, array.shape, strict=True):
        wanted = dim if isinstance(dim, int) else sizes.setdefault(dim.value, size) if dim.value else size
        if wanted != size:
            known = "" if isinstance(dim, int) else f" with {dim.value} = {wanted}"
            raise ConformanceError(
                f"input {declared.name!r} has shape {declared.shape}{known}, not {list(array.shape)}"
            )
    return array


def _converted(name: str | None, array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Floats may be rounded, as NumPy's default float64 must be. Nothing else may change."""
    if dtype.kind == "O" and array.dtype.kind in "SU":
        return (np.char.decode(array) if array.dtype.kind == "S" else array).astype(object)
    if dtype.kind != "O" and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if "float" in dtype.name:
            kept = np.array_equal(np.isfinite(converted), np.isfinite(array))
        else:
            kept = np.array_equal(converted, array)
        if kept:
            return converted
    raise ConformanceError(f"input {name!r} is {dtype}, which cannot hold the given {array.dtype} values")


def _invent(declared: ir.Value, sizes: dict[str, int], random: np.random.Generator) -> Any:
    dtype, name = numpy_type(declared.dtype), (declared.name or "").lower()
    if isinstance(declared.type, ir.OptionalType):
        return None
    if not isinstance(declared.type, ir.TensorType) or dtype is None or declared.shape is None:
        raise ConformanceError(f"input {declared.name!r} is not a tensor of known rank, so it must be given")
    shape = [_size(dim, axis, len(declared.shape), sizes) for axis, dim in enumerate(declared.shape)]
    if dtype.kind == "O":
        return np.array(random.choice(["one", "two", "three"], shape), object)
    if dtype.kind == "b":
        return np.asarray(np.ones(shape) if "mask" in name else random.integers(0, 2, shape), dtype)
    if "mask" in name:
        return np.ones(shape, dtype)
    limits = integer_range(dtype)
    if limits is None:
        # A scalar is nearly always a positive setting, such as a scale or a temperature.
        small = np.prod(shape) <= 4 and len(shape) <= 1
        return np.asarray(random.uniform(0.5, 1, shape) if small else random.standard_normal(shape), dtype)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
    if "len" in name:
        return np.ones(shape, dtype)
    end = _table_length(declared) or (256 if dtype.itemsize == 1 else 2)
    return np.asarray(random.integers(0, min(end, limits[1] + 1), shape), dtype)


def role_of(symbol: str, axis: int, rank: int) -> Role:
    """What a dimension probably counts, by its name and its place."""
    name = symbol.lower()
    if "batch" in name or (axis == 0 and rank > 1):
        return "batch"
    if "channel" in name:
        return "channels"
    return "side" if rank >= 4 and not any(word in name for word in ("seq", "len")) else "length"


def _size(dim: int | ir.SymbolicDim, axis: int, rank: int, sizes: dict[str, int]) -> int:
    if isinstance(dim, int) and dim >= 0:
        return dim
    symbol = "" if isinstance(dim, int) else dim.value or ""
    default = DEFAULT_SIZES[role_of(symbol, axis, rank)]
    if not symbol:
        return default
    if symbol not in sizes and "+" in symbol:  # Exporters write "past_sequence_length + 1".
        terms = [term.strip() for term in symbol.split("+")]
        length = DEFAULT_SIZES["length"]
        sizes[symbol] = sum(int(t) if t.isdigit() else sizes.setdefault(t, length) for t in terms)
    return sizes.setdefault(symbol, default)


def _table_length(indices: ir.Value) -> int | None:
    """The number of rows in the smallest table that these integers index."""
    lengths = []
    for node, position in indices.uses():
        if node.op_type in _RESHAPING and position == 0:
            lengths.append(_table_length(node.outputs[0]))
        elif node.op_type == "Gather" and position == 1 and node.inputs[0] and node.inputs[0].shape:
            length = node.inputs[0].shape[node.attributes.get_int("axis", 0)]
            lengths.append(length if isinstance(length, int) else None)
    return min(filter(None, lengths), default=None)
