"""Turning Python numbers, lists and arrays into inputs and attributes of the types an operator expects."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._files.tensor_reader import TensorReader
from modeleditor._graph.schemas import Parameter
from modeleditor._graph.specs import as_data_type, dtype_name, ir_shape, ir_type, read_type, type_string
from modeleditor._graph.storage import SparseTensor, as_array, as_tensor, shared_tensor
from modeleditor._graph.types import Type, to_spec

_Type = ir.AttributeType
_Data = ir.DataType
# The types to try for a literal that no other operand decides, by NumPy kind.
_PREFERRED = {
    "b": (_Data.BOOL,),
    "i": (_Data.INT64, _Data.INT32, _Data.FLOAT, _Data.UINT8),
    "u": (_Data.UINT64,),
    "f": (_Data.FLOAT, _Data.DOUBLE),
    "c": (_Data.COMPLEX64,),
}


def is_literal(data: Any) -> bool:
    """Python's own numbers and lists have no type yet. NumPy's keep the one they have."""
    if isinstance(data, list | tuple):
        return not data or is_literal(data[0])
    return isinstance(data, bool | int | float | complex | str | range) and not isinstance(data, np.generic)


def literal_array(
    data: Any, dtype: ir.DataType | None = None, parameter: Parameter | None = None
) -> np.ndarray:
    """Convert a literal, refusing any change of value other than the rounding of a float."""
    exact = as_array(data)
    if exact.dtype.kind in "OU" and not all(isinstance(item, str) for item in np.array(data, object).flat):
        raise ModelError(
            f"Cannot make a constant of {_brief(data)}: it needs 64-bit numbers alone, or strings alone"
        )
    if exact.dtype.kind == "U" and dtype in (None, _Data.STRING):
        return exact
    if dtype is None:
        choices = _PREFERRED[exact.dtype.kind if exact.size else "i"]
        allowed = [
            choice for choice in choices if parameter is None or type_string(choice) in parameter.types
        ]
        dtype = (allowed or choices)[0]
    if (
        dtype != _Data.STRING
        and exact.dtype.kind != "U"
        and (exact.dtype.kind != "c" or "COMPLEX" in dtype.name)
    ):
        with np.errstate(all="ignore"):
            array = exact.astype(dtype.numpy())
            if _keeps_value(exact, array, dtype):
                return array
    raise ModelError(f"{_brief(data)} does not fit in {dtype_name(dtype)}; use Cast to choose a type")


def _keeps_value(exact: np.ndarray, array: np.ndarray, dtype: ir.DataType) -> bool:
    if "COMPLEX" in dtype.name:
        return bool((np.isfinite(array) == np.isfinite(exact)).all())
    if not dtype.is_floating_point():
        return array.astype(np.int64 if dtype.bitwidth < 8 else array.dtype).tolist() == exact.tolist()
    wide, rounded = exact.astype(np.float64), array.astype(np.float64)
    limits = ml_dtypes.finfo(array.dtype)
    in_range = np.isfinite(rounded) & (np.abs(wide) <= float(limits.max) * (1 + float(limits.eps) / 2))
    return bool((in_range | (rounded == wide) | (np.isnan(wide) & np.isnan(rounded))).all())


def _brief(data: Any) -> str:
    text = repr(data)
    return text if len(text) <= 60 else f"{text[:57]}..."


def make_tensor(data: Any, dtype: Any = None) -> ir.TensorProtocol:
    if isinstance(data, onnx.TensorProto):
        return TensorReader().read(data)
    if isinstance(data, onnx.SparseTensorProto):
        return TensorReader().read_sparse(data)
    wanted = None if dtype is None else as_data_type(dtype)
    tensor = as_tensor(literal_array(data, wanted)) if is_literal(data) else shared_tensor(data)
    if wanted not in (None, tensor.dtype):
        raise ModelError(
            f"The array is {dtype_name(tensor.dtype)}, not {dtype_name(as_data_type(dtype))}; arrays are "
            "shared as they are, so convert it with astype() or view()"
        )
    return tensor


def make_sparse(values: Any, indices: Any, shape: Sequence[int], name: str | None = None) -> SparseTensor:
    stored = make_tensor(values)
    stored.name = name
    positions = as_array(indices)
    if positions.dtype.kind in "iu" or not positions.size:
        positions = positions.astype(np.int64)
    tensor = SparseTensor(stored, as_tensor(positions), [int(size) for size in shape])
    flat = positions if positions.ndim == 1 else np.ravel_multi_index(tuple(positions.T), tuple(shape))
    if (np.diff(flat) <= 0).any():
        raise ModelError(f"The indices of the sparse tensor {name!r} must ascend, without repeats")
    return tensor


def _integer(value: Any) -> int:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, numbers.Integral | np.bool_) or not -(2**63) <= int(value) < 2**63:
        raise TypeError
    return int(value)


def _real(value: Any) -> float:
    if isinstance(value, str | bytes) or np.ndim(value):
        raise TypeError
    with np.errstate(over="ignore"):
        rounded = float(np.float32(value))
    if np.isinf(rounded) and np.isfinite(float(value)):
        raise TypeError
    return rounded


def _string(value: Any) -> str | bytes:
    if isinstance(value, str):
        value.encode()
        return str(value)
    if not isinstance(value, bytes):
        raise TypeError
    return value


def _type(value: Any) -> ir.TypeAndShape:
    if isinstance(value, onnx.TypeProto):
        return read_type(value)
    spec = to_spec(value)
    return ir.TypeAndShape(ir_type(spec.kind), ir_shape(spec.dims))


def _sparse(value: Any) -> ir.TensorProtocol:
    if not isinstance(value, onnx.SparseTensorProto):
        raise TypeError
    return make_tensor(value)


_CONVERTERS: dict[ir.AttributeType, tuple[Any, str]] = {
    _Type.INT: (_integer, "an integer"),
    _Type.FLOAT: (_real, "a float32 number"),
    _Type.STRING: (_string, "a string"),
    _Type.TENSOR: (make_tensor, "an array"),
    _Type.SPARSE_TENSOR: (_sparse, "a SparseTensorProto"),
    _Type.TYPE_PROTO: (_type, "a type"),
}


def _guess_type(value: Any) -> ir.AttributeType:
    if isinstance(value, list | tuple):
        kinds = {_guess_type(item) for item in value} or {_Type.INT}
        single = _Type.FLOAT if kinds == {_Type.INT, _Type.FLOAT} else min(kinds)
        return _Type.__members__.get(f"{single.name}S", single)
    for classes, kind in (
        (numbers.Integral | np.bool_ | np.dtype | type, _Type.INT),
        (numbers.Real, _Type.FLOAT),
        (str | bytes, _Type.STRING),
        (Type | onnx.TypeProto, _Type.TYPE_PROTO),
        (onnx.SparseTensorProto, _Type.SPARSE_TENSOR),
    ):
        if isinstance(value, classes):
            return kind
    return _Type.TENSOR


def _names_an_element_type(name: str, value: Any) -> bool:
    spelled = isinstance(value, str) and (name == "to" or name.endswith(("type", "precision")))
    return spelled or isinstance(value, np.dtype | type)


def make_attribute(name: str, value: Any, expected: int | None) -> ir.Attr:
    kind = _guess_type(value) if expected is None else _Type(expected)
    if kind is _Type.INT and _names_an_element_type(name, value):
        value = int(as_data_type(value))
    single = _Type.__members__[kind.name.removesuffix("S")]
    if single not in _CONVERTERS:
        raise ModelError(f"the attribute {name!r} is a graph, so it takes a function that builds one")
    convert, description = _CONVERTERS[single]
    try:
        if single is kind:
            return ir.Attr(name, kind, convert(value))
        if isinstance(value, str | bytes) or not isinstance(value, Iterable):
            raise TypeError
        return ir.Attr(name, kind, tuple(map(convert, value)))
    except (OverflowError, TypeError, UnicodeError):
        wanted = description if single is kind else f"a list, each item {description}"
        raise ModelError(f"the attribute {name!r} takes {wanted}, not {_brief(value)}") from None
