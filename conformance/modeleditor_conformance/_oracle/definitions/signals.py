"""Windows, Fourier transforms and mel filters."""

from __future__ import annotations

from typing import Any

import numpy as np

from .elements import TYPES
from .registry import Array, define


def _typed(x: Array, code: int) -> Array:
    """Floats stay unrounded."""
    return x.astype(TYPES[code]) if TYPES[code].kind in "iu" else x


@define("HannWindow", "HammingWindow", "BlackmanWindow")
def window(
    size: Array,
    *,
    operator: str,
    version: int,
    periodic: int = 1,
    output_datatype: int = 1,
    alpha: float = float(np.float32(0.54)),
    beta: float = float(np.float32(0.46)),
) -> Array:
    hamming = (alpha, beta, 0) if version >= 29 else (25 / 46, 21 / 46, 0)
    a, b, c = {"HannWindow": (0.5, 0.5, 0), "HammingWindow": hamming, "BlackmanWindow": (0.42, 0.5, 0.08)}[
        operator
    ]
    angle = 2 * np.pi * np.arange(size.item()) / (size.item() - (not periodic))
    return _typed(a - b * np.cos(angle) + c * np.cos(2 * angle), output_datatype)


def _complex(x: Array) -> Array:
    z = x[..., 0].astype(np.complex128)
    if x.shape[-1] == 2:
        z.imag = x[..., 1]
    return z


def _spectrum(z: Array, length: int, axis: int, onesided: int) -> Array:
    spectrum = np.fft.fft(z, length, axis).take(np.arange(length // 2 + 1 if onesided else length), axis)
    return np.stack([spectrum.real, spectrum.imag], -1)


@define("DFT")
def fourier(
    x: Array,
    length: Any = None,
    given_axis: Any = None,
    *,
    version: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    axis = range(x.ndim)[axis if version < 20 else -2 if given_axis is None else given_axis.item()]
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    count = natural if length is None else length.item()
    if not inverse:
        return _spectrum(_complex(x), count, axis, onesided)
    if onesided:
        return np.fft.irfft(_complex(x), count, axis)[..., None]
    signal = np.fft.ifft(_complex(x), count, axis)
    return np.stack([signal.real, signal.imag], -1)


@define("STFT")
def short_time_fourier(
    x: Array, step: Array, weights: Any = None, length: Any = None, *, onesided: int = 1
) -> Array:
    count = length.item() if length is not None else x.shape[1] if weights is None else len(weights)
    starts = np.arange((x.shape[1] - count) // step.item() + 1) * step.item()
    frames = x[:, starts[:, None] + np.arange(count)]
    return _spectrum(_complex(frames if weights is None else frames * weights[:, None]), count, 2, onesided)


@define("MelWeightMatrix")
def mel_weights(
    bands: Array, length: Array, rate: Array, lowest: Array, highest: Array, *, output_datatype: int = 1
) -> Array:
    """The text does not place the triangles. These are the edges of ONNX's own example."""
    low, high = (2595 * np.log10(1 + hertz.item() / 700) for hertz in (lowest, highest))
    mels = np.linspace(low, high, bands.item() + 2, endpoint=False)
    edges = (length.item() + 1) * 700 * (10 ** (mels / 2595) - 1) // rate.item()
    left, peak, right, bins = edges[:-2], edges[1:-1], edges[2:], np.arange(length.item() // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return _typed(np.where(bins == peak, 1.0, np.maximum(slopes, 0)), output_datatype)
