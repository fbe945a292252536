"""Sliding windows: the geometry that convolution and pooling share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .choices import Choices, Shape

_SIZE_LIMITS = {1: 65, 2: 17, 3: 5}


@dataclass
class Window:
    sizes: Shape  # of the input, without batch and channels
    kernel: Shape
    outputs: Shape
    attributes: dict[str, Any]


def spatial_rank(case: Choices) -> int:
    return case.pick((1, 2, 2, 2, 2, 1, 3))


def per_axis(case: Choices, rank: int, options: tuple[int, ...]) -> list[int]:
    """A value for each axis; often one for all, as real models have and fast paths expect."""
    return (
        [case.pick(options)] * rank
        if rank > 1 and not case.flag()
        else [case.pick(options) for _ in range(rank)]
    )


def draw_window(
    case: Choices,
    rank: int,
    *,
    pooling: bool = False,
    dilated: bool = True,
    ceil: bool = False,
    automatic: bool = True,
) -> Window:
    """A window that fits its padded input. Each pooling window covers at least one real element."""
    kernel = per_axis(case, rank, (1, 2, 2, 3, 3, 3, 4, 5, 7) if rank < 3 else (1, 2, 3))
    strides = per_axis(case, rank, (1, 1, 2, 2, 3))
    dilations = per_axis(case, rank, (2, 1, 3)) if dilated and case.one_in(4) else [1] * rank
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    mode = case.pick(
        ("", "pads", "pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID")[: 7 if automatic else 4]
    )
    pads = per_axis(case, 2 * rank, (1, 0, 1, 2, 3)) if mode == "pads" else [0] * 2 * rank
    ceil_mode = ceil and (case.one_in(4) if mode.isupper() else case.flag())
    if ceil_mode:  # which changes nothing at a stride of 1
        strides[-1] = max(strides[-1], 2)
    sizes, outputs = [], []
    for axis, extent in enumerate(extents):
        size = case.size(_SIZE_LIMITS[rank])
        if pooling:
            size = max(size, dilations[axis])
            pads[axis], pads[axis + rank] = (
                min(pads[side], kernel[axis] - 1) for side in (axis, axis + rank)
            )
        if mode.startswith("SAME"):
            if pooling:  # a larger stride would ask for negative padding
                strides[axis] = min(strides[axis], extent)
            count = -(-size // strides[axis])
        else:
            padding = pads[axis] + pads[axis + rank]
            size = max(size, extent - padding)
            if ceil_mode and (size + padding - extent) % strides[axis] == 0:
                size += not case.one_in(4)
            count, rest = divmod(size + padding - extent, strides[axis])
            count += 1
            if ceil_mode and rest and mode != "VALID":
                starts_inside = count * strides[axis] < size + pads[axis]
                count += starts_inside
                case.features.add("extra-window" if starts_inside else "dropped-window")
        sizes.append(size)
        outputs.append(count)
    attributes = {
        "strides": strides if max(strides) > 1 else None,
        "dilations": dilations if max(dilations) > 1 else None,
        "pads": pads if mode == "pads" else None,
        "auto_pad": mode if mode.isupper() else None,
        "ceil_mode": 1 if ceil_mode else None,
    }
    if max(strides) > 1:
        case.features.add(f"strided:{mode or 'unpadded'}")
    if ceil_mode:
        case.features.add("ceil-mode")
    if any(extent > size for extent, size in zip(extents, sizes, strict=True)):
        case.features.add("overhang")
    return Window(tuple(sizes), tuple(kernel), tuple(outputs), attributes)
