"""Fourier transforms and their windows."""

from __future__ import annotations

import math

import numpy as np

from ..._operators.kernels import attributes_of
from ..._operators.operands import scalar, scalar_count
from ..._operators.requirements import framing, transform_extent
from ..kernels.fourier import LONGEST_PRECISE, transform, transform_precisely
from ..kernels.map import Ramp, cast, elementwise, filled, move_axis, reshape
from ..kernels.typed import output_type
from ..shaders.elements import F32, F32_PAIR, FLOATS
from ..tracing import Builder, Host, Node, Tensor, View, operator


def _spectrum(
    b: Builder, x: View, length: int, inverse: int, onesided: int, window: View | None = None
) -> View:
    """`x` is [..., sample, part], with one part if it is real. It is cut or zero-padded to `length`."""
    *rows, given, parts = x.shape
    # A one-sided spectrum stands for itself and its mirrored conjugate.
    statements = f"""
      let mirrored = {"2u * position > u.length" if inverse and onesided else "false"};
      let sample_number = select(position, u.length - position, mirrored);
      if (sample_number >= u.given) {{ return vec2(0.0); }}
      let at = line + sample_number * u.step;
      let imaginary = {"load_x(at + u.part_step)" if parts == 2 else "0.0"};"""
    signal = elementwise(
        b,
        "vec2(load_x(at), select(imaginary, -imaginary, mirrored)) * u.factor"
        + " * window" * (window is not None),
        F32_PAIR,
        {} if window is None else {"window": window},
        {
            "length": length,
            "given": given,
            "step": x.strides[-2],
            "part_step": x.strides[-1],
            "factor": 1 / length if inverse else 1.0,
        },
        shape=[*rows, length],
        statements=statements,
        tables={"x": x.base},
        ramps={"line": Ramp([*x.strides[:-2], 0], x.offset), "position": Ramp([1])},
    )
    spectrum = transform(b, signal.reshape([math.prod(rows), length]), bool(inverse))
    result = b.reinterpret(spectrum, F32, [*rows, length, 2]).view()
    if onesided:
        result = result.slice(len(rows) + 1, 0, 1) if inverse else result.slice(len(rows), 0, length // 2 + 1)
    return cast(b, result, x.dtype).view()


@operator("DFT", types=FLOATS)
def dft_by_attribute(
    b: Builder, x: View, length: Host | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> View:
    (axis, size), last = transform_extent(x, length, axis, inverse, onesided), x.ndim - 2
    return move_axis(_spectrum(b, move_axis(x, axis, last), size, inverse, onesided), last, axis)


@operator("DFT", since=20, types=FLOATS)
@attributes_of(dft_by_attribute)
def dft(b: Builder, x: View, length: Host | None = None, axis: Host | None = None, **attributes: int) -> View:
    along = -2 if axis is None else scalar(axis, "axis")
    return dft_by_attribute(b, x, length, axis=along, **attributes)


@operator("STFT", types=FLOATS)
def stft(
    b: Builder, x: View, step: Host, window: View | None = None, frame_length: Host | None = None, *,
    onesided: int = 1,
) -> View:  # fmt: skip
    shape, hop = framing(x, step, window, frame_length, onesided)
    length, parts = shape[2:]
    x = x if x.ndim == 3 else reshape(b, x, [*x.shape, 1])
    frames = View(x.base, shape, (x.strides[0], x.strides[1] * hop, *x.strides[1:]), x.offset)
    if parts == 1 and length <= LONGEST_PRECISE:
        real = View(x.base, shape[:-1], frames.strides[:-1], x.offset)
        window = window or filled(b, np.ones((), F32), ())
        return transform_precisely(b, real, window, length // 2 + 1 if onesided else length, x.dtype).view()
    return _spectrum(b, frames, length, 0, onesided, window)


def _cosine_window(
    b: Builder, node: Node, size: Host, periodic: int, ends: float, a1: float, a2: float = 0.0
) -> Tensor:
    """a0 - a1 cos(t) + a2 cos(2t), which is `ends` at t = 0. Written in sines, it does not cancel there."""
    length = scalar_count(size, "size")
    period = length if periodic else length - 1
    statements = """
      let share = divide_exactly(f32(min(index, u.period - index)), f32(u.period));
      let sine = sine_and_cosine(share * 3.14159265).x;
      let value = u.ends + sine * sine * (u.second + u.fourth * sine * sine);"""
    uniforms = {"period": period, "ends": float(ends), "second": 2.0 * a1 - 8.0 * a2, "fourth": 8.0 * a2}
    dtype = output_type(node)
    return elementwise(b, "value", dtype, {}, uniforms, shape=[length], statements=statements)


@operator("HannWindow", types=FLOATS)
def hann_window(b: Builder, size: Host, *, node: Node, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(b, node, size, periodic, 0.0, 0.5)


@operator("HammingWindow", types=FLOATS)
def hamming_window(
    b: Builder, size: Host, *, node: Node, output_datatype: int = 1, periodic: int = 1, alpha: float = 0.54,
    beta: float = 0.46,
) -> Tensor:  # fmt: skip
    if node.version < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _cosine_window(b, node, size, periodic, alpha - beta, beta)


@operator("BlackmanWindow", types=FLOATS)
def blackman_window(
    b: Builder, size: Host, *, node: Node, output_datatype: int = 1, periodic: int = 1
) -> Tensor:
    return _cosine_window(b, node, size, periodic, 0.0, 0.5, 0.08)
