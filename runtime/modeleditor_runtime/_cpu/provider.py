"""The CPU provider and its options."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from modeleditor.internal import in_users_memory

from .._errors import InvalidArgument
from .._interface.node import Node
from .._interface.provider import Executable, Partition, Provider
from .._interface.sequences import appended
from .._operators.kernels import REGISTRY, bind
from .blas import BlasLimit
from .executable import CpuExecutable
from .fast.plans.elementwise import plan_copy
from .fast.site import PLANNERS, Resources, Site
from .ownership import compact

_MOST_THREADS, _MOST_DEFAULT_THREADS = 1024, 16
_LARGE_MODEL_BYTES = 1 << 22  # with this many weights, loading the compiler pays for the small nodes too
_SWITCH = {"1": True, "true": True, "0": False, "false": False}
_CHOICES: dict[str, dict[str, Any]] = {
    "compiled_kernels": {"auto": None, "always": True, "never": False},
    "pack_weights": _SWITCH,
    "vector_lanes": {"0": 0, "4": 4, "8": 8, "16": 16},
}
# onnxruntime's programs pass these for its allocator. They change no result.
_WITHOUT_EFFECT = ("use_arena", "arena_extend_strategy")


def _choice(options: Mapping[str, Any], name: str) -> Any:
    """The option's value. The first choice is the default."""
    choices = _CHOICES[name]
    text = str(options.get(name, next(iter(choices)))).lower()
    if text not in choices:
        raise InvalidArgument(
            f"CPU option {name!r} is {options[name]!r}, but must be one of {', '.join(choices)}"
        )
    return choices[text]


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _inserted(insert: Callable[..., Any], items: Any, item: np.ndarray, position: Any = None) -> Any:
    if position is None or (position.size == 1 and position.item() == len(items)):
        return appended(items, compact(item))
    return insert(items, compact(item), position)


class CpuProvider(Provider):
    name = "cpu"
    onnxruntime_name = "CPUExecutionProvider"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        known = ["threads", *_CHOICES]
        for name in options.keys() - {*known, *_WITHOUT_EFFECT}:
            raise InvalidArgument(f"unknown CPU option {name!r}; the options are {', '.join(known)}")
        threads = str(options.get("threads", 0))
        if not threads.isdecimal() or int(threads) > _MOST_THREADS:
            raise InvalidArgument(
                f"CPU option 'threads' is {threads!r}, but must be from 0 to {_MOST_THREADS}"
            )
        self._chosen_threads = int(threads)
        self._compiles = _choice(options, "compiled_kernels")
        self._resources = Resources(
            threads=int(threads) or min(_usable_cores(), _MOST_DEFAULT_THREADS),
            pack_weights=_choice(options, "pack_weights"),
            vector_lanes=_choice(options, "vector_lanes"),
            is_forced=bool(self._compiles),
        )

    def decline(self, node: Node) -> str | None:
        return REGISTRY.decline(node)

    def compile(self, partition: Partition) -> Executable:
        weights = sum(getattr(constant, "nbytes", 0) for constant in partition.constants.values())
        always = bool(self._compiles) or weights >= _LARGE_MODEL_BYTES
        sites: list[Site] = []
        changeable = in_users_memory(partition.constants)

        def kernel_for(node: Node) -> Callable[..., Any]:
            if (node.domain, node.op_type) == ("", "SequenceInsert"):
                return functools.partial(_inserted, bind(node))
            planner = None if self._compiles is False or node.shape_arithmetic else PLANNERS.find(node)
            if planner is None or planner.decline(node):
                return bind(node)
            sites.append(
                Site(
                    node,
                    planner,
                    bind(node),
                    plan_copy,
                    self._resources,
                    partition.constants,
                    always,
                    changeable,
                )
            )
            return sites[-1].run

        def release() -> None:
            for site in sites:
                site.forget()

        return CpuExecutable(
            partition, list(map(kernel_for, partition.nodes)), self._threading_scope, release
        )

    def describe(self) -> dict[str, str]:
        return {
            "machine": platform.machine(),
            "numpy": np.__version__,
            "threads": str(self._resources.threads),
        }

    def close(self) -> None:
        self._resources.plans.cache_clear()
        self._resources.arena.clear()

    def _threading_scope(self) -> contextlib.AbstractContextManager[None]:
        # Idle BLAS threads spin, and would take the cores from the compiled kernels' threads.
        limit = 1 if self._resources.has_compiled else self._chosen_threads
        return BlasLimit(limit) if limit else contextlib.nullcontext()
