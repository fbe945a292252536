"""One node's use of compiled kernels: its plans, one for each layout of its inputs."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._interface.node import Node
from ..._interface.registry import Kernel, Registry
from ..._operators.kernels import HALF_TYPES, widen
from ..recent import Places, recent_places
from .compiler import compiled, native_lanes
from .layout import Layout, NeedsCopy
from .memory import FLOAT32, Arena
from .pool import Launch, shared_pool

PLANNERS = Registry(f"{__package__}.plans", ["unplanned", "mixed_types", "as_given", "widens"])
planner = PLANNERS.operator

Plan = Callable[..., Any]

# Work is counted in elementwise operations, of which one takes about as long as this many multiply-adds.
MULTIPLY_ADDS_PER_UNIT = 16
_WORTH_COMPILING = 1 << 18
_WORTH_SHARING = 1 << 14
_PLANS_PER_NODE, _SHARED_PLANS = 64, 1024


@dataclass
class Resources:
    """What the nodes of one session share."""

    threads: int
    pack_weights: bool
    vector_lanes: int = 0  # 0 for the processor's own
    arena: Arena = field(default_factory=Arena)
    is_forced: bool = False  # compile even where it does not pay
    has_compiled: bool = False
    plans: Places = field(default_factory=lambda: recent_places(_SHARED_PLANS))
    """Those that serve any node of the same kind, so that repeated layers are planned once."""


@dataclass(eq=False)
class Site:
    """Called like the node's NumPy kernel, to which it leaves whatever no plan covers."""

    node: Node
    planner: Kernel
    definition: Plan
    plan_copy: Callable[[Site, Layout], Plan]
    resources: Resources
    constants: Collection[str]
    always: bool
    changeable: Collection[str] = ()
    """The constants that lie in the user's memory."""

    def __post_init__(self) -> None:
        inputs, resources = self.node.inputs, self.resources
        self._changeable = [position for position, name in enumerate(inputs) if name in self.changeable]
        self._pinned: dict[int, np.ndarray] = {}
        self.threads = resources.threads
        self.empty, self.allocator = resources.arena.empty, resources.arena.allocator
        self._is_constant = [name in self.constants for name in inputs]
        self._unplanned = self.planner.traits.get("unplanned", ())
        self._varying = [
            position
            for position, name in enumerate(inputs)
            if name and name not in self.constants and position not in self._unplanned
        ]
        self._plans = recent_places(_PLANS_PER_NODE)
        self._derived: dict[Hashable, Any] = {}
        self._keeps_weights = False
        self.is_reused = False
        """Weights are packed from the second run on, so a model that runs once pays no memory for it."""

    def run(self, *inputs: Any) -> Any:
        key = tuple([((x := inputs[position]).shape, x.strides, x.dtype) for position in self._varying])
        if not (place := self._plans(key)):
            place.append(self._find_plan(inputs))
        if self._pinned:
            inputs = tuple(self._pinned.get(position, x) for position, x in enumerate(inputs))
        result = place[0](*inputs)
        if self._changeable and self.is_reused and self._derived and not self._pinned:
            # Some plans now read a packed copy. The others must not see a later write either.
            self._pinned = {position: _copy_with_strides(inputs[position]) for position in self._changeable}
        self.is_reused = True
        return result

    def forget(self) -> None:
        """Plans refer back to their site, so this frees packed weights without waiting for the collector."""
        self._plans.cache_clear()
        self._derived.clear()
        self._pinned = {}

    @functools.cached_property
    def lanes(self) -> int:
        return self.resources.vector_lanes or native_lanes()

    def is_worthwhile(self, work: int) -> bool:
        return self.always or work >= _WORTH_COMPILING

    def may_pack(self, layout: Layout) -> bool:
        allowed = self.resources.pack_weights and layout.position >= 0 and self._is_constant[layout.position]
        self._keeps_weights |= allowed
        return allowed

    def derived(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Something made from constants, kept for all of the node's plans."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def keeper(self, key: Hashable, source: Layout) -> Callable[[Callable[[], Any]], Any]:
        """Calls a function that converts an input, and keeps the result if that input is a weight."""
        if not self.may_pack(source):
            return _at_once
        return lambda make: self.derived(key, make) if self.is_reused else make()

    def filling(self, shape: tuple[int, ...], launch: Launch) -> Plan:
        """The plan for a launch that takes a new result and then the node's inputs."""
        allocate = self.allocator(shape)

        def run(*inputs: Any) -> np.ndarray:
            y = allocate()
            launch(y, *inputs)
            return y

        return run

    def kernel(self, write: Callable[..., None], *variant: Hashable) -> int:
        self.resources.has_compiled = True
        return compiled(write, self.lanes, *variant)

    def job(self, kernel: int, tasks: int, parameters: Sequence[int], work: int) -> Launch:
        return shared_pool(self.threads).job(kernel, tasks, parameters, work >= _WORTH_SHARING)

    def task_count(self, work: int) -> int:
        """Several for each thread, so that one that is late or slow holds up little."""
        return max(min(work // _WORTH_SHARING * 2, 4 * self.threads), 1) if self.threads > 1 else 1

    def _find_plan(self, inputs: Sequence[Any]) -> Plan:
        layouts = (x if x is None else (x.shape, x.strides, x.dtype) for x in inputs)
        if shared := self.resources.plans((self._kind, *layouts)):
            return shared[0]
        plan = self._plan(inputs) or self.definition
        if not self._keeps_weights:
            shared.append(plan)
        return plan

    @functools.cached_property
    def _kind(self) -> Hashable:
        node = self.node
        outputs, attributes = tuple(map(bool, node.outputs)), tuple(node.attributes.items())
        return node.domain, node.op_type, node.version, attributes, outputs, self.always, *self._is_constant

    def _plan(self, inputs: Sequence[Any]) -> Plan | None:
        arrays = [None if position in self._unplanned else x for position, x in enumerate(inputs)]
        types = {x.dtype for x in arrays if x is not None}
        if any(x is not None and x.size == 0 for x in arrays):
            return None
        try:
            layouts = [None if x is None else Layout.of(x, position) for position, x in enumerate(arrays)]
            is_half = inputs[0].dtype in HALF_TYPES and FLOAT32 not in types and not types >= HALF_TYPES
            if is_half and self.planner.traits.get("widens", True):
                return self._plan_widened(inputs, layouts)
            if types == {FLOAT32} or self.planner.traits.get("mixed_types"):
                return self._plan_with_copies(layouts)
        except ValueError:
            pass
        return None

    def _plan_widened(self, inputs: Sequence[Any], layouts: list[Any]) -> Plan | None:
        """Half types run as float32. Widened weights are kept, and so are not packed as well."""
        half = inputs[0].dtype
        as_given = self.planner.traits.get("as_given", ())
        is_half = [x is not None and x.dtype == half and at not in as_given for at, x in enumerate(inputs)]
        keepers = [self.keeper(("widened", x.position), x) if x else _at_once for x in layouts]
        constants = {
            self.node.inputs[x.position] for x in layouts if x and x.dtype != half and self.may_pack(x)
        }
        inner = self.derived("widened", lambda: replace(self, constants=constants, changeable=()))

        def widened(arrays: Sequence[Any]) -> list[Any]:
            operands = zip(arrays, keepers, is_half, strict=True)
            return [keep(functools.partial(widen, x)) if converts else x for x, keep, converts in operands]

        def run(*arrays: Any) -> Any:
            result = inner.run(*widened(arrays))
            if isinstance(result, tuple):
                return tuple(y if y is None else y.astype(half) for y in result)
            return result.astype(half)

        return run if inner._plan(widened(inputs)) else None

    def _plan_with_copies(self, layouts: list[Any]) -> Plan | None:
        try:
            return self.planner.bind(self.node)(self, *layouts)
        except NeedsCopy as request:
            position, is_transposed = request.position, request.is_transposed
        source = layouts[position].swap() if is_transposed else layouts[position]
        dense = Layout.row_major(source.shape, source.dtype, position)
        assert position >= 0 and source.strides != dense.strides, "a copy would change nothing"
        layouts[position] = dense.swap() if is_transposed else dense
        plan = self._plan_with_copies(layouts)
        if plan is None:
            return None
        copy, keep = self.plan_copy(self, source), self.keeper(("copy", position), source)

        def run(*inputs: Any) -> Any:
            x = inputs[position]
            dense = keep(lambda: copy(x.mT).mT if is_transposed else copy(x))
            return plan(*inputs[:position], dense, *inputs[position + 1 :])

        return run


def _copy_with_strides(array: np.ndarray) -> np.ndarray:
    """Plans are made for one layout."""
    low, high = np.lib.array_utils.byte_bounds(array)
    copy = np.ndarray(
        array.shape, array.dtype, np.empty(high - low, np.uint8), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    copy.flags.writeable = False
    return copy


def _at_once(make: Callable[[], Any]) -> Any:
    return make()


def double_bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]
