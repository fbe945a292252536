"""Writes LLVM IR by tracing Python: arithmetic on a `Value` appends instructions to its `Function`.

The body of a `for` over `Function.range` runs once in Python, and becomes the body of a native loop.
"""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

BOOL, BYTE, INT16, INT32, INT = "i1", "i8", "i16", "i32", "i64"
HALF, FLOAT, DOUBLE, POINTER = "half", "float", "double", "ptr"
_FLOATS = {HALF: "f16", FLOAT: "f32", DOUBLE: "f64"}
_BITS = {BOOL: 1, BYTE: 8, INT16: 16, INT32: 32, INT: 64, HALF: 16, FLOAT: 32, DOUBLE: 64}

Operand = Any  # a Value, or a Python number that takes the type of the Value it meets


def _type_name(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def _operator(integer: str, real: str = "", result: str = "", swapped: bool = False) -> Callable[..., Value]:
    def apply(value: Value, other: Operand) -> Value:
        left, right = value.code.unify(value, other)[:: -1 if swapped else 1]
        instruction = real if left.kind in _FLOATS else integer
        return value.code.assign(f"{instruction} {left}, {right.name}", result or left.kind, left.lanes)

    return apply


class Value:
    """A scalar or a vector. Integers are signed, and `//` truncates."""

    def __init__(self, code: Function, name: str, kind: str, lanes: int = 1) -> None:
        self.code, self.name, self.kind, self.lanes = code, name, kind, lanes
        self.type = _type_name(kind, lanes)
        self.suffix = ("" if lanes == 1 else f"v{lanes}") + _FLOATS.get(kind, kind)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a native value is not known while its code is written: use Function.when")

    __add__ = __radd__ = _operator("add", "fadd")
    __mul__ = __rmul__ = _operator("mul", "fmul")
    __sub__, __rsub__ = _operator("sub", "fsub"), _operator("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _operator("", "fdiv"), _operator("", "fdiv", swapped=True)
    __floordiv__, __mod__ = _operator("sdiv"), _operator("srem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    unsigned_shift, unsigned_below = _operator("lshr"), _operator("icmp ult", result=BOOL)
    __lt__, __le__ = _operator("icmp slt", "fcmp olt", BOOL), _operator("icmp sle", "fcmp ole", BOOL)
    __gt__, __ge__ = _operator("icmp sgt", "fcmp ogt", BOOL), _operator("icmp sge", "fcmp oge", BOOL)
    equals, differs = _operator("icmp eq", "fcmp oeq", BOOL), _operator("icmp ne", "fcmp une", BOOL)

    def __neg__(self) -> Value:
        return self.code.assign(f"fneg {self}", self.kind, self.lanes) if self.kind in _FLOATS else 0 - self

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        yes, no = (value.splat(self.lanes) for value in self.code.unify(if_true, if_false))
        return self.code.assign(f"select {self}, {yes}, {no}", yes.kind, yes.lanes)

    def at_most(self, limit: Operand) -> Value:
        """NaN stays NaN, here and in `at_least`."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Operand) -> Value:
        return (self < limit).select(limit, self)

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        operands = self.code.unify(self, *others)
        first = operands[0]
        return self.code.intrinsic(f"{intrinsic}.{first.suffix}", first.kind, first.lanes, *operands)

    def times_plus(self, factor: Operand, addend: Operand) -> Value:
        return self.apply("fmuladd", factor, addend)

    def to(self, kind: str, unsigned: bool = False) -> Value:
        if kind == self.kind:
            return self
        grows = _BITS[kind] > _BITS[self.kind]
        if self.kind in _FLOATS:
            instruction = ("fpext" if grows else "fptrunc") if kind in _FLOATS else "fptosi"
        elif kind in _FLOATS:
            instruction = "uitofp" if unsigned else "sitofp"
        else:
            instruction = ("zext" if unsigned else "sext") if grows else "trunc"
        return self.code.assign(f"{instruction} {self} to {_type_name(kind, self.lanes)}", kind, self.lanes)

    def bits_as(self, kind: str) -> Value:
        lanes = self.lanes * _BITS[self.kind] // _BITS[kind]
        return self.code.assign(f"bitcast {self} to {_type_name(kind, lanes)}", kind, lanes)

    def as_pointer(self, element: str = FLOAT) -> Pointer:
        return Pointer(self.code.assign(f"inttoptr {self} to ptr", POINTER), element)

    def splat(self, lanes: int) -> Value:
        if lanes == 1 or self.lanes == lanes:
            return self
        text = f"insertelement {_type_name(self.kind, lanes)} poison, {self}, i32 0"
        return self.code.assign(text, self.kind, lanes).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Lanes by number; those of `other` follow this vector's."""
        second = self if other is None else other
        mask = self.code.vector(order, INT32)
        return self.code.assign(f"shufflevector {self}, {second}, {mask}", self.kind, len(order))

    def lane(self, index: int) -> Value:
        return self.code.assign(f"extractelement {self}, i32 {index}", self.kind)

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        value, count = self, self.lanes
        while count > 1:
            count //= 2
            value = combine(value, value.shuffle([lane ^ count for lane in range(self.lanes)]))
        return value.lane(0)

    def sum(self) -> Value:
        return self.reduce(Value.__add__)


class Pointer:
    """An address that counts in elements. No access assumes alignment."""

    def __init__(self, address: Value, element: str) -> None:
        self.address, self.element, self.code = address, element, address.code

    def __add__(self, offset: Operand) -> Pointer:
        text = f"getelementptr {self.element}, {self.address}, {self.code.unify(offset)[0]}"
        return Pointer(self.code.assign(text, POINTER), self.element)

    def __getitem__(self, offset: Operand) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Operand, value: Value) -> None:
        (self + offset).store(value)

    def of(self, element: str) -> Pointer:
        return Pointer(self.address, element)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Lanes outside the mask are not read, and come as zero."""
        zero = self.code.constant(0, self.element, lanes)
        if mask is None:
            return self.code.assign(f"load {zero.type}, {self.address}, align 1", self.element, lanes)
        name = f"masked.load.{zero.suffix}.p0"
        return self.code.intrinsic(name, self.element, lanes, self.address, "i32 1", mask, zero)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.code.write(f"store {value}, {self.address}, align 1")
        else:
            self.code.intrinsic(
                f"masked.store.{value.suffix}.p0", "void", 1, value, self.address, "i32 1", mask
            )

    def gather(self, offsets: Sequence[Operand]) -> Value:
        """Scalar loads, which beat the gather instruction on most processors."""
        vector = self.code.constant(0, self.element, len(offsets))
        for lane, offset in enumerate(offsets):
            text = f"insertelement {vector}, {self[offset]}, i32 {lane}"
            vector = self.code.assign(text, self.element, len(offsets))
        return vector

    def prefetch(self) -> None:
        self.code.intrinsic("prefetch.p0", "void", 1, self.address, "i32 0", "i32 2", "i32 1")

    def as_integer(self) -> Value:
        return self.code.assign(f"ptrtoint {self.address} to i64", INT)


class Variable:
    def __init__(self, initial: Value) -> None:
        self._slot, self._lanes = initial.code.stack(initial.kind, initial.lanes), initial.lanes
        self.value = initial

    @property
    def value(self) -> Value:
        return self._slot.load(self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._slot.store(value)


class Function:
    """A native function that returns nothing. `lanes` is the number of floats in a vector register."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._arguments: list[Value] = []
        self._stack: list[str] = []
        self._body: list[str] = []
        self._declarations: dict[str, str] = {}
        self._names = 0

    def text(self, name: str) -> str:
        header = f"define void @{name}({', '.join(map(str, self._arguments))}) nounwind {{"
        return "\n".join([*self._declarations.values(), header, *self._stack, *self._body, "ret void", "}"])

    def integer_argument(self) -> Value:
        self._arguments.append(Value(self, f"%{self._name()}", INT))
        return self._arguments[-1]

    def pointer_argument(self, element: str = FLOAT) -> Pointer:
        self._arguments.append(Value(self, f"%{self._name()}", POINTER))
        return Pointer(self._arguments[-1], element)

    def write(self, instruction: str) -> None:
        self._body.append(instruction)

    def assign(self, instruction: str, kind: str, lanes: int = 1) -> Value:
        value = Value(self, f"%{self._name()}", kind, lanes)
        self.write(f"{value.name} = {instruction}")
        return value

    def stack(self, kind: str, count: int) -> Pointer:
        address = Value(self, f"%{self._name()}", POINTER)
        self._stack.append(f"{address.name} = alloca {_type_name(kind, count)}")
        return Pointer(address, kind)

    def constant(self, number: float, kind: str = INT, lanes: int = 1) -> Value:
        if kind in _FLOATS:
            with np.errstate(over="ignore"):
                number = float(np.float32(number) if kind == FLOAT else number)
        name = f"0x{struct.pack('>d', number).hex()}" if kind in _FLOATS else str(int(number))
        return Value(self, name if lanes == 1 else f"splat ({kind} {name})", kind, lanes)

    def zeros(self, kind: str = FLOAT) -> Value:
        return self.constant(0, kind, self.lanes)

    def vector(self, numbers: Sequence[int], kind: str = INT32) -> Value:
        return Value(self, f"<{', '.join(f'{kind} {number}' for number in numbers)}>", kind, len(numbers))

    def first_lanes(self, count: Value) -> Value:
        """The mask of the first `count` lanes."""
        return self.vector(range(self.lanes)) < count.at_most(self.lanes).to(INT32)

    def unify(self, *operands: Operand) -> list[Value]:
        values = [operand for operand in operands if isinstance(operand, Value)]
        kind, lanes = values[0].kind if values else INT, max((value.lanes for value in values), default=1)
        return [x.splat(lanes) if isinstance(x, Value) else self.constant(x, kind, lanes) for x in operands]

    def intrinsic(self, name: str, kind: str, lanes: int, *arguments: Value | str) -> Value:
        result = _type_name(kind, lanes)
        types = (x.type if isinstance(x, Value) else x.split()[0] for x in arguments)
        self._declarations[name] = f"declare {result} @llvm.{name}({', '.join(types)})"
        call = f"call {result} @llvm.{name}({', '.join(map(str, arguments))})"
        if kind == "void":
            self.write(call)
            return self.constant(0)
        return self.assign(call, kind, lanes)

    def call(self, address: Value, *arguments: Operand) -> None:
        values = (x.address if isinstance(x, Pointer) else self.unify(x)[0] for x in arguments)
        self.write(f"call void {address.as_pointer().address.name}({', '.join(map(str, values))})")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._name(), self._name()
        self.write(f"br {condition}, label %{body}, label %{after}\n{body}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        test, body, after = self._name(), self._name(), self._name()
        self.write(f"br label %{test}\n{test}:")
        self.write(f"br {condition()}, label %{body}, label %{after}\n{body}:")
        yield
        self.write(f"br label %{test}\n{after}:")

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        index = Variable(self.unify(start)[0])
        with self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def vectors(self, count: Value) -> Iterator[tuple[Value, Value | None]]:
        """The offsets of the whole vectors among `count` floats, then that of the rest with its mask."""
        whole = count & -self.lanes
        for offset in self.range(0, whole, self.lanes):
            yield offset, None
        with self.when(whole < count):
            yield whole, self.first_lanes(count - whole)

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"
