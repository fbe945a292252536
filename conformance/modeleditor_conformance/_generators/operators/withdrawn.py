"""The experimental operators that ONNX has withdrawn. onnxruntime takes them up to opset 9."""

from __future__ import annotations

from . import Draft, generator

_LAST_OPSET = 9


@generator("Affine", "ScaledTanh", "ParametricSoftplus", until=_LAST_OPSET)
def scaled(case: Draft) -> None:
    x = case.array(case.shape(), case.type())
    case.emit(x, alpha=case.pick((1.0, 0.3, -2.5)), beta=case.pick((1.0, 0.7, -3.0)))


@generator("ImageScaler", until=_LAST_OPSET)
def image_scaler(case: Draft) -> None:
    dtype, shape = case.type(), case.shape(4, 4, empty=False, budget=600)
    bias = case.rng().uniform(-2, 2, shape[1]).tolist()
    case.emit(case.array(shape, dtype), bias=bias, scale=case.pick((1.0, 1 / 255, -2.0)))


@generator("Crop", until=_LAST_OPSET)
def crop(case: Draft) -> None:
    dtype, (batch, channels, height, width) = case.type(), case.shape(4, 4, empty=False, budget=300)
    left, top, right, bottom = border = [case.below(3) for _ in range(4)]
    x = case.array((batch, channels, top + height + bottom, left + width + right), dtype)
    scale = [case.between(1, height + bottom), case.between(1, width + right)] if case.flag() else None
    case.emit(x, border=border, scale=scale)
