"""How native kernels are called, and how threads share out their tasks.

A kernel is `kernel(parameters, arrays, task, scratch)`. A job is a row of int64: the kernel's address, the
number of tasks, whether to share them, then the kernel's parameters. `arrays` lists `id`s of NumPy arrays.

Kernels read an array's address from NumPy's C struct, as C extensions do through `PyArray_DATA`. Python's own
ways to ask for it, such as `ndarray.ctypes`, would take longer than all the rest of a small node's run.
"""

from __future__ import annotations

import platform
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..compiler import is_x86
from ..emit import BYTE, FLOAT, INT, Function, Operand, Pointer, Value, Variable

Fields = TypeVar("Fields")

SCRATCH_FLOATS = 1 << 19
# Positions in the pool's shared row of int64. Those that threads write at once are a cache line apart.
UNCLAIMED, HELPED, FINISHED, BUSY, JOB, ARRAYS, YIELD, PLAYING, STATE_SIZE = 0, 1, 16, 32, 33, 34, 35, 48, 64
NO_BASE, MOST_ARRAYS = -1, 32
_DATA_FIELD = object.__basicsize__ // 8  # where PyArray_DATA reads: right after the object header
_SPINS_PER_YIELD = 256
_IDLE_SPINS = 64 * _SPINS_PER_YIELD  # about half a millisecond, which spans the gaps within a run


def array_row(arrays: Sequence[object]) -> bytes:
    return struct.pack(f"{len(arrays)}P", *map(id, arrays))


def array_data(arrays: Pointer, index: Operand, element: str = FLOAT) -> Pointer:
    return arrays[index].as_pointer(INT)[_DATA_FIELD].as_pointer(element)


class Task:
    """The arguments of a kernel, for the code that writes it."""

    def __init__(self, code: Function) -> None:
        self.parameters, self.arrays = code.pointer_argument(INT), code.pointer_argument(INT)
        self.index, self.scratch = code.integer_argument(), code.pointer_argument()

    def read(self, fields: Callable[..., Fields]) -> Fields:
        """The next parameters, as a NamedTuple class lists them."""
        values = read_fields(self.parameters, fields)
        self.parameters += len(fields._fields)  # type: ignore[attr-defined]
        return values

    def array(self, index: int, element: str = FLOAT) -> Pointer:
        return array_data(self.arrays, index, element)


def record(code: Function, fields: tuple[Any, ...]) -> Pointer:
    """The fields as a row of int64 on the stack, for a function that takes them with `read_fields`."""
    row = code.stack(INT, len(fields))
    for position, field in enumerate(fields):
        row[position] = field.as_integer() if isinstance(field, Pointer) else code.unify(field)[0]
    return row


def read_fields(row: Pointer, fields: Callable[..., Fields]) -> Fields:
    return fields(*(row[position] for position in range(len(fields._fields))))  # type: ignore[attr-defined]


def unravel(index: Value, *sizes: Any) -> list[Value]:
    """Row-major coordinates, given every size but the outermost."""
    coordinates = []
    for size in reversed(sizes):
        coordinates.append(index % size)
        index = index // size
    return [index, *reversed(coordinates)]


def _load(cell: Pointer) -> Value:
    return cell.code.assign(f"load atomic i64, {cell.address} acquire, align 8", INT)


def _update(cell: Pointer, operation: str, operand: Operand) -> Value:
    """Returns the value before."""
    return cell.code.assign(
        f"atomicrmw {operation} {cell.address}, {cell.code.unify(operand)[0]} acq_rel", INT
    )


def _pause(code: Function, state: Pointer, spins: Variable) -> None:
    spins.value += 1
    if is_x86():
        code.intrinsic("x86.sse2.pause", "void", 1)
    elif platform.machine().lower() in ("arm64", "aarch64"):
        code.intrinsic("aarch64.isb", "void", 1, "i32 15")
    # The thread that is waited for may need this very core.
    with code.when((spins.value % _SPINS_PER_YIELD).equals(0)):
        code.call(state[YIELD])


def _take_tasks(code: Function, state: Pointer, scratch: Pointer, is_helper: bool) -> None:
    """Helpers start from the last task, so that a thread tends to read what it wrote in the job before."""
    own = Variable(code.constant(0))
    with code.repeat(lambda: _load(state + UNCLAIMED) > 0):
        left = _update(state + UNCLAIMED, "sub", 1)
        # A claimed task keeps its job from ending, so the job is read only after the claim.
        with code.when(left > 0):
            job = state[JOB].as_pointer(INT)
            task = job[1] - 1 - _update(state + HELPED, "add", 1) if is_helper else own.value
            code.call(job[0], job + 3, state[ARRAYS].as_pointer(), task, scratch)
            own.value += 1
            _update(state + FINISHED, "add", 1)


def launch(code: Function) -> None:
    """Run a job to its end, alone if it is small or another thread has the pool."""
    state, job, arrays = (code.pointer_argument(INT) for _ in range(3))
    _launch(state, job, arrays, code.pointer_argument())


def play(code: Function) -> None:
    """Run the launches on a tape, which follow their number, and whether any is shared.

    Each is its job's address, the number of its arrays, and for each of those a base and an offset.
    """
    state, tape, bases = (code.pointer_argument(INT) for _ in range(3))
    scratch, position = code.pointer_argument(), Variable(code.constant(2))
    addresses, arrays = code.stack(INT, MOST_ARRAYS), code.stack(INT, MOST_ARRAYS)
    for index in code.range(0, MOST_ARRAYS):
        # To a kernel, each address then looks like the data field of an array.
        arrays[index] = (addresses + (index - _DATA_FIELD)).as_integer()
    _update(state + PLAYING, "add", tape[1])
    for _ in code.range(0, tape[0]):
        entry = tape + position.value
        for index in code.range(0, entry[1]):
            base, addresses[index] = entry[2 * index + 2], entry[2 * index + 3]
            with code.when(base.differs(NO_BASE)):
                addresses[index] = (array_data(bases, base, BYTE) + addresses[index]).as_integer()
        _launch(state, entry[0].as_pointer(INT), arrays, scratch)
        position.value += 2 * entry[1] + 2
    _update(state + PLAYING, "sub", tape[1])


def _launch(state: Pointer, job: Pointer, arrays: Pointer, scratch: Pointer) -> None:
    code, alone = state.code, Variable(job[1])
    with code.when(job[2] > 0), code.when(_update(state + BUSY, "xchg", 1).equals(0)):
        alone.value = code.constant(0)
        state[JOB], state[ARRAYS] = job.address, arrays.address
        _update(state + FINISHED, "xchg", 0)
        _update(state + HELPED, "xchg", 0)
        _update(state + UNCLAIMED, "xchg", job[1])
        _take_tasks(code, state, scratch, is_helper=False)
        spins = Variable(code.constant(0))
        with code.repeat(lambda: _load(state + FINISHED) < job[1]):
            _pause(code, state, spins)
        _update(state + BUSY, "xchg", 0)
    for task in code.range(0, alone.value):
        code.call(job[0], job + 3, arrays, task, scratch)


def work(code: Function) -> None:
    """Help with jobs until none has come for a while."""
    state, scratch = code.pointer_argument(INT), code.pointer_argument()
    spins = Variable(code.constant(0))
    with code.repeat(lambda: spins.value < _IDLE_SPINS):
        with code.when((_load(state + UNCLAIMED) > 0) | (_load(state + PLAYING) > 0)):
            _take_tasks(code, state, scratch, is_helper=True)
            spins.value &= _SPINS_PER_YIELD - 1
        _pause(code, state, spins)
