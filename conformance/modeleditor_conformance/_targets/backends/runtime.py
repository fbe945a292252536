"""The providers of modeleditor's own runtime as targets."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from onnx import ModelProto, TensorProto

import modeleditor_runtime as rt
from modeleditor_runtime.internal import declared_options
from modeleditor_runtime.providers import find_provider, register_provider

from ..._cases.trial import KERNEL_CHOICES, Feeds, Variation
from ..._errors import TargetUnavailable
from ..backend import THREADS_VARIABLE, NotApplicable, Placement, Refusal, Script, probe_model
from . import recipes
from .sessions import Preparation, SessionBackend, forced_node_names

_ON_DEVICE = {
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BOOL),
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
}


class RuntimeBackend(SessionBackend):
    api = rt
    alias = "rt"

    def __init__(self, argument: str, options: dict[str, str], provider_class: Any = None) -> None:
        super().__init__(argument, options)
        self.provider_class = provider_class
        try:
            self.kind = register_provider(provider_class) if provider_class else find_provider(argument)
        except rt.Error as error:
            raise TargetUnavailable(str(error)) from None
        self.provider, self.arithmetic = self.kind.name, self.kind.arithmetic
        self.declared = declared_options(self.kind.Settings).keys()
        if "threads" in self.declared and THREADS_VARIABLE in os.environ:
            self.options.setdefault("threads", os.environ[THREADS_VARIABLE])
        self.facts = self._probe()

    def _probe(self) -> dict[str, str]:
        """Start the provider once, so that one that cannot start is never mistaken for its fallback."""
        options = self.session_options(Variation())
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(self.provider != "cpu")))
        try:
            session = rt.InferenceSession(probe_model(), options, [(self.provider, self.options)])
        except rt.FallbackDisabled:
            return {}
        except rt.Error as error:
            raise TargetUnavailable(str(error)) from None
        facts = dict(next(iter(session.describe_providers().values())))
        session.close()
        return facts

    def describe(self) -> dict[str, str]:
        return {"modeleditor": metadata.version("modeleditor"), **{k: str(v) for k, v in self.facts.items()}}

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        # An option in the target's brackets wins.
        choices = self.declared - self.options.keys()
        variation = super().applicable(model, variation).without(*set(KERNEL_CHOICES) - choices)
        if self.provider == "cpu":
            variation = variation.without("cpu_nodes")
        if variation.storage == "mounted":
            variation = variation.without("reload")
        if self.kind.context_source is None:
            variation = variation.without("context")
        values = (*model.graph.input, *model.graph.output)
        if self.kind.location is None or any(
            value.type.tensor_type.elem_type not in _ON_DEVICE for value in values
        ):
            return variation.without("location")
        return variation.without("cpu_nodes") if variation.location == "captured" else variation

    def providers(self, variation: Variation) -> list[tuple[str, dict[str, str]]]:
        capture = {"enable_graph_capture": "1"} if variation.location == "captured" else {}
        return [(self.provider, self._options(variation) | capture)]

    def _options(self, variation: Variation) -> dict[str, str]:
        changes = variation.changes()
        return {name: changes[name] for name in KERNEL_CHOICES if name in changes} | self.options

    def steps(self, model: ModelProto, variation: Variation) -> list[Preparation]:
        steps = self.storage_steps(model, variation)
        if variation.storage in ("memory", "reference"):
            steps.append(Preparation(recipes.weights_in_arrays, (variation.storage == "reference",)))
        if variation.reload:
            steps.append(Preparation(recipes.saved_by_editor))
        if variation.context != "none":
            providers = [(self.provider, self._options(variation))]
            forced = forced_node_names(model, variation)
            steps.append(
                Preparation(recipes.compiled_to_context, (providers, variation.context == "embedded", forced))
            )
        return steps

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        options = self.session_options(variation)
        if variation.cpu_nodes:
            options.add_session_config_entry("session.force_cpu_nodes", _forced(model, variation))
        try:
            source = self.prepare(model, variation, options, folder)
        except rt.ContextNotSupported as error:
            raise NotApplicable("context") from error
        with _unless_capture_is_refused(variation):
            return rt.InferenceSession(source, options, self.providers(variation))

    def run(self, session: Any, feeds: Feeds, variation: Variation) -> list[Any]:
        if _is_replayed(variation):
            return recipes.run_until_replayed(session, feeds)
        if variation.location == "host":
            return super().run(session, feeds, variation)
        with _unless_capture_is_refused(variation):
            return recipes.run_on_device(session, feeds, self.provider)

    def placement(self, session: Any, model: ModelProto, variation: Variation) -> list[Placement]:
        return [
            Placement(p.node, p.op_type, p.provider, p.reason or "", p.fell_back) for p in session.placement()
        ]

    def classify(self, error: Exception) -> Refusal:
        return "crash" if isinstance(error, rt.DeviceLost) else super().classify(error)

    def close(self, session: Any) -> None:
        vars(session).pop("bound", None)
        session.close()

    def script(self, model: ModelProto, variation: Variation) -> Script:
        script = self.preparing_script(model, variation)
        if self.provider_class:
            module, _, attribute = self.argument.partition(":")
            script.imports += ["import sys", "from modeleditor_runtime.providers import register_provider"]
            script.setup = [
                'sys.path.insert(0, "")',
                f"import {module}",
                f"register_provider({module}.{attribute})",
            ]
        if variation.cpu_nodes:
            entry = f'"session.force_cpu_nodes", {_forced(model, variation)!r}'
            script.opening.insert(1, f"options.add_session_config_entry({entry})")
        script.opening.append(f"session = rt.InferenceSession(model, options, {self.providers(variation)!r})")
        if _is_replayed(variation):
            script.helpers.append(recipes.run_until_replayed)
            script.run = "run_until_replayed(session, {feeds})"
        elif variation.location != "host":
            script.helpers.append(recipes.run_on_device)
            script.run = "run_on_device(session, {feeds}, device)"
            script.opening.append(f"device = {self.provider!r}")
        return script


def _is_replayed(variation: Variation) -> bool:
    return variation.warmup and variation.compiled_kernels == "always" and variation.location == "host"


def _forced(model: ModelProto, variation: Variation) -> str:
    return "\n".join(forced_node_names(model, variation))


@contextlib.contextmanager
def _unless_capture_is_refused(variation: Variation) -> Iterator[None]:
    """Capture refuses control flow, nodes on the CPU and data-dependent shapes, and says so."""
    try:
        yield
    except (rt.Unsupported, rt.InvalidArgument, rt.Fail) as error:
        if variation.location == "captured" and "captur" in str(error).lower():
            raise NotApplicable("location") from error
        raise
