"""What a formula is written with: terms, the operators that make them, and the ways to refuse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

from modeleditor._errors import ModelError
from modeleditor._formulas.registry import MICROSOFT

Size: TypeAlias = "int | Term"
"""A number where it is fixed, or else an int64 scalar. Both take part in arithmetic."""

_HALVES = ("float16", "bfloat16")


class Declined(Exception):
    """The node may be valid, but its formula does not cover it."""


def cover(condition: Any, reason: str) -> None:
    """Decline the node unless the condition holds."""
    if not condition:
        raise Declined(reason)


def require(condition: Any, fault: str) -> None:
    """The node is invalid unless the condition holds."""
    if not condition:
        raise ModelError(fault)


def require_shape(term: Term | None, *sizes: Size | None) -> None:
    """An input, if given, has this rank and these sizes, as far as they are fixed. None is any size."""
    if term is None or term.value.shape is None:
        return
    wanted = [size if isinstance(size, int) else None for size in sizes]
    fits = term.rank == len(wanted) and all(
        None in pair or pair[0] == pair[1] for pair in zip(term.shape, wanted, strict=True)
    )
    require(fits, f"{term.value.name!r} must have the shape {wanted}".replace("None", "?"))


class Writer(Protocol):
    def __call__(self, domain: str, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return its typed term, or a tuple of them."""


class Ops:
    """`op.Relu(x)` adds a node of ONNX, and `op.microsoft.Gelu(x)` one of onnxruntime.

    An input is a term, None, an array, a list of sizes, or a number, which takes the type that the schema
    ties it to. An attribute of None is left out, and `outputs=` is the number of results.
    """

    def __init__(self, writer: Writer, domain: str = "") -> None:
        self._writer, self._domain = writer, domain

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        return functools.partial(self._writer, self._domain, op_type)

    @property
    def microsoft(self) -> Ops:
        return Ops(self._writer, MICROSOFT)

    def constant(self, content: Any, dtype: Any = None) -> Term:
        return self.Constant(value=ir.tensor(np.asarray(content, dtype)))

    def vector(self, sizes: Sequence[Size]) -> Term:
        if not any(isinstance(size, Term) for size in sizes):
            return self.constant(sizes, np.int64)
        parts = [size.unsqueeze(0) if isinstance(size, Term) else [size] for size in sizes]
        return self.Concat(*parts, axis=0)

    def arange(self, count: Size) -> Term:
        return self.Range(0, count, 1)


def _binary(op_type: str, *, swapped: bool = False) -> Callable[[Term, Any], Term]:
    def apply(term: Term, other: Any) -> Term:
        return getattr(term.op, op_type)(*((other, term) if swapped else (term, other)))

    return apply


class Term:
    """A tensor in a formula. Its type is known, and its shape as far as inference finds it."""

    __array_ufunc__ = None  # so that `array * term` comes here

    def __init__(self, op: Ops, value: ir.Value) -> None:
        self.op, self.value = op, value

    @property
    def dtype(self) -> np.dtype[Any]:
        assert self.value.dtype is not None
        return self.value.dtype.numpy()

    @property
    def shape(self) -> tuple[int | None, ...]:
        """None stands for a size that is not fixed. Where even the rank is unknown, the node is declined."""
        if self.value.shape is None:
            raise Declined(f"the rank of {self.value.name!r} is unknown")
        return tuple(size if isinstance(size, int) else None for size in self.value.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def size(self, axis: int) -> Size:
        if self.value.shape is not None:
            require(-self.rank <= axis < self.rank, f"{self.value.name!r} has no axis {axis}")
            if (fixed := self.shape[axis]) is not None:
                return fixed
        return self.op.Gather(self.op.Shape(self), axis)

    def cast(self, dtype: Any) -> Term:
        dtype = np.dtype(dtype)
        return self if dtype == self.dtype else self.op.Cast(self, to=int(ir.DataType.from_numpy(dtype)))

    def widened(self) -> Term:
        """In float32 if it is of a half type, in which the steps of a formula would round or overflow."""
        return self.cast(np.float32) if self.dtype.name in _HALVES else self

    def reshape(self, *sizes: Size) -> Term:
        """As in ONNX, 0 keeps the size that the axis has, and -1 takes the rest."""
        return self.op.Reshape(self, sizes)

    def transpose(self, *axes: int) -> Term:
        return self.op.Transpose(self, perm=axes)

    def unsqueeze(self, *axes: int) -> Term:
        return self.op.Unsqueeze(self, axes)

    def slice(self, axis: int, start: Size, end: Size = 2**63 - 1) -> Term:
        return self.op.Slice(self, [start], [end], [axis])

    def __neg__(self) -> Term:
        return self.op.Neg(self)

    def __invert__(self) -> Term:
        return self.op.Not(self)

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__  # for sizes, which are never negative
    __matmul__ = _binary("MatMul")
    __and__, __or__ = _binary("And"), _binary("Or")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
