"""The keys of config entries: those that the runtime reads, and what becomes of the others."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterable

from ._errors import InvalidArgument

_SESSION_KEYS = (
    "session.disable_cpu_ep_fallback",
    "session.force_cpu_nodes",
    "session.disabled_passes",
    "session.model_external_initializers_file_folder_path",
    "session.optimized_model_external_initializers_file_name",
    "ep.context_enable",
    "ep.context_file_path",
    "ep.context_embed_mode",
    "ep.context_node_name_prefix",
    "ep.context_model_external_initializers_file_name",
    "ep.context_overwrite",
    "ep.share_ep_contexts",
)
_RUN_KEYS = ("gpu_graph_id",)
# How the keys begin that tune onnxruntime's threads, allocators and math library, or ask for what we do.
_WITHOUT_EFFECT = (
    "session.intra_op.",
    "session.inter_op.",
    "session.force_spinning_stop",
    "session.dynamic_block_base",
    "session.use_env_allocators",
    "session.use_device_allocator_for_initializers",
    "session.use_external_initializer_file_buffers_directly",
    "session.record_ep_graph_assignment_info",
    "memory.enable_memory_arena_shrinkage",
    "mlas.",
    "ep.dynamic.workload_type",
    "disable_synchronize_execution_providers",
)


def check_session_keys(keys: Iterable[str], provider_prefixes: Iterable[str]) -> None:
    """The providers check the entries that have their prefixes."""
    unknown = [key for key in keys if key not in _SESSION_KEYS]
    prefixes = tuple(provider_prefixes) if any(key.startswith("ep.") for key in unknown) else ()
    for key in unknown:
        if not key.startswith(prefixes):
            _check(key, _SESSION_KEYS)


def check_run_key(key: str) -> None:
    _check(key, _RUN_KEYS)


def check_dynamic_key(key: str) -> None:
    _check(key, ())


def _check(key: str, known: Collection[str]) -> None:
    """Programs written for onnxruntime set many more, so only a near miss of one of ours is an error."""
    if key in known or key.startswith(_WITHOUT_EFFECT):
        return
    for meant in difflib.get_close_matches(key, known, n=1, cutoff=0.9):
        raise InvalidArgument(f"there is no config entry {key!r}; did you mean {meant!r}?")
    warnings.warn(f"the config entry {key!r} has no effect in this runtime", stacklevel=4)
