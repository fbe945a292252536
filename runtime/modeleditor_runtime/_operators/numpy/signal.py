"""Fourier transforms and their windows, computed in float64."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..._interface.node import Node
from ..kernels import narrow, operator
from ..operands import Array, element_type, scalar, scalar_count
from ..requirements import framing, transform_extent


def _as_signal(x: Array) -> Array:
    values = x.astype(np.float64, order="C")
    return (values.view(np.complex128) if x.shape[-1] == 2 else values)[..., 0]


def _transform(signal: Array, length: int, axis: int, inverse: int, onesided: int) -> Array:
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None]
    spectrum = (np.fft.rfft if onesided else np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


@operator("DFT")
def dft_by_attribute(
    x: Array, length: Array | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    axis, size = transform_extent(x, length, axis, inverse, onesided)
    return narrow(_transform(_as_signal(x), size, axis, inverse, onesided), x.dtype)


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
    (_, _, length, parts), hop = framing(x, step, window, frame_length, onesided)
    frames = sliding_window_view(_as_signal(x.reshape(*x.shape[:2], parts)), length, 1)[:, ::hop]
    if window is not None:
        frames = frames * window.astype(np.float64)
    return narrow(_transform(frames, length, 2, 0, onesided), x.dtype)


def _cosine_window(size: Array, periodic: int, code: int, *coefficients: float) -> Array:
    length = scalar_count(size, "size")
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
