"""What a kind of target implements. A backend lives in the worker process, and may crash or hang there."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._cases.trial import KERNEL_CHOICES, Feeds, Variation

if TYPE_CHECKING:
    from onnx import ModelProto

THREADS_VARIABLE = "MODELEDITOR_TARGET_THREADS"
Arithmetic = Literal["ieee", "wgsl"]
Refusal = Literal["unsupported", "error", "crash", "timeout"]


class Placement(NamedTuple):
    node: str
    op_type: str
    provider: str
    reason: str = ""
    fell_back: bool = False


@dataclass
class Outcome:
    """What came of one run. `verdict` is None when the outputs are there to be judged.

    With "fell_back" the outputs are there too. "wrong" stands for a broken promise, such as a changed input.
    """

    outputs: list[Any] | None = None
    verdict: Literal["wrong", "error", "crash", "timeout", "unsupported", "fell_back"] | None = None
    message: str = ""
    symptom: str = ""
    placement: list[Placement] = field(default_factory=list)
    variation: Variation = field(default_factory=Variation)
    """The part of the requested variation that the target applied."""
    spent: bool = False
    """The trial left the target unfit for another, so its worker must be replaced."""


@dataclass
class Script:
    """A target's part of a reproducer script, which has already imported numpy as `np`, and `onnx`."""

    opening: list[str]
    """Statements that make `session` from `model`."""
    imports: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    """Statements that run once, however many sessions are made."""
    run: str = "session.run(None, {feeds})"
    helpers: list[Callable[..., Any]] = field(default_factory=list)
    """Functions whose source the script needs."""


class NotApplicable(Exception):
    """The target documents that it cannot apply the named field of the variation to this model."""


class Backend(ABC):
    arithmetic: Arithmetic = "ieee"

    def __init__(self, argument: str, options: dict[str, str]) -> None:
        """Start the target, or raise `TargetUnavailable` with the remedy. `argument` follows the colon."""
        self.argument = argument
        self.options = options

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """Versions and devices, for the report."""

    @abstractmethod
    def open(self, model: ModelProto, variation: Variation, folder: Path) -> Any:
        """Make a session. Files go into `folder`, which is empty."""

    @abstractmethod
    def script(self, model: ModelProto, variation: Variation) -> Script:
        """Python that does what `open` and `run` do, without this package."""

    def applicable(self, model: ModelProto, variation: Variation) -> Variation:
        """The variation less what this target cannot do. Fed weights, warm-ups and neighbours suit all."""
        variation = variation.without("optimization", "cpu_nodes", "reload", "location", "context")
        variation = variation.without(*KERNEL_CHOICES)
        return variation if variation.storage == "fed" else variation.without("storage")

    def run(self, session: Any, feeds: Feeds, variation: Variation) -> list[Any]:
        return list(session.run(None, feeds))

    def placement(self, session: Any, model: ModelProto, variation: Variation) -> list[Placement]:
        return []

    def classify(self, error: Exception) -> Refusal:
        """The verdict for an exception. After "crash", which covers a lost device, the worker is replaced."""
        return "unsupported" if isinstance(error, NotImplementedError) else "error"

    def wording(self, error: Exception) -> str:
        """The message. Errors are told apart by its first line."""
        return f"{type(error).__name__}: {error}"

    def close(self, session: Any) -> None:  # noqa: B027 - optional
        """Free a session."""

    def is_usable(self) -> bool:
        """False if the last trial left the target unfit for another."""
        return True

    def shut_down(self) -> None:  # noqa: B027 - optional
        """Free what the backend itself holds."""


def probe_model(size: int = 1) -> ModelProto:
    """`y = Relu(x)`, which any target that works can run."""
    from onnx.parser import parse_model

    graph = f"probe (float[{size}] x) => (float[{size}] y) {{ y = Relu(x) }}"
    return parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}')
