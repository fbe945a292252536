"""Where a program's nodes and values are, in onnxruntime's terms."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from .._interface.lineup import Lineup
from .._interface.provider import Provider
from .preparation import Prepared
from .values.devices import OrtEpDevice, OrtMemoryInfo, ep_device


@dataclass(frozen=True)
class OrtEpAssignedNode:
    name: str
    domain: str
    op_type: str


@dataclass(frozen=True)
class OrtEpAssignedSubgraph:
    ep_name: str
    _nodes: tuple[OrtEpAssignedNode, ...]

    def get_nodes(self) -> list[OrtEpAssignedNode]:
        return list(self._nodes)


def assigned_subgraphs(prepared: Prepared, providers: Lineup) -> list[OrtEpAssignedSubgraph]:
    """One for each stretch of nodes on the same provider."""
    names = {provider.name: provider.onnxruntime_name for provider in providers}
    entries = zip(prepared.placement, prepared.domains, strict=True)
    return [
        OrtEpAssignedSubgraph(
            names[provider],
            tuple(OrtEpAssignedNode(entry.node, domain, entry.op_type) for entry, domain in run),
        )
        for provider, run in itertools.groupby(entries, lambda pair: pair[0].provider)
    ]


def homes(prepared: Prepared, providers: Lineup, names: Iterable[str]) -> list[Provider]:
    """The provider that makes each value, or that first reads an input."""
    first = {
        name: providers.host if step.on_host else step.provider
        for step in reversed(prepared.program.steps)
        for name in (*step.inputs, *step.outputs)
    }
    return [first.get(name, providers.host) for name in names]


def memory_info_of(provider: Provider) -> OrtMemoryInfo:
    return OrtMemoryInfo._of(provider.location, provider.device_numbers().get("device_id", 0))


def ep_device_of(provider: Provider) -> OrtEpDevice:
    return ep_device(type(provider), provider.devices()[provider.device_numbers().get("device_id", 0)])
