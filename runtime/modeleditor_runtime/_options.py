"""Options of sessions and runs, with onnxruntime's names."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from modeleditor.internal import own_copy

from ._config_keys import check_run_key
from ._errors import InvalidArgument
from ._refusals import refused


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


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


PolicyDelegate = Callable[[Sequence[Any], Mapping[str, str], Mapping[str, str], int], Sequence[Any]]
"""Picks from the `OrtEpDevice`s, given the model's and the runtime's metadata, and how many it may pick."""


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
    use_per_session_threads: bool = field(default=True, kw_only=True)
    """If off, `set_global_thread_pool_sizes` gives the number of threads."""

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
    _providers: tuple[tuple[str, Mapping[str, Any]], ...] = field(default=(), init=False, repr=False)
    _policy: OrtExecutionProviderDevicePolicy | PolicyDelegate | None = field(
        default=None, init=False, repr=False
    )
    _context_reader: tuple[Callable[[str, Any], None], int] | None = field(
        default=None, init=False, repr=False
    )
    _load_cancelled: bool = field(default=False, init=False, repr=False)

    register_custom_ops_library = refused("register_custom_ops_library")

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        """For sessions that are given no `providers`. The first to be added is preferred."""
        self._providers += ((name, dict(options)),)

    def add_provider_for_devices(self, ep_devices: Sequence[Any], options: Mapping[str, Any]) -> None:
        """`add_provider` on the first of these entries of `get_ep_devices()`."""
        if len(names := {device.ep_name for device in ep_devices}) != 1:
            raise InvalidArgument(f"the devices must be those of one provider, not of {sorted(names)}")
        self.add_provider(ep_devices[0].ep_name, {**ep_devices[0].ep_options, **options})

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        self._policy = OrtExecutionProviderDevicePolicy(policy)

    def set_provider_selection_policy_delegate(self, delegate: PolicyDelegate) -> None:
        self._policy = delegate

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None

    def set_load_cancellation_flag(self, cancel: bool) -> None:
        """Set, from any thread, to stop a session that is being made, when its current stage ends."""
        self._load_cancelled = cancel

    def set_ep_context_data_read_func(
        self, read_func: Callable[[str, Any], None], max_data_size: int
    ) -> None:
        """Have `read_func(name, buffer)` supply the compiled payloads that a model does not embed."""
        self._context_reader = read_func, max_data_size

    def clear_ep_context_data_read_func(self) -> None:
        self._context_reader = None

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
    _adapters: tuple[Any, ...] = field(default=(), init=False, repr=False)

    def add_active_adapter(self, adapter: Any) -> None:
        """Feed this `LoraAdapter`'s parameters in each run. They win over feeds of the same names."""
        self._adapters += (adapter,)

    def add_run_config_entry(self, key: str, value: str) -> None:
        check_run_key(key)
        self._config[key] = str(value)

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise RuntimeError(f"the run options have no entry {key!r}")
        return self._config[key]
