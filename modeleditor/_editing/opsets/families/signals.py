"""Fourier transforms and their windows."""

from __future__ import annotations

import numpy as np

from modeleditor._building.handles import Value
from modeleditor._editing.opsets.families.shapes import sliced
from modeleditor._editing.opsets.node_draft import (
    NodeDraft,
    cast,
    fixed_size,
    known_dtype,
    known_shape,
    require,
    widened,
)
from modeleditor._editing.opsets.rules import DOWN, UP, attributes_became_inputs, spelled_below, step

_MAX_LENGTH = 4096  # the matrix that stands for a transform grows with the square of it

attributes_became_inputs("DFT", 20, ("axis", 2, np.int64))


@step(UP, 20, "DFT")
def _dft_old_default(draft: NodeDraft) -> None:
    if draft.input(2) is None:
        draft.put(2, np.array(1, np.int64))


@step(DOWN, 20, "DFT")
def _dft_new_default(draft: NodeDraft) -> None:
    draft.attributes.setdefault("axis", -2)


def _transformed(draft: NodeDraft, x: Value, length: int, *, onesided: bool, inverse: bool = False) -> Value:
    """The transform along the last axis but one, as a product with a constant matrix."""
    require(
        0 < length <= _MAX_LENGTH,
        f"a transform of length {length} needs opset 17; the limit is {_MAX_LENGTH}",
    )
    held, parts = min(fixed_size(x, -2), length), fixed_size(x, -1)
    require(held, "an empty signal needs opset 17")
    bins = length // 2 + 1 if onesided else length
    turns = np.outer(np.arange(held), np.arange(bins)) % length
    roots = np.exp(np.arange(length) * (2j if inverse else -2j) * np.pi / length) / (length if inverse else 1)
    # For each root, what the real and the imaginary part of a sample add to those of a bin.
    blocks = np.array([[roots.real, roots.imag], [-roots.imag, roots.real]], known_dtype(x))[:parts]
    matrix = blocks[:, :, turns].transpose(2, 0, 3, 1).reshape(held * parts, bins * 2)
    if held < fixed_size(x, -2):
        x = sliced(draft, x, -2, 0, held)
    leading = [0] * (len(known_shape(x)) - 2)
    return draft.op("Reshape", draft.op("Reshape", x, [*leading, held * parts]) @ matrix, [*leading, bins, 2])


def _number(draft: NodeDraft, index: int, name: str) -> int | None:
    found = draft.take_constant(index, name)
    return None if found is None else found.item()


@spelled_below(17, "DFT")
def _dft_as_a_product(draft: NodeDraft) -> Value:
    get, x = draft.attributes.get, widened(draft.inputs[0])
    require(not (get("inverse") and get("onesided")), "the inverse of a one-sided transform needs opset 17")
    given = _number(draft, 2, "axis")
    axis = (get("axis", 1) if draft.source < 20 else -2 if given is None else given) % draft.rank
    length = _number(draft, 1, "dft_length") or fixed_size(x, axis)
    order = list(range(draft.rank))
    order[axis], order[-2] = order[-2], order[axis]

    def swapped(value: Value) -> Value:
        return value if order == sorted(order) else draft.op("Transpose", value, perm=order)

    result = _transformed(draft, swapped(x), length, onesided=get("onesided", 0), inverse=get("inverse", 0))
    return cast(swapped(result), draft.dtype)


@spelled_below(17, "STFT")
def _stft_as_a_product(draft: NodeDraft) -> Value:
    x, window = widened(draft.inputs[0]), draft.input(2)
    if draft.rank == 2:
        x = draft.op("Unsqueeze", x, axes=[2])
    length = _number(draft, 3, "frame_length") or (
        fixed_size(x, 1) if window is None else fixed_size(window, 0)
    )
    hop = cast(draft.inputs[1], np.int64)
    hop = hop if hop.shape == () else draft.op("Squeeze", hop)
    starts = draft.op("Unsqueeze", draft.op("Range", 0, draft.size_of(x, 1) - (length - 1), hop), axes=[1])
    frames = draft.op("Gather", x, starts + draft.op("Range", 0, length, 1), axis=1)
    if window is not None:
        frames = frames * draft.op("Reshape", widened(window), [length, 1])
    return cast(
        _transformed(draft, frames, length, onesided=draft.attributes.get("onesided", 1)), draft.dtype
    )


_OLD_HAMMING = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}


@step(UP, 29, "HammingWindow")
def _hamming_old_coefficients(draft: NodeDraft) -> None:
    draft.attributes.update(_OLD_HAMMING)


@step(DOWN, 29, "HammingWindow")
def _hamming_fixed_coefficients(draft: NodeDraft) -> None:
    given = {name: draft.attributes.pop(name, None) for name in _OLD_HAMMING}
    require(given == _OLD_HAMMING, "before opset 29, alpha and beta are always 25/46 and 21/46")
