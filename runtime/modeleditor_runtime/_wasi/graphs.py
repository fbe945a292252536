"""Graphs and their execution contexts: what wasi-nn means, in whichever form it is called."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import FallbackWarning, ProviderUnavailable
from .._interface.lineup import ProviderRequest
from .._options import SessionOptions
from .._session.preparation import NO_FALLBACK
from .._session.session import InferenceSession
from .failures import Failure
from .holdings import Holdings
from .recording import Recorder, Recording
from .screening import screen
from .tensors import MOST_AXES, Tensor

SessionFactory = Callable[[bytes | Path, str], Any]
"""From a model and the guest's execution target to a session with onnxruntime's API."""

_FOR_TARGET = {"cpu": "cpu", "gpu": "webgpu"}


class Graph:
    def __init__(self, session: Any, recording: Recording | None) -> None:
        self.session, self.recording = session, recording
        self.inputs, self.outputs = list(session.get_inputs()), list(session.get_outputs())
        self.settable = [*self.inputs, *getattr(session, "get_overridable_initializers", list)()]


class Context:
    def __init__(self, graph: Graph, holdings: Holdings) -> None:
        self._graph, self._holdings = graph, holdings
        self._inputs: dict[str, tuple[Tensor, np.ndarray]] = {}
        self._outputs: dict[str, Tensor | Failure] | None = None

    def set_input(self, key: str | int, tensor: Tensor) -> None:
        declared = _named(self._graph.settable, key, "input")
        # After a failure, the next run must not quietly use the old value.
        self._inputs.pop(declared.name, None)
        self._inputs[declared.name] = tensor, tensor.as_input(declared)

    def compute(self) -> None:
        graph, self._outputs = self._graph, None
        if missing := [declared.name for declared in graph.inputs if declared.name not in self._inputs]:
            raise Failure("invalid-argument", f"these inputs are missing: {', '.join(missing)}")
        feeds = {x.name: self._inputs[x.name][1] for x in graph.settable if x.name in self._inputs}
        if graph.recording is not None:
            graph.recording.add(feeds)
        outputs: dict[str, Tensor | Failure] = {}
        for declared, value in zip(graph.outputs, graph.session.run(None, feeds), strict=True):
            try:
                outputs[declared.name] = tensor = Tensor.from_output(declared.name, value)
            except Failure as failure:
                outputs[declared.name] = Failure(failure.code, failure.message)
            else:
                self._holdings.charge(tensor, len(tensor.data))
        self._outputs = outputs

    def output(self, key: str | int) -> Tensor:
        name = _named(self._graph.outputs, key, "output").name
        if self._outputs is None:
            raise Failure("invalid-argument", f"output {name!r} has not been computed")
        if isinstance(found := self._outputs[name], Failure):
            raise Failure(found.code, found.message)
        return found

    def compute_from(self, inputs: Sequence[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
        """In one call, which leaves nothing behind."""
        once = Context(self._graph, self._holdings)
        for count, (name, tensor) in enumerate(inputs, 1):
            once.set_input(name, tensor)
            if len(once._inputs) < count:
                raise Failure("invalid-argument", f"input {name!r} is given twice")
        once.compute()
        return [(declared.name, once.output(declared.name)) for declared in self._graph.outputs]


def _named(declared: Sequence[Any], key: str | int, kind: str) -> Any:
    """A position also serves as a name, as in wasmtime's own host."""
    by_key = {str(position): item for position, item in enumerate(declared)}
    if isinstance(key, str):
        by_key.update((item.name, item) for item in declared)
    if str(key) not in by_key:
        names = ", ".join(item.name for item in declared)
        raise Failure("invalid-argument", f"the model has no {kind} {key!r}; it has: {names}")
    return by_key[str(key)]


@dataclass
class Service:
    holdings: Holdings
    models: Mapping[str, Path]
    provider: ProviderRequest | None
    session_factory: SessionFactory | None
    fallback: bool
    recorder: Recorder | None
    _by_name: dict[str, Graph] = field(default_factory=dict)
    _from_bytes: weakref.WeakSet[Graph] = field(default_factory=weakref.WeakSet)

    def tensor(self, dimensions: Sequence[int], kind: str, data: np.ndarray | Failure) -> Tensor:
        try:
            if isinstance(data, Failure):
                raise data
            if len(dimensions) > MOST_AXES:
                raise Failure("too-large", f"a tensor has at most {MOST_AXES} dimensions")
            self.holdings.charge(tensor := Tensor(dimensions, kind, data), len(data))
        except Failure as failure:
            return Tensor(dimensions[:MOST_AXES], kind, np.empty(0, np.uint8), Failure(*failure.args))
        return tensor

    def load(self, builders: Sequence[bytes], encoding: str, target: str) -> Graph:
        if encoding not in ("onnx", "autodetect"):
            raise Failure("invalid-encoding", f"this host loads onnx, not {encoding}")
        if len(builders) != 1:
            raise Failure("invalid-argument", f"an ONNX model is one builder, not {len(builders)}")
        (data,), limits = builders, self.holdings.limits
        if len(self._from_bytes) >= limits.graphs:
            raise Failure("too-large", f"the guest would hold more than {limits.graphs:,} graphs")
        self.holdings.require_room(len(data), handles=1)
        screen(data, limits.memory)
        graph = self._open(data, target)
        self.holdings.charge(graph, len(data))
        self._from_bytes.add(graph)
        return graph

    def load_by_name(self, name: str) -> Graph:
        if name not in self.models:
            raise Failure(
                "not-found", f"no model is named {name!r}; there are: {', '.join(self.models) or 'none'}"
            )
        if name not in self._by_name:
            path = self.models[name]
            try:
                self._by_name[name] = self._open(path, "cpu")
            except Exception as error:
                # Where the host keeps its files is not the guest's to know.
                error.args = (str(error).replace(str(path), name).replace(f"{path.parent}{os.sep}", ""),)
                raise
        return self._by_name[name]

    def close(self) -> None:
        self.holdings.clear()
        self._by_name.clear()

    def _open(self, model: bytes | Path, target: str) -> Graph:
        session = (self.session_factory or self._session)(model, target)
        graph = Graph(session, self.recorder.of(model) if self.recorder else None)
        if self.session_factory is None:
            weakref.finalize(graph, session.close).atexit = False
        return graph

    def _session(self, model: bytes | Path, target: str) -> InferenceSession:
        provider = self.provider or os.environ.get("MODELEDITOR_PROVIDER") or _FOR_TARGET.get(target)
        if provider is None:
            reason = f"no provider serves the execution target {target}"
            if not self.fallback:
                raise ProviderUnavailable(reason)
            warnings.warn(f"falling back: {reason}", FallbackWarning, stacklevel=1)
        options = SessionOptions()
        options.add_session_config_entry(NO_FALLBACK, str(int(not self.fallback)))
        return InferenceSession(model, options, [provider or "cpu"], enable_fallback=self.fallback)
