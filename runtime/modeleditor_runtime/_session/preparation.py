"""From a loaded model to a program: passes, placement, compilation."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Collection
from pathlib import Path

import onnx_ir as ir

from modeleditor.internal import is_random, printable, release_graph

from .. import _passes
from .._errors import FallbackDisabled, FallbackWarning, InvalidArgument
from .._graph.placement import NodePlacement, place
from .._interface.lineup import Lineup
from .._interface.provider import Provider
from .._log import INFO, VERBOSE, log
from .._options import SessionOptions
from .._passes.copying import node_name
from .._passes.rewriter import SessionRewriter
from .._program.context.reading import load_contexts
from .._program.context.writing import ContextWriter
from .._program.control_flow import ControlFlow
from .._program.partitioning import build_program
from .._program.program import Program
from .signature import describe

NO_FALLBACK = "session.disable_cpu_ep_fallback"
_NODES_NAMED = 8


class Prepared:
    """A program and what is known about it. Runs hold it, so it is closed only after the last has ended."""

    def __init__(
        self,
        source: ir.Model,
        providers: Lineup,
        options: SessionOptions,
        *,
        overridden: Collection[str] = (),
        path: Path | None = None,
        writer: ContextWriter | None = None,
    ) -> None:
        """`source` is left as it is. Initializers are constants, apart from the `overridden` ones."""
        forced = _forced_nodes(providers, options)
        if forced and (unknown := forced - {node_name(n, i) for i, n in enumerate(source.graph.all_nodes())}):
            raise InvalidArgument(f"force_cpu_nodes names nodes that the model lacks: {sorted(unknown)}")
        rewriter = SessionRewriter(source, overridden, providers, forced)
        model, graph = rewriter.model, rewriter.model.graph
        # A context model holds bodies as plain ONNX, so they must stay free of our fused operators.
        _passes.run_passes(rewriter, _enabled_passes(options), fuse_in_bodies=writer is None)
        placed = place(graph, providers, model.opset_imports, rewriter.forced_to_cpu)
        self.fallen = [entry.summary() for entry in placed.values() if entry.fell_back]
        if self.fallen and options._flag(NO_FALLBACK):
            raise FallbackDisabled(f"fallback to the CPU is disabled, but {self._fallback_message()}")

        with load_contexts(graph, providers, options, path) as contexts:
            prefix = options._config.get("ep.context_node_name_prefix", "")
            self.program, members = build_program(graph, placed, providers, contexts, prefix)
        self.placement = [
            placed[node].summary()
            if node in placed
            else NodePlacement(
                node.name or "", node.op_type, contexts[node][0].name, "compiled context", False
            )
            for node in graph.all_nodes()
        ]
        self.domains = [node.domain for node in graph.all_nodes()]
        self.outputs = [describe(*pair) for pair in zip(source.graph.outputs, graph.outputs, strict=True)]
        self.is_random = any(map(is_random, placed))
        self.is_compiled = bool(contexts)
        self.close = weakref.finalize(self, _close, self.program, providers)
        self.close.atexit = False
        try:
            if writer is not None:
                writer.write(model, source, self.program, members)
        except BaseException:
            self.close()
            raise
        finally:
            release_graph(graph)  # its functions are the source's

    def obstacle_to_capture(self, provider: Provider) -> str | None:
        steps = self.program.steps
        for step in steps:
            if step.on_host or isinstance(step.executable, ControlFlow):
                return f"{step.summary} runs on the host"
            if step.provider is not provider or provider.location is None:
                return f"{step.summary} does not run in the device memory of provider {provider.name!r}"
        return f"it runs in {len(steps)} parts" if len(steps) > 1 else None

    def report(self, options: SessionOptions) -> None:
        log(options, INFO, "%d nodes in %d steps", len(self.placement), len(self.program.steps))
        for entry in self.placement:
            log(options, VERBOSE, "%s %r on %s: %s", entry.op_type, entry.node, entry.provider, entry.reason)
        if self.fallen:
            warnings.warn(
                f"{self._fallback_message()}; see session.placement()", FallbackWarning, stacklevel=3
            )

    def _fallback_message(self) -> str:
        named = [f"{entry.op_type} {entry.node!r} ({entry.reason})" for entry in self.fallen[:_NODES_NAMED]]
        more = f" and {len(self.fallen) - len(named)} more" if len(self.fallen) > len(named) else ""
        return printable(f"these nodes can run only on the CPU: {', '.join(named)}{more}")


def _close(program: Program, providers: Lineup) -> None:
    """Takes the providers only so that they outlive the program."""
    program.close()


def _forced_nodes(providers: Lineup, options: SessionOptions) -> frozenset[str]:
    names = providers.session_options.get("force_cpu_nodes", ())
    listed = names.splitlines() if isinstance(names, str) else names
    return frozenset([*listed, *options._config.get("session.force_cpu_nodes", "").splitlines()]) - {""}


def disabled_passes(options: SessionOptions) -> frozenset[str]:
    disabled = {name.strip() for name in options._config.get("session.disabled_passes", "").split(",")} - {""}
    if unknown := disabled.difference(_passes.NAMES):
        raise InvalidArgument(f"there is no pass {sorted(unknown)}; there are: {', '.join(_passes.NAMES)}")
    return frozenset(disabled)


def _enabled_passes(options: SessionOptions) -> frozenset[str]:
    return frozenset(_passes.passes_at(int(options.graph_optimization_level))) - disabled_passes(options)
