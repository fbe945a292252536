"""Hands each EPContext node to the provider that declares its `source`."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from modeleditor import ModelFileError, UnsafePathError
from modeleditor.internal import map_file, resolve_inside

from ..._errors import (
    AmbiguousContextSource,
    ContextError,
    CorruptContext,
    DanglingContext,
    MissingContext,
    UnclaimedContext,
    UnsafeContextPath,
)
from ..._graph.placement import is_context
from ..._interface.lineup import Lineup
from ..._interface.provider import Executable, Provider
from ..._options import SessionOptions

DIGEST_NOTE = "modeleditor.payload-digest:"


@contextlib.contextmanager
def load_contexts(
    graph: ir.Graph, providers: Lineup, options: SessionOptions, model_path: Path | None
) -> Iterator[dict[ir.Node, tuple[Provider, Executable]]]:
    """What runs each EPContext node. If the block fails, all that was loaded is freed."""
    nodes = [node for node in graph.all_nodes() if is_context(node)]
    owners = {node: _owner(node, providers) for node in nodes}
    if model_path is None and "ep.context_file_path" in options._config:
        model_path = Path(options._config["ep.context_file_path"])
    loaded: dict[tuple[Provider, bytes], Mapping[str, Executable]] = {}
    own_payload: dict[ir.Node, Mapping[str, Executable]] = {}
    with contextlib.ExitStack() as on_failure:
        mains = [node for node in nodes if node.attributes.get_int("main_context", 1)]
        for node in mains:
            payload = _payload(node, model_path, options)
            key = (owners[node], hashlib.sha256(payload).digest() if len(mains) > 1 else b"")
            try:
                _require_own_payload(node, owners[node], payload)
                if key not in loaded:
                    loaded[key] = owners[node].load_context(payload)
                    for executable in loaded[key].values():
                        on_failure.callback(executable.close)
            except ContextError as error:
                raise type(error)(f"EPContext node {node.name!r}: {error}") from None
            own_payload[node] = loaded[key]
        resolved = {}
        for node, owner in owners.items():
            payloads = (
                [own_payload[node]]
                if node in own_payload
                else [p for (o, _), p in loaded.items() if o is owner]
            )
            resolved[node] = (owner, _partition(node, payloads))
        yield resolved
        on_failure.pop_all()
    used = [executable for _, executable in resolved.values()]
    for executable in (e for partitions in loaded.values() for e in partitions.values() if e not in used):
        executable.close()


def _require_own_payload(node: ir.Node, provider: Provider, payload: memoryview) -> None:
    recorded = str(node.attributes.get_string("notes", ""))
    if recorded.startswith(DIGEST_NOTE) and recorded != DIGEST_NOTE + provider.context_digest(payload).hex():
        location = node.attributes["ep_cache_context"].value
        raise CorruptContext(f"{location!r} is not the payload that this model was compiled with")


def _owner(node: ir.Node, providers: Lineup) -> Provider:
    source = node.attributes.get_string("source", "")
    owners = [provider for provider in providers if provider.context_source == source]
    if not owners:
        names = ", ".join(provider.name for provider in providers)
        raise UnclaimedContext(
            f"EPContext node {node.name!r} has source {source!r}, which none of the providers ({names}) loads"
        )
    if len(owners) > 1:
        raise AmbiguousContextSource(
            f"providers {[owner.name for owner in owners]} all declare the source {source!r}"
        )
    return owners[0]


def _partition(node: ir.Node, payloads: Sequence[Mapping[str, Executable]]) -> Executable:
    name = node.attributes.get_string("partition_name", "")
    found = [partitions[name] for partitions in payloads if name in partitions]
    if len(found) != 1:
        holders = "several payloads hold" if found else "no payload of its source holds"
        raise DanglingContext(f"EPContext node {node.name!r} refers to partition {name!r}, which {holders}")
    return found[0]


def _payload(node: ir.Node, model_path: Path | None, options: SessionOptions) -> memoryview:
    attribute = node.attributes.get("ep_cache_context")
    if attribute is None or not attribute.value:
        raise MissingContext(f"EPContext node {node.name!r} has no ep_cache_context")
    content = attribute.value.encode() if isinstance(attribute.value, str) else attribute.value
    if node.attributes.get_int("embed_mode", 1):
        return memoryview(content)
    location = content.decode(errors="replace")
    mounted = options._mounts.get(location)
    if mounted is not None and not isinstance(mounted, str | Path):
        return memoryview(mounted).cast("B")
    if mounted is not None:
        path = Path(mounted)
    elif model_path is None:
        raise MissingContext(
            f"EPContext node {node.name!r} needs the file {location!r}, but the model came from memory: "
            "set ep.context_file_path to the model's path"
        )
    else:
        try:
            path = resolve_inside(model_path if model_path.exists() else model_path.parent, location)
        except UnsafePathError as error:
            raise UnsafeContextPath(f"EPContext node {node.name!r}: {error}") from None
    if not path.is_file():
        raise MissingContext(f"EPContext node {node.name!r}: the payload {path} does not exist")
    try:
        return map_file(path).data
    except ModelFileError as error:
        raise CorruptContext(f"EPContext node {node.name!r}: {error}") from None
