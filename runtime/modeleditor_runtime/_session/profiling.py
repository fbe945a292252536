"""Chrome-trace profiles, with the event names that onnxruntime's have."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from modeleditor.internal import atomic_write

from .._interface.node import Node

_MAX_EVENTS = 1_000_000


class Profiler:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._written = False
        self._origin = time.perf_counter_ns()
        self._path = Path(f"{prefix}_{datetime.datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json")
        self._folder, self._process = Path.cwd(), os.getpid()
        self._events: list[dict[str, Any]] = []

    @contextlib.contextmanager
    def span(self, name: str) -> Iterator[None]:
        start = time.perf_counter_ns()
        try:
            yield
        finally:
            self._add("Session", name, start, time.perf_counter_ns() - start, {})

    def record(
        self, node: Node, provider: str, start: int, duration: int, details: Mapping[str, Any]
    ) -> None:
        self._add(
            "Node",
            f"{node.name}_kernel_time",
            start,
            duration,
            {"op_name": node.op_type, "provider": provider, **details},
        )

    def _add(self, category: str, name: str, start: int, duration: int, details: Mapping[str, Any]) -> None:
        if len(self._events) < _MAX_EVENTS:
            place = {
                "cat": category,
                "name": name,
                "ph": "X",
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
            }
            self._events.append(
                {**place, "ts": (start - self._origin) / 1000, "dur": duration / 1000, "args": details}
            )

    def write(self) -> str:
        with atomic_write(self._folder / self._path) as file:
            file.write(json.dumps(self._events).encode())
        self._written = True
        return str(self._path)

    def write_if_forgotten(self) -> None:
        """For a session that ends without `end_profiling`. A forked child leaves the file to its parent."""
        if not self._written and self._process == os.getpid():
            self.write()
