"""DequantizePacked: the block formats of GGUF files. Each decoder maps [block, byte] to [block, element]."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..._interface.node import Node
from ..kernels import narrow, operator
from ..operands import Array, Ints, element_type, require_shape

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_DOUBLED_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _half(blocks: Array, offset: int) -> Array:
    return blocks[:, offset : offset + 2].copy().view("<f2").astype(np.float32)


def _fields(data: Array, bits: int, run: int = 1) -> Array:
    """Within each run of bytes, the lowest field of every byte comes first, then the next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.int16)[:, None]
    return ((data.reshape(len(data), -1, 1, run) >> shifts) & ((1 << bits) - 1)).reshape(len(data), -1)


def _scaled(scales: Array, codes: Array, offsets: Array | None = None) -> Array:
    """Each scale, and each offset, serves an equal share of its block's codes."""
    values = scales[..., None] * codes.reshape(*scales.shape, -1).astype(np.float32)
    return (values if offsets is None else values + offsets[..., None]).reshape(codes.shape)


def _five_bits(data: Array) -> Array:
    return _fields(data[:, 4:], 4, 16) | _fields(data[:, :4], 1) << 4


def _q2_k(b: Array) -> Array:
    offsets = -_scaled(_half(b, 82), b[:, :16] >> 4)
    return _scaled(_scaled(_half(b, 80), b[:, :16] & 15), _fields(b[:, 16:80], 2, 32), offsets)


def _q3_k(b: Array) -> Array:
    scales = (_fields(b[:, 96:104], 4, 8) | _fields(b[:, 104:108], 2, 4) << 4) - 32
    codes = (_fields(b[:, 32:96], 2, 32) | _fields(b[:, :32], 1, 32) << 2) - 4
    return _scaled(_scaled(_half(b, 108), scales), codes)


def _with_six_bit_scales(b: Array, codes: Array) -> Array:
    first, second, shared = b[:, 4:8], b[:, 8:12], b[:, 12:16]
    scales = np.hstack([first & 63, shared & 15 | first >> 6 << 4])
    minima = np.hstack([second & 63, shared >> 4 | second >> 6 << 4])
    return _scaled(_scaled(_half(b, 0), scales), codes, -_scaled(_half(b, 2), minima))


def _q6_k(b: Array) -> Array:
    codes = (_fields(b[:, :128], 4, 64) | _fields(b[:, 128:192], 2, 32) << 4) - 32
    return _scaled(_scaled(_half(b, 208), b[:, 192:208].view(np.int8)), codes)


def _iq4_xs(b: Array) -> Array:
    scales = (_fields(b[:, 4:8], 4) | _fields(b[:, 2:4], 2) << 4) - 32
    return _scaled(_scaled(_half(b, 0), scales), _NONLINEAR[_fields(b[:, 8:], 4, 16)])


def _tq1_0(b: Array) -> Array:
    runs = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    fractions = np.hstack([run * np.uint8(3**digit) for run, digits in runs for digit in range(digits)])
    return _scaled(_half(b, 52), (fractions.astype(np.int16) * 3 >> 8) - 1)


def _mxfp4(b: Array) -> Array:
    return _scaled(np.ldexp(np.float32(1), b[:, :1] - np.int32(128)), _DOUBLED_E2M1[_fields(b[:, 1:], 4, 16)])


def _nvfp4(b: Array) -> Array:
    exponent, mantissa = (b[:, :4] >> 3 & 15).astype(np.int32), b[:, :4] & 7
    scales = np.ldexp((mantissa + 8 * (exponent > 0)).astype(np.float32), np.maximum(exponent, 1) - 11)
    return _scaled(np.where(b[:, :4] == 127, 0, scales), _DOUBLED_E2M1[_fields(b[:, 4:], 4, 8)])


# Elements in a block, bytes in a block, decoder.
_FORMATS: dict[str, tuple[int, int, Callable[[Array], Array]]] = {
    "q1_0": (128, 18, lambda b: _scaled(_half(b, 0), 2 * _fields(b[:, 2:], 1) - 1)),
    "q2_0": (64, 18, lambda b: _scaled(_half(b, 0), _fields(b[:, 2:], 2) - 1)),
    "q4_0": (32, 18, lambda b: _scaled(_half(b, 0), _fields(b[:, 2:], 4, 16) - 8)),
    "q4_1": (32, 20, lambda b: _scaled(_half(b, 0), _fields(b[:, 4:], 4, 16), _half(b, 2))),
    "q5_0": (32, 22, lambda b: _scaled(_half(b, 0), _five_bits(b[:, 2:]) - 16)),
    "q5_1": (32, 24, lambda b: _scaled(_half(b, 0), _five_bits(b[:, 4:]), _half(b, 2))),
    "q8_0": (32, 34, lambda b: _scaled(_half(b, 0), b[:, 2:].view(np.int8))),
    "q8_1": (32, 36, lambda b: _scaled(_half(b, 0), b[:, 4:].view(np.int8))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4),
    ),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: _scaled(b[:, :4].copy().view("<f4"), b[:, 4:260].view(np.int8))),
    "iq4_nl": (32, 18, lambda b: _scaled(_half(b, 0), _NONLINEAR[_fields(b[:, 2:], 4, 16)])),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(_half(b, 64), _fields(b[:, :64], 2, 32) - 1)),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}
FORMATS = {f"gguf:{name}": layout for name, layout in _FORMATS.items()}


def _decline_format(node: Node) -> str | None:
    name = node.attributes["format"]
    return None if name in FORMATS else f"format {name!r} is not among {', '.join(FORMATS)}"


@operator("DequantizePacked", declines=_decline_format)
def dequantize_packed(x: Array, *, format: str, shape: Ints, output_dtype: int = 1) -> Array:
    elements, size, decode = FORMATS[format]
    if not shape or shape[-1] % elements:
        raise ValueError(f"the last axis of shape {list(shape)} is not a multiple of {elements}")
    blocks = math.prod(shape) // elements
    require_shape(x, "x", [blocks * size])
    values = decode(x.reshape(blocks, size)) if blocks else np.empty(0, np.float32)
    return narrow(values.reshape(shape), element_type(output_dtype))
