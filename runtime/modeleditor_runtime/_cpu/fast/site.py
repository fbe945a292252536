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
from ..._operators.kernels import HALF_TYPES, ML
from ..recent import Places, recent_places
from .compiler import compiled, native_lanes
from .layout import Layout, NeedsCopy
from .memory import FLOAT32, Arena, copy_with_strides
from .pool import Launch, shared_pool
from .recording import once_and_for_all, spoil

PLANNERS = Registry(f"{__package__}.plans", ["unplanned", "mixed_types", "as_given", "widens", "deciding"])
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
    blas_threads: int = 0  # 0 for as many as it likes
    has_compiled: bool = False
    epoch: int = 0
    """Grows when plans come to read other copies of their weights, so that recordings go stale."""
    plans: Places = field(default_factory=lambda: recent_places(_SHARED_PLANS))
    """Those that serve any node of the same kind, so that repeated layers are planned once."""


@dataclass(eq=False)
class Site:
    """Called like the node's NumPy kernel, to which it leaves whatever no plan covers."""

    node: Node
    planner: Kernel
    definition: Plan
    plan_copy: Callable[[Site, Layout, Layout], Plan]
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
        self.empty = resources.arena.empty
        self._is_constant = [name in self.constants for name in inputs]
        self._unplanned = self.planner.traits.get("unplanned", ())
        self.deciding = [at for at in self.planner.traits.get("deciding", ()) if any(inputs[at : at + 1])]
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

    def _plan_for(self, inputs: Sequence[Any]) -> Plan:
        key: list[Any] = [((x := inputs[position]).shape, x.strides, x.dtype) for position in self._varying]
        if self.deciding:
            key += [inputs[position].tobytes() for position in self.deciding]
        if not (place := self._plans(tuple(key))):
            place.append(self._find_plan(inputs))
        return place[0]

    def vouch(self, inputs: Sequence[Any], result: Any) -> bool:
        return is_replayable(self._plan_for(inputs))

    def run(self, *inputs: Any) -> Any:
        plan = self._plan_for(inputs)
        if self._pinned:
            inputs = tuple(self._pinned.get(position, x) for position, x in enumerate(inputs))
        result = plan(*inputs)
        if self._changeable and self.is_reused and self._derived and not self._pinned:
            # Some plans now read a packed copy. The others must not see a later write either.
            self._pinned = {position: copy_with_strides(inputs[position]) for position in self._changeable}
            self.resources.epoch += 1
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
            with once_and_for_all():
                self._derived[key] = make()
        return self._derived[key]

    def keeper(self, key: Hashable, *sources: Layout | None) -> Callable[[Callable[[], Any]], Any]:
        """Calls a function that converts some inputs, and keeps the result if they are weights."""
        if not all([self.may_pack(source) for source in sources if source]):  # noqa: C419 - each call counts
            return _at_once
        return lambda make: self.derived(key, make) if self.is_reused else _at_once(make)

    def allocator(self, layout: Layout) -> Callable[[], np.ndarray]:
        """For a layout without gaps."""
        if layout.strides == Layout.row_major(layout.shape).strides:
            return self.resources.arena.allocator(layout.shape, layout.dtype)
        order = layout.order
        allocate = self.resources.arena.allocator(layout.transpose(order).shape, layout.dtype)
        back = tuple(map(order.index, range(layout.ndim)))
        return lambda: allocate().transpose(back)

    def filling(self, result: Layout, launch: Launch) -> Plan:
        """The plan for a launch that takes a new result and then the node's inputs."""
        allocate = self.allocator(result)

        @replayable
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
        if not self._is_sharable:
            return self._plan(inputs) or self.definition
        layouts = (x if x is None else (x.shape, x.strides, x.dtype) for x in inputs)
        values = (inputs[position].tobytes() for position in self.deciding)
        if shared := self.resources.plans((self._kind, *layouts, *values)):
            return shared[0]
        plan = self._plan(inputs) or self.definition
        if not self._keeps_weights:
            shared.append(plan)
        return plan

    @property
    def _is_sharable(self) -> bool:
        """Not if the attributes are a model of their own."""
        return self.node.domain != ML

    @functools.cached_property
    def _kind(self) -> Hashable:
        node = self.node
        outputs, attributes = tuple(map(bool, node.outputs)), tuple(node.attributes.items())
        return node.domain, node.op_type, node.version, attributes, outputs, self.always, *self._is_constant

    def _plan(self, inputs: Sequence[Any]) -> Plan | None:
        apart = (*self._unplanned, *self.deciding)
        arrays = [None if position in apart else x for position, x in enumerate(inputs)]
        types = {x.dtype for x in arrays if x is not None}
        if any(x is not None and x.size == 0 for x in arrays):
            return None
        try:
            layouts: list[Any] = [x if x is None else Layout.of(x, at) for at, x in enumerate(arrays)]
            for position in self.deciding:
                layouts[position] = inputs[position]
            is_half = inputs[0].dtype in HALF_TYPES and FLOAT32 not in types and not types >= HALF_TYPES
            if is_half and self.planner.traits.get("widens", True):
                return self._plan_widened(inputs, layouts)
            if types == {FLOAT32} or self.planner.traits.get("mixed_types"):
                return self._plan_with_copies(layouts)
        except (ValueError, IndexError):
            pass
        return None

    def _plan_widened(self, inputs: Sequence[Any], layouts: list[Any]) -> Plan | None:
        """Half types run as float32. Widened weights are kept, and so are not packed as well."""
        half, as_given = inputs[0].dtype, self.planner.traits.get("as_given", ())
        layouts = [x for x in layouts if isinstance(x, Layout)]
        constants = {self.node.inputs[x.position] for x in layouts if x.dtype != half and self.may_pack(x)}
        inner = self.derived("widened", lambda: replace(self, constants=constants, changeable=()))
        copies = {
            x.position: self._copier(("widened", x.position), x, x.alike(x.shape, FLOAT32))
            for x in layouts
            if x.dtype == half and x.position not in as_given
        }
        narrowing = functools.lru_cache(_PLANS_PER_NODE)(
            lambda y: self.plan_copy(self, y, y.alike(y.shape, half))
        )

        def widened(arrays: Sequence[Any]) -> list[Any]:
            return [copies[at](x) if at in copies else x for at, x in enumerate(arrays)]

        def narrowed(y: np.ndarray | None) -> np.ndarray | None:
            return y if y is None else y.astype(half) if not y.size else narrowing(Layout.of(y))(y)

        def run(*arrays: Any) -> Any:
            result = inner.run(*widened(arrays))
            return tuple(map(narrowed, result)) if isinstance(result, tuple) else narrowed(result)

        plan = inner._plan_for(widened(inputs))
        return None if plan is inner.definition else replayable(run, plan)

    def _copier(self, key: Hashable, source: Layout, result: Layout) -> Plan:
        copy = self.plan_copy(self, source, result)
        if not self.may_pack(source):
            return copy
        keep = self.keeper((key, result), source)
        return lambda x: keep(lambda: copy(x))

    def _plan_with_copies(self, layouts: list[Any]) -> Plan | None:
        try:
            return self.planner.bind(self.node)(self, *layouts)
        except NeedsCopy as request:
            position, source, wanted = request.position, layouts[request.position], request.wanted
            if request.is_transposed:
                wanted = Layout.row_major(source.swap().shape, source.dtype).swap()
        wanted = (wanted or Layout.row_major(source.shape, source.dtype))._replace(position=position)
        assert position >= 0 and source != wanted, "a copy would change nothing"
        layouts[position] = wanted
        plan = self._plan_with_copies(layouts)
        if plan is None:
            return None
        copy = self._copier("copy", source, wanted)
        return replayable(
            lambda *inputs: plan(*inputs[:position], copy(inputs[position]), *inputs[position + 1 :]), plan
        )


def replayable(plan: Plan, *parts: Plan) -> Plan:
    """Marks a plan that only allocates, launches and makes views, if the plans that it calls are marked.

    What it launches must follow from the layouts alone. Copies and keepers need no mark: they `spoil`.
    """
    vars(plan)["is_replayable"] = all(map(is_replayable, parts))
    return plan


def is_replayable(plan: Plan) -> bool:
    return getattr(plan, "is_replayable", False)


def _at_once(make: Callable[[], Any]) -> Any:
    spoil()
    return make()


def double_bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]
