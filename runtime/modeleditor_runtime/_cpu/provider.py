"""The CPU provider and its options."""

from __future__ import annotations

import dataclasses
import functools
import os
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from modeleditor.internal import in_users_memory

from .._errors import InvalidArgument
from .._interface.fused import DOMAIN
from .._interface.node import Node
from .._interface.provider import Executable, Partition, Provider
from .._interface.sequences import appended
from .._operators.kernels import REGISTRY, bind
from .executable import CpuExecutable
from .fast.chains import plan_copy
from .fast.plans.movement import DENSE, copy_by_numpy
from .fast.site import PLANNERS, Resources, Site
from .ownership import compact
from .steps import Bound
from .views import VIEWS, bind_view

_MOST_THREADS, _MOST_DEFAULT_THREADS = 1024, 16
_LARGE_MODEL_BYTES = 1 << 18  # with this many weights, loading the compiler pays for the small nodes too
_DEEP_NETWORK = 4  # likewise convolutions, which do much work with few weights


@dataclass(frozen=True)
class CpuSettings:
    threads: int = 0
    compiled_kernels: Literal["auto", "always", "never"] = "auto"
    pack_weights: bool = True
    vector_lanes: Literal[0, 4, 8, 16] = 0

    def __post_init__(self) -> None:
        if self.threads > _MOST_THREADS:
            raise InvalidArgument(f"cpu option 'threads' must be at most {_MOST_THREADS}, not {self.threads}")


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _inserted(insert: Callable[..., Any], items: Any, item: np.ndarray, position: Any = None) -> Any:
    if position is None or (position.size == 1 and position.item() == len(items)):
        return appended(items, compact(item))
    return insert(items, compact(item), position)


class CpuProvider(Provider):
    name = "cpu"
    onnxruntime_name = "CPUExecutionProvider"
    Settings = CpuSettings
    settings: CpuSettings
    # onnxruntime's programs pass these for its allocator.
    option_spellings = dict.fromkeys(["use_arena", "arena_extend_strategy"])

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        self._resources = Resources(
            threads=self.settings.threads or min(_usable_cores(), _MOST_DEFAULT_THREADS),
            pack_weights=self.settings.pack_weights,
            vector_lanes=self.settings.vector_lanes,
            is_forced=self.settings.compiled_kernels == "always",
            blas_threads=self.settings.threads,
        )

    def decline(self, node: Node) -> str | None:
        return REGISTRY.decline(node)

    def compile(self, partition: Partition) -> Executable:
        weights = sum(getattr(constant, "nbytes", 0) for constant in partition.constants.values())
        convolutions = sum("Conv" in node.op_type for node in partition.nodes)
        always = self._resources.is_forced or weights >= _LARGE_MODEL_BYTES or convolutions >= _DEEP_NETWORK
        sites: list[Site] = []
        constants, changeable = set(partition.constants), in_users_memory(partition.constants)

        def planned(node: Node, definition: Callable[..., Any]) -> Bound:
            plain = self.settings.compiled_kernels == "never" or node.shape_arithmetic
            planner = None if plain else PLANNERS.find(node)
            # A planner's first parameter is the site.
            if planner is None or planner.decline(dataclasses.replace(node, inputs=("", *node.inputs))):
                return Bound(definition)
            site = Site(node, planner, definition, plan_copy, self._resources, constants, always, changeable)
            sites.append(site)
            return Bound(site.run, site.vouch, site.deciding)

        def kernel_for(node: Node) -> Bound:
            if (node.domain, node.op_type) == ("", "SequenceInsert"):
                return Bound(functools.partial(_inserted, bind(node)))
            is_view = always and not node.domain and node.op_type in VIEWS and not node.shape_arithmetic
            if not (is_view and any(given and given.kind == "tensor" for given in node.input_types[:1])):
                return planned(node, bind(node))
            copy = dataclasses.replace(
                node, domain=DOMAIN, op_type=DENSE, inputs=node.inputs[:1], attributes={}
            )
            return bind_view(node, lambda: planned(copy, copy_by_numpy))

        def release() -> None:
            for site in sites:
                site.forget()

        return CpuExecutable(partition, list(map(kernel_for, partition.nodes)), self._resources, release)

    def describe(self) -> dict[str, str]:
        return {
            "machine": platform.machine(),
            "numpy": np.__version__,
            "threads": str(self._resources.threads),
        }

    def close(self) -> None:
        self._resources.plans.cache_clear()
        self._resources.arena.clear()
