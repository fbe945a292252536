"""Fourier transforms and their windows."""

from __future__ import annotations

import numpy as np

from ..types import FLOAT32, code, is_float
from . import MODERATE, Draft, generator


@generator("DFT")
def dft(case: Draft) -> None:
    dtype, shape = case.type("T1"), case.shape(2 if case.version < 20 else 1, 4, empty=False, budget=600)
    inverse, onesided = case.attribute("inverse", 1), case.attribute("onesided", 1)
    parts = (2 if inverse else 1) if onesided else case.between(1, 2)
    axis = None
    if case.flag():
        axis = case.below(len(shape)) - (len(shape) + 1) * case.flag()
    data = case.array((*shape, parts), dtype, MODERATE)
    position = (1 if case.version < 20 else -2) if axis is None else axis
    needs_length = onesided and inverse and data.shape[position] == 1
    length = (
        np.asarray(case.pick((4, 1, 2, 3, 5, 8, 12, 16)), case.type("T2"))
        if needs_length or case.flag()
        else None
    )
    as_input = axis is not None and case.version >= 20
    case.emit(data, length, axis=np.asarray(axis) if as_input else axis, rank=data.ndim)


@generator("STFT")
def stft(case: Draft) -> None:
    dtype, length_type = case.type("T1"), case.type("T2")
    frame, step = case.pick((4, 2, 3, 5, 8, 12, 16, 33)), case.between(1, 5)
    parts = 1 if case.attribute("onesided", 0, 1) else case.between(1, 2)
    windowed = case.flag()
    case.emit(
        case.array((case.size(3), frame + case.size(33) - 1, parts), dtype, MODERATE),
        np.asarray(step, length_type),
        case.weights((frame,), dtype) if windowed else None,
        np.asarray(frame, length_type) if not windowed or case.flag() else None,
        rank=4,
    )


@generator("HannWindow", "HammingWindow", "BlackmanWindow")
def window(case: Draft) -> None:
    dtype = case.type("T2", is_float)
    case.attribute("periodic", 0, 1)
    case.attribute("alpha", 0.5)
    case.attribute("beta", 0.25)
    size = np.asarray(case.size() + 1, case.type("T1"))
    case.emit(size, output_datatype=None if dtype == FLOAT32 else code(dtype), rank=1)


@generator("MelWeightMatrix")
def mel_weights(case: Draft) -> None:
    dtype, count_type = case.type("T3", is_float), case.type("T1")
    rate = case.pick((8000, 16000, 22050))
    counts = (case.between(1, 8), case.pick((16, 32, 63, 128)), rate)
    edges = (case.pick((0, 20, 300)), rate * case.pick((0.5, 0.375, 0.25)))
    case.emit(
        *(np.asarray(count, count_type) for count in counts),
        *(np.asarray(edge, FLOAT32) for edge in edges),
        output_datatype=None if dtype == FLOAT32 else code(dtype),
        rank=2,
    )
