"""Options of sessions and runs, with onnxruntime's names."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modeleditor.internal import own_copy

from ._config_keys import check_run_key
from ._errors import InvalidArgument


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def parse_flag(name: str, value: Any) -> bool:
    if str(value).lower() not in ("0", "1", "false", "true"):
        raise InvalidArgument(f'{name} must be "0" or "1", not {value!r}')
    return str(value).lower() in ("1", "true")


@dataclass(slots=True)
class SessionOptions:
    """Read when a session is made; later changes do not reach it."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    logid: str = ""
    optimized_model_filepath: str | os.PathLike[str] = field(default="", kw_only=True)
    """Where to save the simplified model, which has only the operators that any runtime knows."""
    preferred_output_location: str | Mapping[str, str] | None = None
    """"cpu", "cpu-pinned" or a provider's location, such as "gpu-buffer", for all outputs or by name."""
    verify: bool = False
    """Compare the first run with the CPU provider's, and raise `VerificationFailed` on a mismatch."""
    verify_tolerance: float | None = None
    """The error that `verify` allows, as a share of an output's largest value."""

    # onnxruntime's tuning knobs, which change no result. They are accepted and have no effect.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_verbosity_level: int = 0

    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _denotations: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _mounts: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _external: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)
    _shared: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = os.fspath(value) if isinstance(value, os.PathLike) else str(value)

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"the session options have no entry {key!r}")
        return self._config[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions[name] = _checked_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denotations[denotation.lower()] = _checked_size(denotation, size)

    def add_initializer(self, name: str, value: ArrayLike) -> None:
        """Use this array, uncopied, for the initializer. A model without that name is unaffected."""
        self._shared[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[ArrayLike]) -> None:
        """Use copies of these arrays for the initializers, whose data files then need not exist."""
        self._external.update({name: own_copy(value) for name, value in zip(names, values, strict=True)})

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            view = memoryview(buffer).cast("B")
            if not 0 <= length <= len(view):
                raise InvalidArgument(f"the buffer for {name!r} has {len(view)} bytes, not {length}")
            self.mount_external_data(name, view[:length])

    def mount_external_data(self, location: str, data: Any) -> None:
        """Serve the model's data file `location` from a buffer, uncopied, or from another path."""
        self._mounts[location] = data

    def _flag(self, key: str) -> bool:
        return parse_flag(key, self._config.get(key, "0"))

    def _copy(self) -> Self:
        duplicate = type(self)()
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            setattr(duplicate, name, dict(value) if isinstance(value, Mapping) else value)
        return duplicate


def _checked_size(name: str, size: int) -> int:
    if size < 0:
        raise InvalidArgument(f"dimension {name!r} cannot be {size}")
    return int(size)


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    """Set, from any thread, to stop the runs that use these options. It stays set."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _config: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        check_run_key(key)
        self._config[key] = str(value)

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"the run options have no entry {key!r}")
        return self._config[key]
