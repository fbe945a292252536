"""ONNX's own evaluator as a target."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import RuntimeContextError

from ..._cases.trial import Variation
from ..._errors import TargetUnavailable
from ..backend import Backend, Refusal, Script

# The evaluator reports some of its declared limits as RuntimeError, in these words.
_DECLINED = re.compile(r"No implementation for|is not (implemented|supported)|Unknown activation function")


class ReferenceBackend(Backend):
    def __init__(self, argument: str, options: dict[str, str]) -> None:
        super().__init__(argument, options)
        if options:
            raise TargetUnavailable("the reference takes no options")

    def describe(self) -> dict[str, str]:
        return {"onnx": onnx.__version__}

    def open(self, model: onnx.ModelProto, variation: Variation, folder: Path) -> Any:
        return ReferenceEvaluator(model)

    def classify(self, error: Exception) -> Refusal:
        missing = isinstance(error, ImportError | RuntimeContextError)
        return "unsupported" if missing or _DECLINED.search(str(error)) else super().classify(error)

    def script(self, model: onnx.ModelProto, variation: Variation) -> Script:
        return Script(
            imports=["from onnx.reference import ReferenceEvaluator"],
            opening=["session = ReferenceEvaluator(model)"],
        )
