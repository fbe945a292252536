"""`module:callable` targets, and the plugins that name one."""

from __future__ import annotations

import pkgutil
import sys
from pathlib import Path
from typing import Any

from onnx import ModelProto

from ..._cases.trial import Variation
from ..._cases.variants import copy_model
from ..._errors import TargetUnavailable
from ..backend import Backend, Placement, Script


def backend_for(reference: str, options: dict[str, str]) -> Backend:
    try:
        named = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise TargetUnavailable(f"cannot import {reference!r} from {Path.cwd()}: {error}") from None
    if not callable(named):
        raise TargetUnavailable(f"{reference!r} is a {type(named).__name__}, which cannot be called")
    runtime = sys.modules.get("modeleditor_runtime.providers")
    if runtime and isinstance(named, type) and issubclass(named, runtime.Provider):
        from .runtime import RuntimeBackend

        return RuntimeBackend(reference, options, named)
    return FactoryBackend(reference, options, named)


class FactoryBackend(Backend):
    """Calls `factory(model, **options)`, which returns an object with `run(None, feeds)`."""

    def __init__(self, argument: str, options: dict[str, str], factory: Any) -> None:
        super().__init__(argument, options)
        self.factory = factory
        self.arithmetic = "wgsl" if getattr(factory, "arithmetic", None) == "wgsl" else "ieee"

    def describe(self) -> dict[str, str]:
        package = sys.modules[self.argument.partition(":")[0].partition(".")[0]]
        version = getattr(package, "__version__", None)
        return {"callable": self.argument} | ({"version": str(version)} if version else {})

    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        return self.factory(copy_model(model), **self.options)

    def placement(self, session: Any, model: ModelProto, variation: Variation) -> list[Placement]:
        reason = getattr(session, "fell_back", None)
        return [Placement("", "the model", "a fallback", str(reason), True)] if reason else []

    def close(self, session: Any) -> None:
        if hasattr(session, "close"):
            session.close()

    def script(self, model: ModelProto, variation: Variation) -> Script:
        module, _, attribute = self.argument.partition(":")
        options = f", **{self.options!r}" if self.options else ""
        return Script(
            imports=["import sys"],
            setup=['sys.path.insert(0, "")', f"import {module}"],
            opening=[f"session = {module}.{attribute}(model{options})"],
        )
