"""The CPU provider and its options."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._errors import InvalidArgument
from .._node import Node
from .._provider import Executable, Partition, Provider
from .executable import CpuExecutable
from .kernels import REGISTRY, bind


class CpuProvider(Provider):
    name = "cpu"
    onnxruntime_name = "CPUExecutionProvider"

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        threads = str(options.get("threads", 0))
        if not threads.isdecimal():
            raise InvalidArgument(f"CPU option 'threads' must be a whole number, not {threads!r}")
        self.threads = int(threads) or os.cpu_count() or 1

    def decline(self, node: Node) -> str | None:
        return REGISTRY.decline(node)

    def compile(self, partition: Partition) -> Executable:
        return CpuExecutable(partition, [bind(node) for node in partition.nodes])

    def describe(self) -> dict[str, str]:
        return {"machine": platform.machine(), "numpy": np.__version__, "threads": str(self.threads)}
