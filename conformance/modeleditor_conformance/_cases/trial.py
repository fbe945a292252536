"""One model, its inputs, and the circumstances in which a target runs them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    from onnx import ModelProto

Feeds = dict[str, Any]
Storage = Literal["inline", "memory", "reference", "external", "mounted", "fed"]

KERNEL_CHOICES = ("compiled_kernels", "kernel_family")
"""The fields of a `Variation` that are options, for the providers that declare them."""


@dataclass(frozen=True, kw_only=True)
class Variation:
    """Circumstances that must not change a model's result. A target applies those that it can."""

    storage: Storage = "inline"
    """Where the weights live: in the model, in the caller's arrays, behind address markers, in a file
    beside the model, in a buffer that stands for that file, or among the inputs."""
    optimization: Literal["all", "basic", "none"] = "all"
    cpu_nodes: tuple[int, ...] = ()
    """Positions of the nodes that are forced onto the CPU, which splits the graph between providers."""
    reload: bool = False
    """The model is saved and loaded again first."""
    warmup: bool = False
    """The session also runs other inputs, before and after."""
    neighbour: bool = False
    """A session of a nearly identical model is run first and stays alive."""
    location: Literal["host", "device", "captured"] = "host"
    """Where inputs and outputs live. "captured" is on the device, with the run recorded and replayed."""
    context: Literal["none", "embedded", "file"] = "none"
    """The model is compiled into an EPContext model, which is what runs."""
    compiled_kernels: Literal["auto", "always", "never"] = "auto"
    """The CPU provider's option. By itself it runs NumPy on small operands, and compiled code on large."""
    kernel_family: Literal["auto", "software", "hardware"] = "auto"
    """The WebGPU provider's option. By itself it runs only the family meant for its adapter."""

    def changes(self) -> dict[str, Any]:
        """The fields that differ from a plain run."""
        values = ((f.name, getattr(self, f.name), f.default) for f in dataclasses.fields(self))
        return {name: value for name, value, default in values if value != default}

    def without(self, *names: str) -> Variation:
        return Variation(**{name: value for name, value in self.changes().items() if name not in names})


@dataclass(frozen=True, eq=False)
class Trial:
    """All that a target needs for one verdict."""

    model: ModelProto
    feeds: Feeds
    variation: Variation = field(default_factory=Variation)
    warmup_feeds: Feeds | None = None
    """Inputs of other shapes for a warm-up. Without them it uses other values of the same shapes."""
    earlier: tuple[tuple[ModelProto, Feeds], ...] = ()
    """Models that run first in the same process, for faults that need a history."""

    def chunks(self) -> Iterator[bytes]:
        """The inputs' contents, for a digest."""

        def of(value: Any) -> Iterator[bytes]:
            if isinstance(value, list):
                for item in value:
                    yield from of(item)
            elif isinstance(value, np.ndarray):
                yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
            else:
                yield repr(value).encode()

        return of(list(self.feeds.values()))

    def operand(self, name: str) -> Any:
        """The value of an input or an initializer, or None for any other name."""
        from onnx import numpy_helper

        weights = (numpy_helper.to_array(t) for t in self.model.graph.initializer if t.name == name)
        return self.feeds[name] if name in self.feeds else next(weights, None)
