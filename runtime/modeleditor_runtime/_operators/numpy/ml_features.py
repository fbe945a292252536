"""The operators of ai.onnx.ml that prepare features and relabel results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..kernels import ML, narrow, operator
from ..movement import flattened
from ..operands import Array, Ints, choose, require_one_of, require_rank, require_shape, zeros
from .casting import convert
from .reduction import l1_norm, l2_norm, largest

Floats = Sequence[float]
Strings = Sequence[str]
FLOAT32 = np.dtype(np.float32)
_NAN = object()  # stands for NaN as a key, since NaN equals nothing


def _keys(values: Iterable[Any]) -> list[Any]:
    return [_NAN if value != value else value for value in values]


def _lookup(keys: Sequence[Any], values: Array, default: Any) -> Callable[[Array], Array]:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys for {len(values)} values")
    rows = {key: row for row, key in enumerate(_keys(keys))}
    table = np.append(values, np.array([default], values.dtype))
    return lambda x: table[[rows.get(key, -1) for key in _keys(x.ravel().tolist())]].reshape(x.shape)


@operator("CategoryMapper", domain=ML, prepared=True)
def category_mapper(
    *,
    cats_int64s: Ints = (),
    cats_strings: Strings = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Callable[[Array], Array]:
    to_numbers = _lookup(cats_strings, np.array(cats_int64s, np.int64), default_int64)
    to_strings = _lookup(cats_int64s, np.array(cats_strings, object), default_string)
    return lambda x: to_numbers(x) if x.dtype == object else to_strings(x)


@operator("LabelEncoder", domain=ML, prepared=True)
def label_encoder_by_position(
    *, classes_strings: Strings = (), default_int64: int = -1, default_string: str = "_Unused"
) -> Callable[[Array], Array]:
    return category_mapper(
        cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, default_int64=default_int64,
        default_string=default_string,
    )  # fmt: skip


@operator("LabelEncoder", domain=ML, since=2, prepared=True)
def label_encoder(
    *, keys_floats: Floats = (), keys_int64s: Ints = (), keys_strings: Strings = (),
    keys_tensor: Array | None = None, values_floats: Floats = (), values_int64s: Ints = (),
    values_strings: Strings = (), values_tensor: Array | None = None, default_float: float = -0.0,
    default_int64: int = -1, default_string: str = "_Unused", default_tensor: Array | None = None,
) -> Callable[[Array], Array]:  # fmt: skip
    keys = keys_floats or keys_int64s or keys_strings if keys_tensor is None else keys_tensor.ravel().tolist()
    if values_tensor is None:
        dtype = np.float32 if values_floats else np.int64 if values_int64s else object
        values_tensor = np.array(values_floats or values_int64s or values_strings, dtype)
    default = {"f": default_float, "O": default_string}.get(values_tensor.dtype.kind, default_int64)
    return _lookup(keys, values_tensor.ravel(), default if default_tensor is None else default_tensor.item())


@operator("OneHotEncoder", domain=ML, prepared=True)
def one_hot_encoder(
    *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1
) -> Callable[[Array], Array]:
    categories = np.arange(len(cats_strings or cats_int64s))
    find = _lookup(cats_strings or cats_int64s, categories, -1)

    def encode(x: Array) -> Array:
        found = find(x if x.dtype == object else x.astype(np.int64))
        if not zeros and (found < 0).any():
            raise ValueError(f"{x[found < 0][0]!r} is not one of the categories")
        return (found[..., None] == categories).astype(np.float32)

    return encode


@operator("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Array, indices: Array) -> Array:
    require_rank(x, "X", 1)
    return np.atleast_2d(x).take(indices.ravel(), -1)


@operator("Binarizer", domain=ML)
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return narrow(x > threshold, x.dtype)


@operator("CastMap", domain=ML)
def cast_map(
    mapping: dict[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    dtype = np.dtype(choose("cast_to", cast_to, {"TO_FLOAT": "f4", "TO_INT64": "i8", "TO_STRING": "O"}))
    require_one_of("map_form", map_form, "DENSE", "SPARSE")
    keys = sorted(mapping)
    is_text = any(isinstance(value, str) for value in mapping.values())
    values = convert(np.array([[mapping[key] for key in keys]], object if is_text else np.float32), dtype)
    if map_form == "DENSE":
        return values
    if keys and not 0 <= keys[0] <= keys[-1] < max_map:
        raise IndexError(f"keys {keys[0]} to {keys[-1]} do not fit a max_map of {max_map}")
    y = np.full((1, max_map), "0.f" if cast_to == "TO_STRING" else 0, dtype)
    y[:, keys] = values
    return y


@operator("DictVectorizer", domain=ML)
def dict_vectorizer(
    mapping: dict[Any, Any], *, node: Node, int64_vocabulary: Ints = (), string_vocabulary: Strings = ()
) -> Array:
    declared = None if node.output_types[0] is None else node.output_types[0].dtype
    if declared is None:
        raise ValueError("the type of the map's values is not declared")
    absent = zeros((), declared).item()
    return np.array([[mapping.get(key, absent) for key in string_vocabulary or int64_vocabulary]], declared)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Array, inputdimensions: Ints = ()) -> Array:
    if len(inputdimensions) not in (0, len(inputs)):
        raise ValueError(f"inputdimensions has {len(inputdimensions)} entries for {len(inputs)} inputs")
    parts = [x.reshape(flattened(x.shape)).astype(np.float32) for x in map(np.atleast_2d, inputs)]
    for index, width in enumerate(inputdimensions):
        parts[index] = np.pad(parts[index][:, :width], [(0, 0), (0, max(width - parts[index].shape[1], 0))])
    return np.hstack(parts)


def _per_feature(name: str, values: Sequence[Any], x: Array) -> Array:
    if len(values) == 1:
        return np.array(values[0])
    require_shape(np.array(values), name, x.shape[-1:])
    return np.array(values)


@operator("Imputer", domain=ML)
def impute(
    x: Array, *, imputed_value_floats: Floats = (), imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0, replaced_value_int64: int = 0,
) -> Array:  # fmt: skip
    replaced = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = _per_feature("the imputed values", imputed_value_floats or imputed_value_int64s, x)
    return np.where(np.isnan(x) if np.isnan(replaced) else x == replaced, narrow(values, x.dtype), x)


@operator("Normalizer", domain=ML)
def normalize_rows(x: Array, *, norm: str = "MAX") -> Array:
    require_rank(x, "X", 1, 2)
    x = x.astype(np.float64)
    divisor = choose("norm", norm, {"MAX": largest, "L1": l1_norm, "L2": l2_norm})(x, (x.ndim - 1,))
    return narrow(x / np.where(divisor == 0, 1, divisor), FLOAT32)


@operator("Scaler", domain=ML)
def scale_features(x: Array, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Array:
    return narrow((x - _per_feature("offset", offset, x)) * _per_feature("scale", scale, x), FLOAT32)


@operator("ZipMap", domain=ML)
def zip_map(
    x: Array, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()
) -> list[dict[Any, float]]:
    labels, rows = classlabels_strings or classlabels_int64s, np.atleast_2d(x)
    require_shape(rows, "X", [len(rows), len(labels)])
    return [dict(zip(labels, row, strict=True)) for row in rows.tolist()]
