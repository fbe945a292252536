"""An `onnx.backend` adapter. The device "CPU" is the CPU provider; "GPU" and "WEBGPU" are WebGPU alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._errors import InvalidArgument, Unsupported
from ._interface.catalogue import get_available_providers
from ._options import SessionOptions
from ._session.preparation import NO_FALLBACK
from ._session.session import InferenceSession

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]

_PROVIDERS = {
    "CPU": "CPUExecutionProvider",
    "GPU": "WebGpuExecutionProvider",
    "WEBGPU": "WebGpuExecutionProvider",
}


# Keywords may set the other options. These write files, which onnxruntime's backend forbids too.
_WRITING_OPTIONS = ("enable_profiling", "optimized_model_filepath", "profile_file_prefix")


def _provider(device: str | None) -> str:
    device = device or "CPU"
    return _PROVIDERS.get(device.partition(":")[0].upper(), device)


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            arguments = self.session.get_inputs() + self.session.get_overridable_initializers()
            inputs = dict(zip((argument.name for argument in arguments), values, strict=False))
        names = [output.name for output in self.session.get_outputs()]
        return base.namedtupledict("Outputs", names)(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _provider(device) == _PROVIDERS["CPU"] or _provider(device) in get_available_providers()

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except Unsupported:
            return False
        return True

    @classmethod
    def prepare(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> BackendRep:
        """Takes what a session does, a session, or its own result. Keywords set `SessionOptions` fields."""
        if isinstance(model, BackendRep | InferenceSession):
            return model if isinstance(model, BackendRep) else BackendRep(model)
        options = SessionOptions()
        for name, value in kwargs.items():
            if name in _WRITING_OPTIONS:
                raise InvalidArgument(f"the backend does not set {name}: pass it a session that has it")
            if name in options.__dataclass_fields__:
                setattr(options, name, value)
        options.add_session_config_entry(NO_FALLBACK, "1")
        return BackendRep(
            InferenceSession(model, options, [(_provider(device), kwargs.get("provider_options", {}))])
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "node", declared, [onnx.ValueInfoProto(name=name) for name in node.output if name]
        )
        newest = 1 if node.domain else onnx.defs.onnx_opset_version()
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))]
        )
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
