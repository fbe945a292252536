"""One node's use of compiled kernels: its plans, one for each layout of its inputs."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._node import Node
from ..._registry import Kernel, Registry
from .compiler import compiled, native_lanes
from .layout import Layout, NeedsCopy
from .memory import FLOAT32, Arena
from .pool import Launch, shared_pool

PLANNERS = Registry(f"{__package__}.plans")
planner = PLANNERS.operator

Plan = Callable[..., Any]

# Work is counted in elementwise operations, of which one takes about as long as this many multiply-adds.
MULTIPLY_ADDS_PER_UNIT = 16
_WORTH_COMPILING = 1 << 18
_WORTH_SHARING = 1 << 14
_PLANS_PER_NODE = 64


@dataclass
class Resources:
    """What the nodes of one session share."""

    threads: int
    pack_weights: bool
    vector_lanes: int = 0  # 0 for the processor's own
    arena: Arena = field(default_factory=Arena)
    has_compiled: bool = False


class Site:
    """Called like the node's NumPy kernel, to which it leaves whatever no plan covers."""

    def __init__(
        self,
        node: Node,
        planner: Kernel,
        definition: Plan,
        resources: Resources,
        constants: Collection[str],
        always: bool,
    ) -> None:
        self.node, self.definition, self.resources = node, definition, resources
        self.threads, self.empty = resources.threads, resources.arena.empty
        self._always = always
        self._is_constant = [name in constants for name in node.inputs]
        self._planner = planner
        self._unplanned = planner.traits.get("unplanned", ())
        self._varying = [
            position
            for position, name in enumerate(node.inputs)
            if name and name not in constants and position not in self._unplanned
        ]
        self._plans: dict[Hashable, Plan] = {}
        self._derived: dict[Hashable, Any] = {}

    def run(self, *inputs: Any) -> Any:
        key = tuple([((x := inputs[position]).shape, x.strides, x.dtype) for position in self._varying])
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _PLANS_PER_NODE:
                self._plans.clear()
            plan = self._plans[key] = self._plan(inputs) or self.definition
        return plan(*inputs)

    def forget(self) -> None:
        """Plans refer back to their site, so this frees packed weights without waiting for the collector."""
        self._plans.clear()
        self._derived.clear()

    @functools.cached_property
    def lanes(self) -> int:
        return self.resources.vector_lanes or native_lanes()

    def is_worthwhile(self, work: int) -> bool:
        return self._always or work >= _WORTH_COMPILING

    def is_constant(self, layout: Layout) -> bool:
        return layout.position >= 0 and self._is_constant[layout.position]

    def may_pack(self, layout: Layout) -> bool:
        return self.resources.pack_weights and self.is_constant(layout)

    def derived(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Something made from constants, kept for all of the node's plans."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]

    def kernel(self, write: Callable[..., None], *variant: Hashable) -> int:
        self.resources.has_compiled = True
        return compiled(write, self.lanes, *variant)

    def job(self, kernel: int, tasks: int, parameters: Sequence[int], work: int) -> Launch:
        return shared_pool(self.threads).job(kernel, tasks, parameters, work >= _WORTH_SHARING)

    def task_count(self, work: int) -> int:
        """Several for each thread, so that one that is late or slow holds up little."""
        return max(min(work // _WORTH_SHARING * 2, 4 * self.threads), 1) if self.threads > 1 else 1

    def _plan(self, inputs: Sequence[Any]) -> Plan | None:
        kernel = self._planner
        inputs = [None if position in self._unplanned else x for position, x in enumerate(inputs)]
        if not kernel.traits.get("mixed_types") and any(x is not None and x.dtype != FLOAT32 for x in inputs):
            return None
        try:
            layouts = [None if x is None else Layout.of(x, position) for position, x in enumerate(inputs)]
            if all(x is None or x.size for x in inputs):
                return self._plan_with_copies(kernel.bind(self.node), layouts)
        except ValueError:
            pass
        return None

    def _plan_with_copies(self, plan_for: Callable[..., Plan | None], layouts: list[Any]) -> Plan | None:
        from .plans.elementwise import plan_copy

        try:
            return plan_for(self, *layouts)
        except NeedsCopy as request:
            position = request.position
        original = layouts[position]
        layouts[position] = Layout.row_major(original.shape, original.dtype, position)
        plan = self._plan_with_copies(plan_for, layouts)
        if plan is None:
            return None
        copy, is_kept = plan_copy(self, original), self.may_pack(original)

        def run(*inputs: Any) -> Any:
            x = inputs[position]
            dense = self.derived(position, x.copy) if is_kept else copy(x)
            return plan(*inputs[:position], dense, *inputs[position + 1 :])

        return run


def double_bits(number: float) -> int:
    return struct.unpack("q", struct.pack("d", number))[0]
