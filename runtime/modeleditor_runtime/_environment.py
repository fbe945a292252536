"""onnxruntime's calls that describe the installation, or set up what all sessions share."""

from __future__ import annotations

import enum
import importlib.machinery
import importlib.metadata
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import InvalidArgument
from ._interface.catalogue import list_devices
from ._options import SessionOptions

API_VERSION = "1.32.0"
"""The release of onnxruntime whose interface this follows. Libraries parse it to choose their calls."""

package_name, cuda_version = "modeleditor", ""
version = importlib.metadata.version(package_name)
_global_threads = 0


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"{package_name} {version}, with the interface of onnxruntime {API_VERSION}"


def print_debug_info() -> None:
    print(get_build_info(), f"Python {platform.python_version()} on {platform.platform()}", sep="\n")
    for provider, facts in list_devices():
        print(f"{provider.onnxruntime_name}: {facts}")


def has_collective_ops() -> bool:
    return False


def real_onnxruntime_folder() -> Path | None:
    """Where onnxruntime is installed, found without importing it, and past any stand-in."""
    for finder in sys.meta_path:
        spec: importlib.machinery.ModuleSpec | None = finder.find_spec("onnxruntime", None)
        if spec is not None and spec.origin:
            return Path(spec.origin).parent
    return None


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The threads of later sessions whose `use_per_session_threads` is off."""
    global _global_threads
    _global_threads = intra_op_num_threads


def threads_for(options: SessionOptions) -> int:
    """0 leaves the choice to the provider. onnxruntime takes a negative number for that too."""
    return max(options.intra_op_num_threads if options.use_per_session_threads else _global_threads, 0)


def enable_telemetry_events() -> None:
    """This runtime has no telemetry."""


def disable_telemetry_events() -> None:
    """This runtime has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: Any = None) -> None:
    """onnxruntime loads CUDA's libraries here. This runtime needs none."""


class ArenaExtendStrategy(enum.IntEnum):
    kNextPowerOfTwo = 0
    kSameAsRequested = 1


@dataclass(init=False)
class OrtArenaCfg:
    """Takes a dict of its fields, or the first four in order."""

    max_mem: int = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __init__(self, first: Mapping[str, int] | int, /, *others: int) -> None:
        names = self.__dataclass_fields__
        given = first if isinstance(first, Mapping) else dict(zip(names, (first, *others), strict=False))
        if unknown := given.keys() - names:
            raise InvalidArgument(f"an arena has no option {sorted(unknown)}; it has {list(names)}")
        vars(self).update(given)


def create_and_register_allocator(memory_info: Any, arena: OrtArenaCfg | None) -> None:
    """Without effect, as every setting of onnxruntime's arenas is: the providers manage their memory."""


def create_and_register_allocator_v2(
    provider: str, memory_info: Any, provider_options: Mapping[str, str], arena: OrtArenaCfg | None
) -> None:
    """Without effect, like `create_and_register_allocator`."""
