"""The operators of ai.onnx.ml that encode and scale features."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import modeleditor as me

from ..arrays import WORDS
from ..types import FLOAT32, INT64, STRING, is_float
from . import MODERATE, TAME, Draft, generator

ML = "ai.onnx.ml"
_SUFFIXES = {STRING: "string", INT64: "int64", FLOAT32: "float"}


def numbers(case: Draft, count: int) -> list[float]:
    """Coefficients for an attribute."""
    return list(case.weights((count,), FLOAT32).tolist())


def rows(case: Draft, dtype: np.dtype, styles: tuple[str, ...] = TAME) -> np.ndarray:
    """[examples, features]."""
    return case.array((case.size(17), case.between(1, 6)), dtype, styles, low=-10_000, high=10_000)


def distinct(case: Draft, dtype: np.dtype, count: int) -> list[Any]:
    """Categories, in any order."""
    pool = [word for word in WORDS if word] if dtype == STRING else [1, 2, 0, 3, -1, 7, 100]
    return list(np.array(pool, dtype)[case.rng().permutation(len(pool))[:count]].tolist())


def _lookups(case: Draft, dtype: np.dtype, known: list[Any], *, strangers: bool = True) -> np.ndarray:
    pool = np.array([*known, *(["unknown" if dtype == STRING else 55] if strangers else [])], dtype)
    return np.array(pool[case.integers(case.shape(1, 2, empty=False, budget=40), 0, len(pool) - 1)], dtype)


@generator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(2, 3, empty=False, budget=100)
    case.emit(case.array(shape, dtype), case.integers((case.size(5),), 0, shape[-1] - 1), rank=len(shape))


@generator("Binarizer", domain=ML)
def binarizer(case: Draft) -> None:
    case.attribute("threshold", 1.0, -0.5)
    case.emit(rows(case, case.type(), MODERATE))


@generator("Scaler", domain=ML)
def scaler(case: Draft) -> None:
    data = rows(case, case.type(), MODERATE)
    count = case.pick((data.shape[1], 1))
    case.emit(data, scale=numbers(case, count), offset=numbers(case, count), rank=2)


@generator("Normalizer", domain=ML)
def normalizer(case: Draft) -> None:
    data = rows(case, case.type(), MODERATE)
    case.emit(data, norm=case.pick(("L2", "L1", "MAX")), rank=2)


@generator("Imputer", domain=ML)
def imputer(case: Draft) -> None:
    dtype = case.type()
    data = rows(case, dtype)
    missing = case.pick((0, -1, *((math.nan,) if is_float(dtype) else ())))
    data[case.integers(data.shape, 0, 2) == 0] = missing
    fill = numbers(case, case.pick((data.shape[1], 1)))
    if is_float(dtype):
        return case.emit(data, replaced_value_float=float(missing), imputed_value_floats=fill, rank=2)
    case.emit(
        data, replaced_value_int64=missing, imputed_value_int64s=[round(value) for value in fill], rank=2
    )


@generator("FeatureVectorizer", domain=ML)
def feature_vectorizer(case: Draft) -> None:
    dtype, examples = case.type("T1"), case.size(9)
    widths = [case.between(1, 4) for _ in range(case.between(1, 3))]
    case.emit(*(case.weights((examples, width), dtype) for width in widths), inputdimensions=widths, rank=2)


@generator("OneHotEncoder", domain=ML)
def one_hot_encoder(case: Draft) -> None:
    dtype = case.type()
    known = distinct(case, STRING if dtype == STRING else INT64, case.between(1, 5))
    data = _lookups(case, dtype, known, strangers=case.attribute("zeros", 1, 0))
    case.attributes["cats_strings" if dtype == STRING else "cats_int64s"] = known
    case.emit(data)


@generator("CategoryMapper", domain=ML)
def category_mapper(case: Draft) -> None:
    dtype, count = case.type("T1"), case.between(1, 5)
    words, codes = distinct(case, STRING, count), distinct(case, INT64, count)
    case.attribute(*(("default_int64", 9) if dtype == STRING else ("default_string", "other")))
    case.emit(
        _lookups(case, dtype, words if dtype == STRING else codes), cats_strings=words, cats_int64s=codes
    )


@generator("LabelEncoder", domain=ML)
def label_encoder(case: Draft) -> None:
    count = case.between(1, 5)
    if case.version == 1:
        dtype, words = case.type("T1"), distinct(case, STRING, count)
        case.attribute(*(("default_int64", 9) if dtype == STRING else ("default_string", "other")))
        data = _lookups(case, dtype, words if dtype == STRING else list(range(count)))
        return case.emit(data, classes_strings=words, rank=data.ndim)
    key_type, value_type = case.type("T1"), case.type("T2")
    keys, values = distinct(case, key_type, count), distinct(case, value_type, count)
    for name, dtype, items in (("keys", key_type, keys), ("values", value_type, values)):
        listed = dtype in _SUFFIXES
        case.attributes[f"{name}_{_SUFFIXES[dtype]}s" if listed else f"{name}_tensor"] = (
            items if listed else np.array(items, dtype)
        )
    if value_type in _SUFFIXES:
        case.attribute(f"default_{_SUFFIXES[value_type]}", values[0])
    else:
        case.attributes["default_tensor"] = np.array([42], value_type)
    case.emit(_lookups(case, key_type, keys))


@generator("DictVectorizer", domain=ML)
def dict_vectorizer(case: Draft) -> None:
    # A Python dict cannot say that its numbers are float64.
    value_type, key_type = case.type_among((FLOAT32,)), case.pick((STRING, INT64))
    vocabulary = distinct(case, key_type, case.between(1, 5))
    present = [vocabulary[index] for index in case.axes(len(vocabulary), negative=False)]
    content = dict(zip(present, numbers(case, len(present)), strict=True))
    case.attributes[f"{_SUFFIXES[key_type]}_vocabulary"] = vocabulary
    case.emit(case.feed(content, me.MapType(key_type, me.TensorType(value_type, ()))), rank=2)


@generator("CastMap", domain=ML)
def cast_map(case: Draft) -> None:
    dtype, keys = case.type_among((FLOAT32,)), case.axes(6, negative=False)
    content = dict(zip(keys, numbers(case, len(keys)), strict=True))
    if case.attribute("map_form", "SPARSE") == "SPARSE":
        case.attributes["max_map"] = 7
    declared = me.MapType(INT64, me.TensorType(dtype, ()))
    case.emit(case.feed(content, declared), cast_to=case.pick(("TO_FLOAT", "TO_INT64")), rank=2)


@generator("ZipMap", domain=ML)
def zip_map(case: Draft) -> None:
    data, key_type = rows(case, case.type_among((FLOAT32,))), case.pick((INT64, STRING))
    case.attributes[f"classlabels_{_SUFFIXES[key_type]}s"] = distinct(case, key_type, data.shape[1])
    case.emit(data)
