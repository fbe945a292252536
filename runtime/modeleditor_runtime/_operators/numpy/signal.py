"""Fourier transforms and their windows, computed in float64."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._interface.node import Node
from ..kernels import operator
from ..operands import (
    Array,
    axis_index,
    element_type,
    narrow,
    require_one_of,
    require_rank,
    require_shape,
    scalar,
)


def _as_signal(x: Array) -> Array:
    require_rank(x, "the signal", 2)
    require_one_of("the size of the last axis", x.shape[-1], 1, 2)
    values = x.astype(np.float64, order="C")
    return (values.view(np.complex128) if x.shape[-1] == 2 else values)[..., 0]


def _transform(signal: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    if length < 1:
        raise ValueError(f"the transform's length must be positive, not {length}")
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    if onesided and signal.dtype.kind == "c":
        raise ValueError("a one-sided spectrum needs a real signal")
    spectrum = (np.fft.rfft if onesided else np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


@operator("DFT")
def dft_by_attribute(
    x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    signal, axis = _as_signal(x), axis_index(axis, x.ndim)
    if axis == x.ndim - 1:
        raise ValueError("the last axis holds real and imaginary parts, and cannot be transformed")
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = natural if length is None else scalar(length, "dft_length")
    return narrow(_transform(signal, size, axis, inverse, onesided), x.dtype)


@operator("DFT", since=20)
def dft(
    x: Array, length: Array | None = None, axis: Array | None = None, *, inverse: int = 0, onesided: int = 0
) -> Array:
    index = -2 if axis is None else scalar(axis, "axis")
    return dft_by_attribute(x, length, axis=index, inverse=inverse, onesided=onesided)


@operator("STFT")
def stft(
    x: Array,
    step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    require_rank(x, "signal", 2, 3)
    # PyTorch exports a real signal without its last axis.
    signal, hop = _as_signal(x if x.ndim == 3 else x[..., None]), scalar(step, "frame_step")
    natural = x.shape[1] if window is None else window.size
    length = natural if frame_length is None else scalar(frame_length, "frame_length")
    if hop < 1 or not 1 <= length <= x.shape[1]:
        raise ValueError(f"frames of {length} in steps of {hop} do not fit a signal of {x.shape[1]}")
    frames = sliding_window_view(signal, length, 1)[:, ::hop]
    if window is not None:
        require_shape(window, "window", [length])
        frames = frames * window.astype(np.float64)
    return narrow(_transform(frames, length, 2, 0, onesided), x.dtype)


def _cosine_window(size: Array, periodic: int, code: int, *coefficients: float) -> Array:
    length = scalar(size, "size")
    if length < 0:
        raise ValueError(f"size is negative: {length}")
    angles = 2 * np.pi * np.arange(length) / (length if periodic else length - 1)
    return narrow(np.cos(np.outer(angles, range(len(coefficients)))) @ coefficients, element_type(code))


@operator("HannWindow")
def hann_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.5, -0.5)


@operator("HammingWindow")
def hamming_window(
    size: Array,
    *,
    node: Node,
    output_datatype: int = 1,
    periodic: int = 1,
    alpha: float = 0.54,
    beta: float = 0.46,
) -> Array:
    if node.version < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _cosine_window(size, periodic, output_datatype, alpha, -beta)


@operator("BlackmanWindow")
def blackman_window(size: Array, *, output_datatype: int = 1, periodic: int = 1) -> Array:
    return _cosine_window(size, periodic, output_datatype, 0.42, -0.5, 0.08)


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    sample_rate: Array,
    lower: Array,
    upper: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    count, length = scalar(bands, "num_mel_bins") + 2, scalar(dft_length, "dft_length")
    low, high = (2595 * np.log10(1 + scalar(edge, "an edge frequency") / 700) for edge in (lower, upper))
    hertz = 700 * (10 ** ((low + np.arange(count) * (high - low) / count) / 2595) - 1)
    edges = (length + 1) * hertz // scalar(sample_rate, "sample_rate")
    if not 0 <= edges.min() <= edges.max() <= length // 2 + 1:
        raise ValueError("the edge frequencies must lie between 0 and half the sample rate")
    bins, start, peak, end = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    slopes = np.where(bins < peak, (bins - start) / (peak - start), (end - bins) / (end - peak))
    return narrow(np.where(bins == peak, 1, np.fmax(slopes, 0)), element_type(output_datatype))
