"""The operators of ai.onnx.ml that encode and scale features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .registry import Array, NotDefined, define

ML = "ai.onnx.ml."
_KINDS = {"strings": object, "int64s": np.int64, "floats": np.float64}


def _looked_up(x: Array, keys: Any, values: Array, default: Any) -> Array:
    def canonical(key: Any) -> Any:
        return None if key != key else key  # NaN matches NaN.

    table = {canonical(key): position for position, key in enumerate(np.asarray(keys, x.dtype).tolist())}
    positions = np.array([table.get(canonical(key), -1) for key in x.ravel().tolist()], int)
    return np.append(values, np.array([default], values.dtype))[positions].reshape(x.shape)


@define(ML + "CategoryMapper")
def map_categories(
    x: Array, *, cats_strings: Any, cats_int64s: Any, default_int64: int = -1, default_string: str = "_Unused"
) -> Array:
    if x.dtype.kind == "O":
        return _looked_up(x, cats_strings, np.array(cats_int64s, np.int64), default_int64)
    return _looked_up(x, cats_int64s, np.array(cats_strings, object), default_string)


@define(ML + "LabelEncoder")
def encode_labels(x: Array, *, classes_strings: Any = None, **tables: Any) -> Array:
    if classes_strings is not None:
        return map_categories(
            x, cats_strings=classes_strings, cats_int64s=range(len(classes_strings)), **tables
        )
    (keys,) = (table for name, table in tables.items() if name.startswith("keys_"))
    (kind,) = (name.removeprefix("values_") for name in tables if name.startswith("values_"))
    values = np.asarray(tables[f"values_{kind}"], _KINDS.get(kind))
    name, default = {"O": ("string", "_Unused"), "i": ("int64", -1), "f": ("float", -0.0)}[values.dtype.kind]
    given = tables.get("default_tensor")
    return _looked_up(
        x, keys, values, tables.get(f"default_{name}", default) if given is None else given.item()
    )


@define(ML + "OneHotEncoder")
def one_hot(x: Array, *, cats_strings: Any = (), cats_int64s: Any = (), zeros: int = 1) -> Array:
    hot = (
        x[..., None] == np.array(cats_strings, object)
        if cats_strings
        else x.astype(np.int64)[..., None] == cats_int64s
    )
    if not zeros and not hot.any(-1).all():
        raise ValueError("a category is unknown")
    return hot.astype(np.float32)


@define(ML + "ArrayFeatureExtractor")
def extract(x: Array, indices: Array) -> Array:
    return np.atleast_2d(x).take(indices.ravel(), -1)


@define(ML + "Binarizer")
def binarize(x: Array, *, threshold: float = 0.0) -> Array:
    return (x > threshold).astype(x.dtype)


@define(ML + "Scaler")
def rescale(x: Array, *, offset: Any = 0.0, scale: Any = 1.0) -> Array:
    return (x.astype(np.float64) - offset) * scale


@define(ML + "Normalizer")
def normalize(x: Array, *, norm: str = "MAX") -> Array:
    x = x.astype(np.float64)
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True)
    else:
        divisor = np.linalg.norm(x, {"L1": 1, "L2": 2}[norm], -1, keepdims=True)
    return np.where(divisor == 0, x, x / divisor)


@define(ML + "Imputer")
def impute(
    x: Array,
    *,
    imputed_value_floats: Any = (),
    imputed_value_int64s: Any = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    replaced = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(missing, np.array(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@define(ML + "FeatureVectorizer")
def join_features(*features: Array, inputdimensions: Sequence[int] = ()) -> Array:
    rows = [np.atleast_2d(x).astype(np.float32) for x in features]
    if any(x.shape[1:] != (width,) for x, width in zip(rows, inputdimensions, strict=False)):
        raise NotDefined("nothing says how an input is fitted to another size")
    return np.concatenate(rows, 1)


@define(ML + "DictVectorizer")
def vectorize(content: dict[Any, Any], *, string_vocabulary: Any = (), int64_vocabulary: Any = ()) -> Array:
    """One row, as onnxruntime gives and converted pipelines expect. The bound admits the 1-D of the text."""
    is_text = any(isinstance(value, str) for value in content.values())
    row = [content.get(word, "" if is_text else 0) for word in string_vocabulary or int64_vocabulary]
    return np.array([row], object if is_text else None)


@define(ML + "CastMap")
def cast_map(
    content: dict[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    if cast_to == "TO_STRING":
        raise NotDefined("nothing says how numbers are written")
    keys = sorted(content) if map_form == "DENSE" else range(max_map)
    row = np.array([[float(content.get(key, 0)) for key in keys]], np.float32)
    return row.astype(np.int64) if cast_to == "TO_INT64" else row


@define(ML + "ZipMap")
def zip_map(
    x: Array, *, classlabels_strings: Any = (), classlabels_int64s: Any = ()
) -> list[dict[Any, float]]:
    keys = classlabels_strings or classlabels_int64s
    return [dict(zip(keys, row, strict=True)) for row in np.atleast_2d(x).tolist()]
