"""onnxruntime's execution providers as targets."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from onnx import ModelProto, helper

from ..._cases.trial import KERNEL_CHOICES, Feeds, Variation
from ..._cases.variants import all_nodes, movable_weights
from ..._errors import TargetUnavailable
from ..backend import THREADS_VARIABLE, Placement, Refusal, Script, probe_model
from . import recipes
from .sessions import Preparation, SessionBackend, forced_node_names

_CPU = "CPUExecutionProvider"
_WEBGPU = "WebGpuExecutionProvider"
_SOFTWARE_ADAPTER = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"
_INSTALL = "pip install onnxruntime onnxruntime-ep-webgpu"
_PACKED_TYPE = re.compile(r"\((bfloat16|float[468]|u?int[24]\b)")

# onnxruntime reports most of its declared limits as plain failures, in these words.
_DECLINED = re.compile(
    r"NOT_IMPLEMENTED|not (yet |currently )?(supported|implemented)|unsupported"
    r"|(does not|doesn't|do not) support"
    r"|only support|supports? only|only [^.]* (is|are) (currently )?supported|No Op registered"
    r"|is not a registered function/op|\*guarantees\* support|No corresponding Numpy type"
    r"|not currently registered or supported|Provider type for .* is not set"
    r"|can't be converted to MLDataType",
    re.IGNORECASE,
)
_DEVICE_LOST = re.compile(r"device (is |was )?lost|DeviceLost", re.IGNORECASE)


class OrtBackend(SessionBackend):
    alias = "ort"

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        try:
            import onnxruntime
        except ImportError:
            raise TargetUnavailable(f"onnxruntime is not installed: {_INSTALL}") from None
        self.api = onnxruntime
        onnxruntime.set_default_logger_severity(3)
        self.provider = argument if argument.endswith("ExecutionProvider") else f"{argument}ExecutionProvider"
        self.arithmetic = "wgsl" if self.provider == _WEBGPU else "ieee"
        self.library = self.options.pop("library", None)
        self.device = None
        if self.library or self.provider not in onnxruntime.get_available_providers():
            self.device = self._plugin_device()
        # While one session lives, a provider keeps its device and its compiled shaders.
        self.first_session = self.open(probe_model(), Variation(), Path())
        if self.provider not in self.first_session.get_providers():
            raise TargetUnavailable(f"onnxruntime could not start {self.provider}")

    def _plugin_device(self) -> Any:
        if not self.library and self.provider != _WEBGPU:
            available = ", ".join(self.api.get_available_providers())
            raise TargetUnavailable(
                f"this onnxruntime has no {self.provider}, only {available}. For a plugin, add [library=PATH]"
            )
        library = self.library
        if not library:
            try:
                import onnxruntime_ep_webgpu
            except ImportError:
                raise TargetUnavailable(f"onnxruntime's WebGPU plugin is not installed: {_INSTALL}") from None
            os.environ.setdefault(_SOFTWARE_ADAPTER, "1")
            library = onnxruntime_ep_webgpu.get_library_path()
        self.api.register_execution_provider_library(self.provider, library)
        for device in self.api.get_ep_devices():
            if device.ep_name == self.provider:
                return device
        raise TargetUnavailable(f"{library} offers no device for {self.provider}")

    def describe(self) -> dict[str, str]:
        facts = {"onnxruntime": self.api.__version__, "provider": self.provider}
        if self.device:
            facts["plugin"] = self.device.ep_metadata.get("version", "")
            facts["device"] = f"{self.device.device.vendor} {self.device.device.type.name}"
        return facts

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        variation = super().applicable(model, variation).without("location", "context", *KERNEL_CHOICES)
        if variation.storage == "reference":
            variation = variation.without("storage")
        if self.provider != _WEBGPU:
            variation = variation.without("cpu_nodes")
        # A model saved after other providers' layout changes is documented not to be portable.
        if self.provider != _CPU or variation.storage not in ("inline", "fed"):
            variation = variation.without("reload")
        return variation

    def steps(self, model: ModelProto, variation: Variation) -> list[Preparation]:
        if variation.storage == "memory":
            return [Preparation(recipes.weights_in_ort_values, (movable_weights(model),))]
        return (
            [Preparation(recipes.saved_by_onnxruntime)]
            if variation.reload
            else self.storage_steps(model, variation)
        )

    def provider_options(self, model: ModelProto, variation: Variation) -> dict[str, str]:
        forced = forced_node_names(model, variation)
        return self.options | ({"forceCpuNodeNames": "\n".join(forced)} if forced else {})

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        options = self.session_options(variation)
        options.log_severity_level = 4
        options.intra_op_num_threads = int(os.environ.get(THREADS_VARIABLE, 0))
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        source = self.prepare(model, variation, options, folder)
        source = source.SerializeToString() if isinstance(source, ModelProto) else source
        providers = None
        if self.device:
            options.add_provider_for_devices([self.device], self.provider_options(model, variation))
        else:
            providers = [(self.provider, self.provider_options(model, variation))]
        return self.api.InferenceSession(source, options, providers, enable_fallback=0)

    def run(self, session: Any, feeds: Feeds, variation: Variation) -> list[Any]:
        if any(_PACKED_TYPE.search(value.type) for value in (*session.get_inputs(), *session.get_outputs())):
            return recipes.run_with_packed_types(session, feeds)
        return super().run(session, feeds, variation)

    def placement(self, session: Any, model: ModelProto, variation: Variation) -> list[Placement]:
        expected_on_cpu = _shape_arithmetic(model) | set(forced_node_names(model, variation))
        return [
            Placement(
                node.name,
                node.op_type,
                part.ep_name,
                fell_back=part.ep_name != self.provider
                and node.name not in expected_on_cpu
                and not node.op_type.startswith("Memcpy"),
            )
            for part in session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]

    def classify(self, error: Exception) -> Refusal:
        if _DEVICE_LOST.search(str(error)):
            return "crash"
        return "unsupported" if _DECLINED.search(str(error)) else super().classify(error)

    def script(self, model: ModelProto, variation: Variation) -> Script:
        script = self.preparing_script(model, variation)
        is_path = variation.reload or variation.storage == "external"
        source = "model" if is_path else "model.SerializeToString()"
        options = self.provider_options(model, variation)
        if self.device:
            library = repr(self.library)
            if not self.library:
                library = "onnxruntime_ep_webgpu.get_library_path()"
                script.imports += ["import onnxruntime_ep_webgpu", "import os"]
                script.setup.append(f'os.environ.setdefault("{_SOFTWARE_ADAPTER}", "1")')
            script.setup += [
                f"ort.register_execution_provider_library({self.provider!r}, {library})",
                f"device = next(d for d in ort.get_ep_devices() if d.ep_name == {self.provider!r})",
            ]
            script.opening += [
                f"options.add_provider_for_devices([device], {options!r})",
                f"session = ort.InferenceSession({source}, options)",
            ]
        else:
            provider = (self.provider, options) if options else self.provider
            script.opening.append(f"session = ort.InferenceSession({source}, options, [{provider!r}])")
        types = (value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output))
        if any(_PACKED_TYPE.search(f"({helper.tensor_dtype_to_np_dtype(t).name})") for t in types if t):
            script.helpers.append(recipes.run_with_packed_types)
            script.run = "run_with_packed_types(session, {feeds})"
        return script


def _shape_arithmetic(model: ModelProto) -> set[str]:
    """The nodes that compute on shapes alone, which onnxruntime keeps on the CPU by design."""
    constants = {tensor.name for tensor in model.graph.initializer} | {""}
    shapes: set[str] = set()
    names = set()
    for node in all_nodes(model.graph):
        if node.op_type == "Constant":
            constants.update(node.output)
        elif node.op_type in ("Shape", "Size") or (
            shapes.intersection(node.input)
            and all(name in shapes or name in constants for name in node.input)
        ):
            shapes.update(node.output)
            names.add(node.name)
    return names
