"""Element types, and reading and checking operands.

The checks take anything with a `.shape`, and raise `ValueError`. The session adds the node's name.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import onnx_ir as ir

Array = np.ndarray
Ints = Sequence[int]
Sizes = tuple[int, ...]
Choice = TypeVar("Choice")


class Shaped(Protocol):
    @property
    def shape(self) -> Sizes: ...


def element_type(code: int) -> np.dtype[Any]:
    """The NumPy type for a `TensorProto.DataType` number."""
    return ir.DataType(code).numpy()


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" or (dtype.kind == "V" and "int" in dtype.name)


def lowest(dtype: np.dtype[Any]) -> Any:
    """The identity of the maximum."""
    return False if dtype.kind == "b" else np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def highest(dtype: np.dtype[Any]) -> Any:
    return True if dtype.kind == "b" else np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def zeros(shape: Ints, dtype: np.dtype[Any]) -> Array:
    return np.full(shape, "", object) if dtype.kind == "O" else np.zeros(shape, dtype)


def read_only(value: Any) -> Any:
    """A view that cannot be written to. Views of it inherit that, which marks them as shared."""
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if isinstance(value, np.ndarray):
        value = value.view(np.ndarray)
        value.flags.writeable = False
    return value


def scalar(x: Array, name: str) -> Any:
    if x.size != 1:
        raise ValueError(f"{name} must have one element, not {x.size}")
    return x.item()


def scalar_count(x: Array, name: str) -> int:
    count = int(scalar(x, name))
    if count < 0:
        raise ValueError(f"{name} is negative: {count}")
    return count


def int_list(values: Array | Ints) -> list[int]:
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def int_vector(values: Array, name: str) -> Sizes:
    if values.ndim != 1:
        raise ValueError(f"{name} has rank {values.ndim}, but must have rank 1")
    return tuple(values.tolist())


def axis_index(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of bounds for rank {rank}")
    return axis % rank


def axis_indices(axes: Array | Ints, rank: int) -> tuple[int, ...]:
    indices = tuple([axis_index(axis, rank) for axis in int_list(axes)])
    if len(set(indices)) < len(indices):
        raise ValueError(f"axes {int_list(axes)} name an axis twice")
    return indices


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def with_axis(shape: Ints, axis: int, *sizes: int) -> Sizes:
    """`shape`, with `sizes` in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis, and keeps the result an array."""
    return (*(slice(None),) * axis, index, ...)


def on_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector, shaped to broadcast along one axis."""
    return vector.reshape((1,) * axis + (vector.size,) + (1,) * (rank - axis - 1))


def choose(name: str, value: Any, choices: Mapping[Any, Choice]) -> Choice:
    require_one_of(name, value, *choices)
    return choices[value]


def require_one_of(name: str, value: Any, *choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(map(repr, choices))}")


def require_rank(x: Shaped, name: str, least: int, most: int | None = None) -> None:
    rank = len(x.shape)
    if rank < least or (most is not None and rank > most):
        wanted = f"at least {least}" if most is None else least if least == most else f"{least} to {most}"
        raise ValueError(f"{name} has rank {rank}, but must have rank {wanted}")


def require_shape(x: Shaped | None, name: str, shape: Ints) -> None:
    """An omitted input passes."""
    if x is not None and x.shape != tuple(shape):
        raise ValueError(f"{name} has shape {list(x.shape)}, but must have shape {list(shape)}")


def require_broadcast(x: Shaped, name: str, shape: Ints) -> None:
    """`x` must stretch to `shape` without making it larger."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if len(x.shape) > len(shape) or any(size not in (1, target) for size, target in pairs):
        raise ValueError(f"{name} has shape {list(x.shape)}, which does not broadcast to {list(shape)}")


def checked_indices(indices: Array, size: int, name: str = "index") -> Array:
    """Indices into an axis of `size`, with the negative ones counted from the end."""
    indices = indices.astype(np.int64, copy=False)
    if indices.size == 0:
        return indices
    least, most = indices.min(), indices.max()
    if least < -size or most >= size:
        raise IndexError(f"{name} {most if most >= size else least} is outside an axis of size {size}")
    return np.where(indices < 0, indices + size, indices) if least < 0 else indices
