"""What a provider implements. The session knows providers through these classes alone."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np

from modeleditor.internal import FIRST_DECIDING_INPUT

from .._errors import ContextNotSupported, EPFail, Fail, InvalidArgument, Unsupported
from .node import Node
from .settings import read_settings


class DeviceTensor(ABC):
    """A tensor in a device's memory, in ONNX's row-major byte layout. Freed with its last reference."""

    location: ClassVar[str]
    """The `location` of its provider."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    @abstractmethod
    def buffer(self) -> Any:
        """The device's own handle."""

    @property
    def identity(self) -> object:
        """The same object for tensors that share their memory."""
        return self.buffer

    def wait(self) -> None:  # noqa: B027 - optional
        """Return when the device has done all that was asked of it so far."""

    @abstractmethod
    def download(self) -> np.ndarray:
        """A copy on the host."""

    @abstractmethod
    def assign(self, source: np.ndarray | DeviceTensor) -> None:
        """Overwrite the contents with a tensor of the same type and shape."""

    @abstractmethod
    def dispose(self) -> None:
        """Give the memory back now. A buffer that the user owns is left alone."""


def on_host(value: Any) -> Any:
    return value.download() if isinstance(value, DeviceTensor) else value


@dataclass(frozen=True)
class Partition:
    """Nodes placed on one provider, sorted, with the shape arithmetic among them. No control flow."""

    name: str
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, np.ndarray]
    """The weights that the nodes read. They may be strided or unaligned, and are never to be written."""
    shape_inputs: frozenset[str] = frozenset()
    """Inputs that are results of shape arithmetic. They arrive as small host arrays."""


@dataclass(slots=True)
class RunContext:
    """What one run carries through every partition."""

    should_stop: Callable[[], bool] | None = None
    record: Callable[[Node, str, int, int, Mapping[str, Any]], None] | None = None
    """When profiling: takes a node, its provider, start and duration in `perf_counter_ns`, and details."""
    state: dict[Any, Any] = field(default_factory=dict)
    overwritable: Mapping[str, str] | None = None
    """For an output, the input whose tensor it is bound to. One partition reads that, and may update it."""

    def check_stop(self) -> None:
        if self.should_stop is not None and self.should_stop():
            raise Fail("the run was stopped: RunOptions.terminate is set")


class Executable(ABC):
    """A compiled partition. `run` may be called from several threads at once."""

    @abstractmethod
    def run(self, inputs: Sequence[Any], keep_on_device: Collection[int], context: RunContext) -> list[Any]:
        """Compute the outputs, leaving the inputs unchanged, but for the context's `overwritable`.

        An input is a host value (array, `Sequence`, dict or None) or any provider's `DeviceTensor`. The
        outputs whose positions are in `keep_on_device` may be device tensors; the rest are host values.
        No later run changes an output.
        """

    def capture(self, inputs: Sequence[DeviceTensor], outputs: Sequence[DeviceTensor]) -> Callable[[], None]:
        """Plan once, and return a call that recomputes `outputs` from what `inputs` then hold."""
        raise Unsupported("this provider cannot capture a graph")

    def close(self) -> None:  # noqa: B027 - optional
        """Free what the partition holds."""


def results_of(
    executable: Executable,
    inputs: Sequence[Any],
    keep: Collection[int],
    context: RunContext,
    names: Sequence[str],
) -> Iterable[tuple[str, Any]]:
    """Run it, and pair the results with their names."""
    results = executable.run(inputs, keep, context)
    if not isinstance(results, list | tuple) or len(results) != len(names):
        raise EPFail(
            f"{type(executable).__name__}.run must return a list with a result for each of {list(names)}"
        )
    return zip(names, results, strict=True)


class Provider(ABC):
    """One session's use of a backend. What it claims it computes rightly; the rest it declines."""

    name: ClassVar[str]
    onnxruntime_name: ClassVar[str]
    Settings: ClassVar[type | None] = None
    """A dataclass whose fields are its options. Without one, `options` are not checked."""
    option_spellings: ClassVar[Mapping[str, str | None]] = {}
    """Other names for its options, and with None those that it accepts to no effect."""
    location: ClassVar[str | None] = None
    """What an `OrtValue` in its device's memory is said to be in. A provider with one has `upload`."""
    device_types: ClassVar[tuple[str, ...]] = ()
    """What else a `device_type` may say for that location, beside the provider's name."""
    arithmetic: ClassVar[Literal["ieee", "wgsl"]] = "ieee"
    """Whose promises of accuracy the conformance suite holds it to."""
    context_source: ClassVar[str | None] = None
    """The `source` of the EPContext nodes that this provider writes and loads."""
    evaluates_shapes: ClassVar[bool] = False
    """Whether its partitions may hold shape arithmetic, which it was not asked to claim."""
    fixed_shapes: ClassVar[bool] = False
    """Whether `compile` is called for each set of input shapes, with all shapes worked out."""

    substitution: str | None = None
    """Set it in `__init__` if the backend took another device than was asked for. It counts as fallback."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        """Raise `InvalidArgument` for a bad option, and `ProviderUnavailable` if the backend cannot start."""
        self.options = dict(options)
        self.settings = self.read_options(options)

    @classmethod
    def read_options(cls, options: Mapping[str, Any]) -> Any:
        return cls.Settings and read_settings(cls.name, cls.Settings, cls.option_spellings, options)

    @classmethod
    def config_prefix(cls) -> str:
        """How the keys of the session's config entries begin that are options for this provider."""
        return f"ep.{cls.onnxruntime_name.lower()}."

    @classmethod
    def devices(cls) -> list[dict[str, Any]]:
        """Facts about each device that it could start on, best first. `software` is false for hardware."""
        return [{"software": True}]

    @classmethod
    def for_buffer(cls, buffer: Any) -> Self:
        """A provider on the device that has this buffer."""
        return cls({})

    @abstractmethod
    def decline(self, node: Node) -> str | None:
        """Why this provider does not compute the node, or None if it does."""

    @abstractmethod
    def compile(self, partition: Partition) -> Executable: ...

    def host_inputs(self, node: Node) -> Collection[int]:
        """Positions of the inputs whose values are read while planning, as they decide a shape."""
        count = len(node.inputs)
        return range(FIRST_DECIDING_INPUT.get(node.op_type, count), count) if self.fixed_shapes else ()

    def describe(self) -> dict[str, str]:
        """Facts about the device, for reports."""
        return {}

    def device_numbers(self) -> dict[str, int]:
        """The `device_id` and `vendor_id` by which onnxruntime's interface may name its device.

        An upload without a session passes its `device_id` as an option, unless that is 0.
        """
        return {}

    def upload(self, array: np.ndarray) -> DeviceTensor:
        """A copy in the device's memory. Raise `Unsupported` for a type that it cannot hold."""
        raise InvalidArgument(f"provider {self.name!r} has no device memory")

    def wrap(self, buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> DeviceTensor:
        """A tensor over a device buffer that the user owns."""
        raise InvalidArgument(f"provider {self.name!r} takes no buffers of yours")

    def save_context(self, partitions: Mapping[str, Executable]) -> bytes:
        """One payload for these compiled partitions, by name."""
        raise ContextNotSupported(f"provider {self.name!r} cannot save a compiled context")

    def context_digest(self, payload: memoryview) -> bytes:
        """Tells one payload from another. The context model records it, and runs no other."""
        return hashlib.sha256(payload).digest()

    def load_context(self, payload: memoryview) -> Mapping[str, Executable]:
        """The inverse of `save_context`. Raises `CorruptContext` or `IncompatibleContext`."""
        raise ContextNotSupported(f"provider {self.name!r} cannot load a compiled context")

    def close(self) -> None:  # noqa: B027 - optional
        """Free what the session took from the backend."""
