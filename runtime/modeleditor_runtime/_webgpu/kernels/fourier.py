"""The discrete Fourier transform: Stockham's mixed-radix passes, or Bluestein's for a large prime factor."""

from __future__ import annotations

import numpy as np

from ..shaders.elements import F32_PAIR, I64, U32, DType
from ..tracing import Builder, Tensor, View
from .loops import accumulate
from .map import Operand, Ramp, dense, elementwise, zeros
from .padding import pad_constant
from .reduce import Reduction, reduce
from .reductions import largest, total

LONGEST_PRECISE = 32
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


def transform_precisely(b: Builder, frames: View, window: View, bins: int, dtype: DType) -> Tensor:
    """The first bins of real frames [..., sample], as [..., bin, part], summed in 64-bit fixed point.

    Vocoders take the phase of bins far below a short frame's largest. In f32 both parts of such a bin can
    cancel to zero, and its phase is then NaN.
    """
    *rows, length = frames.shape
    factors: dict[str, Operand] = {"x": frames, "window": window}
    sizes = elementwise(b, "magnitude_bits(x * window)", U32, factors)
    peak = reduce(b, sizes, [len(rows)], largest(U32), U32, keepdims=True)
    # This puts the largest sample below 2^56, which leaves room for the sum.
    shift = "let shift = 182 - i32(peak >> 23u);"
    product = """assemble_i64(sign_bit(x) != sign_bit(window), mul_wide(significand(x), significand(window)),
      i32(exponent_field(x) + exponent_field(window)) - 300 + shift)"""
    samples = elementwise(b, product, I64, {**factors, "peak": peak}, statements=shift)
    roots = np.exp(-2j * np.pi * np.arange(length) / length).view(np.float64) * 2.0**62
    number = "assemble_f32(i32(a.y) < 0, abs_i64(a), -shift, false)"
    return accumulate(
        b,
        total(I64)._replace(finish=f"select({number}, not_a_number(), peak >= 0x7f800000u)"),
        dtype,
        [*rows, bins, 2],
        length,
        "let x = mul_fixed(load_samples(frame + tap), load_roots(bin * tap % u.most * 2u + part));",
        {"peak": peak.reshape([*rows, 1, 1])},
        {},
        setup=shift,
        tables={"samples": samples, "roots": b.constant(roots.astype(I64))},
        ramps={"frame": Ramp([*samples.view().strides[:-1], 0, 0]), "bin": Ramp([1, 0]), "part": Ramp([1])},
    )
