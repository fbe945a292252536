"""`backend:MODULE`: any implementation of `onnx.backend`."""

from __future__ import annotations

import pkgutil
import sys
import unittest
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ..._cases.folders import fed_inputs
from ..._cases.trial import Feeds, Variation
from ..._cases.variants import copy_model
from ..._errors import TargetUnavailable
from ..backend import Backend, Refusal, Script


def prepared(backend: Any, model: Any, device: str = "CPU", **options: str) -> Any:
    if hasattr(backend, "is_compatible") and not backend.is_compatible(model, device):
        raise NotImplementedError("the backend says that the model is not compatible")
    representation = backend.prepare(model, device, **options)

    def run(feeds: dict[str, Any]) -> list[Any]:
        names = [value.name for value in fed_inputs(model)]
        if len(feeds) > len(names):
            raise NotImplementedError("onnx.backend takes inputs by position, and so none with a default")
        outputs = representation.run([feeds[name] for name in names])
        if isinstance(outputs, dict):
            return [outputs[value.name] for value in model.graph.output]
        return list(outputs) if isinstance(outputs, list | tuple) else [outputs]

    return run


class StandardBackend(Backend):
    """`device` names one, and the other options go to `prepare`."""

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        try:
            self._backend = pkgutil.resolve_name(argument)
        except (ImportError, AttributeError, ValueError) as error:
            raise TargetUnavailable(f"cannot import {argument!r} from {Path.cwd()}: {error}") from None
        if not hasattr(self._backend, "prepare"):
            raise TargetUnavailable(
                f"{argument} has no `prepare`; name its class, as in backend:MODULE:CLASS"
            )
        device = options.get("device", "CPU")
        if hasattr(self._backend, "supports_device") and not self._backend.supports_device(device):
            raise TargetUnavailable(f"{argument} has no device {device!r}; name one with [device=...]")

    def describe(self) -> dict[str, str]:
        package = sys.modules[self.argument.partition(":")[0].partition(".")[0]]
        version = getattr(package, "__version__", None)
        return {"backend": self.argument} | ({"version": str(version)} if version else {})

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        return prepared(self._backend, copy_model(model), **self.options)

    def run(self, session: Any, feeds: Feeds, variation: Variation) -> list[Any]:
        return list(session(feeds))

    def classify(self, error: Exception) -> Refusal:
        # ONNX's BackendIsNotSupposedToImplementIt is a SkipTest, and onnxruntime has its own NotImplemented.
        is_declined = isinstance(error, unittest.SkipTest) or type(error).__name__ in (
            "NotImplemented",
            "Unsupported",
        )
        return "unsupported" if is_declined else super().classify(error)

    def script(self, model: ModelProto, variation: Variation) -> Script:
        options = f", **{self.options!r}" if self.options else ""
        return Script(
            imports=["import pkgutil", "import sys"],
            setup=['sys.path.insert(0, "")'],
            opening=[f"session = prepared(pkgutil.resolve_name({self.argument!r}), model{options})"],
            run="session({feeds})",
            helpers=[fed_inputs, prepared],
        )
