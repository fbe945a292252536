"""The discrete Fourier transform: Stockham's mixed-radix passes, or Bluestein's for a large prime factor."""

from __future__ import annotations

import numpy as np

from ..builder import Builder
from ..elements import F32_PAIR
from ..tensors import Tensor
from .loops import accumulate
from .map import Operand, Ramp, dense, elementwise, zeros
from .padding import pad_constant
from .reduce import Reduction

_LARGEST_RADIX = 128
_SUM = Reduction(F32_PAIR, "vec2(0.0)", "a + b")
_TERM = """
  let x = complex_product(load_signal(source + tap * u.spacing), load_roots(root));
  root += turn - select(0u, u.length, root + turn >= u.length);"""


def _radices(length: int) -> list[int] | None:
    radices = []
    for radix in (4, *range(2, _LARGEST_RADIX)):
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return radices if length == 1 else None


def transform(b: Builder, signal: Tensor, inverse: bool) -> Tensor:
    """Of each row of a complex matrix. The inverse is not divided by the length."""
    rows, length = signal.shape
    radices = _radices(length)
    if radices is None:
        return _by_convolution(b, signal, inverse)
    roots = b.constant(np.exp((2j if inverse else -2j) * np.pi * np.arange(length) / length).astype(F32_PAIR))
    done = 1
    for radix in radices:
        groups = length // (done * radix)
        signal = accumulate(
            b,
            _SUM,
            F32_PAIR,
            [rows, groups, radix, done],
            radix,
            _TERM,
            {},
            {"length": length, "spacing": length // radix},
            setup="var root = 0u;",
            tables={"signal": signal, "roots": roots},
            ramps={"source": Ramp([length, done, 0, 1]), "turn": Ramp([done * groups, groups])},
        )
        done *= radix
    return signal.reshape([rows, length])


def _by_convolution(b: Builder, signal: Tensor, inverse: bool) -> Tensor:
    def times(x: Operand, factors: np.ndarray) -> Tensor:
        return elementwise(
            b, "complex_product(x, y)", F32_PAIR, {"x": x, "y": b.constant(factors.astype(F32_PAIR))}
        )

    rows, length = signal.shape
    size = 1 << (2 * length - 1).bit_length()
    chirp = np.exp((1j if inverse else -1j) * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    response = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    padded = pad_constant(b, times(signal, chirp).view(), (0, 0), (rows, size), zeros(b, F32_PAIR, ()))
    spectrum = times(transform(b, dense(b, padded), False), np.fft.fft(response) / size)
    return times(transform(b, spectrum, True).view().slice(1, 0, length), chirp)
