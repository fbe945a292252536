"""Codes packed into words, least significant bit first."""

from __future__ import annotations

import numpy as np

from .elements import TYPES
from .registry import Array, define


def regrouped(digits: Array, radix: int, group: int) -> Array:
    """Each `group` digits of the last axis as one number. The last group is filled with zeros."""
    count = -(-digits.shape[-1] // group)
    filled = np.zeros((*digits.shape[:-1], count * group), np.int64)
    filled[..., : digits.shape[-1]] = digits
    return filled.reshape(*digits.shape[:-1], count, group) @ radix ** np.arange(group, dtype=np.int64)


def digits_of(numbers: Array, radix: int, group: int) -> Array:
    """Each number of the last axis as `group` digits."""
    digits = numbers.astype(np.int64)[..., None] // radix ** np.arange(group, dtype=np.int64) % radix
    return digits.reshape(*numbers.shape[:-1], numbers.shape[-1] * group)


@define("Pack")
def pack(
    x: Array, *, bits: int = 0, radix: int = 0, group_size: int = 1, axis: int = -1, output_type: int = 2
) -> Array:
    radix, word = radix or 2**bits, TYPES[output_type]
    groups = regrouped(np.moveaxis(x, axis, -1), radix, group_size)
    stream = digits_of(groups, 2, (radix**group_size - 1).bit_length())
    return np.moveaxis(regrouped(stream, 2, 8 * word.itemsize), -1, axis).astype(word)


@define("Unpack")
def unpack(
    x: Array, count: Array, *, bits: int = 0, radix: int = 0, group_size: int = 1, axis: int = -1
) -> Array:
    radix = radix or 2**bits
    stream = digits_of(np.moveaxis(x, axis, -1), 2, 8 * x.itemsize)
    codes = digits_of(regrouped(stream, 2, (radix**group_size - 1).bit_length()), radix, group_size)
    return np.moveaxis(codes.take(np.arange(count.item()), -1), -1, axis).astype(np.uint8)
