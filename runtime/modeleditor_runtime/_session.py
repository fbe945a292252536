"""`InferenceSession`, with onnxruntime's interface."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from . import _log
from ._binding import IOBinding
from ._capture import CapturedGraph
from ._context.writing import ContextWriter
from ._errors import Fail, InvalidArgument
from ._loading import ModelSource, load_model, replace_initializers, source_path
from ._options import GraphOptimizationLevel, RunOptions, SessionOptions, parse_flag
from ._placement import NodePlacement
from ._preparation import NO_FALLBACK, Prepared
from ._profiling import Profiler
from ._provider import DeviceTensor, Provider, RunContext, on_host
from ._providers import ProviderList, ProviderRequest
from ._signature import ModelMetadata, NodeArg, Signature
from ._values import CPU, DEVICE, OrtValue, location_of, upload
from ._verification import verify

_MAX_OVERRIDE_VARIANTS = 4


@dataclass
class _State:
    """All that an open session holds. It is replaced whole, so a run in flight keeps what it began with."""

    model: ir.Model
    providers: ProviderList
    prepared: Prepared
    captures: bool
    variants: dict[frozenset[str], Prepared] = field(default_factory=dict)
    """Programs for runs that feed overridable initializers."""
    captured: dict[int, CapturedGraph] = field(default_factory=dict)


class InferenceSession:
    """A model made ready to run. Any number of threads may run one session at once."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[ProviderRequest] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
    ) -> None:
        self._options = options = (sess_options or SessionOptions())._copy()
        self._model_path = source_path(path_or_bytes)
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self._lock = threading.Lock()
        self._unverified = options.verify
        self._may_change_provider = bool(int(enable_fallback)) and not options._flag(NO_FALLBACK)
        writer = ContextWriter.from_options(options, self._model_path)
        with self._span("model_loading_uri" if self._model_path else "model_loading_array"):
            model = load_model(path_or_bytes, options)
        self._signature = Signature(model)
        self._metadata = ModelMetadata._of(model)
        with self._span("session_initialization"):
            self._open: _State | None = self._prepare(model, self._start(providers, provider_options), writer)
        self._state.prepared.warn_of_fallback()

    def _start(
        self, requests: Sequence[ProviderRequest] | None, options: Sequence[Mapping[str, Any]] | None
    ) -> ProviderList:
        threads = self._options.intra_op_num_threads
        return ProviderList(requests, options, threads=threads, may_fall_back=self._may_change_provider)

    def _prepare(
        self, model: ir.Model, providers: ProviderList, writer: ContextWriter | None = None
    ) -> _State:
        captures = parse_flag(
            "enable_graph_capture", providers.session_options.get("enable_graph_capture", False)
        )
        self._locations = self._preferred_locations(DEVICE if captures else CPU)
        prepared = Prepared(model, providers, self._options, path=self._model_path, writer=writer)
        if captures and (obstacle := prepared.obstacle_to_capture()):
            prepared.close()
            raise Fail(f"the graph cannot be captured: {obstacle}")
        _log.log(
            self._options,
            _log.INFO,
            "%d nodes in %d steps",
            len(prepared.placement),
            len(prepared.program.steps),
        )
        for entry in prepared.placement:
            _log.log(
                self._options,
                _log.VERBOSE,
                "%s %r on %s: %s",
                entry.op_type,
                entry.node,
                entry.provider,
                entry.reason,
            )
        return _State(model, providers, prepared, captures)

    def _preferred_locations(self, default: str) -> list[str]:
        preferred, names = self._options.preferred_output_location or default, self._signature.output_names
        by_name = dict.fromkeys(names, preferred) if isinstance(preferred, str) else preferred
        self._signature.positions(list(by_name))
        return [location_of(by_name.get(name, default)) for name in names]

    @property
    def _state(self) -> _State:
        state = self._open
        if state is None:
            raise Fail("the session is closed")
        return state

    def _span(self, name: str) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._profiler is None else self._profiler.span(name)

    # Running

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all. Those with a preferred location other than "cpu" come as `OrtValue`s."""
        return self._execute(self._signature.positions(output_names), input_feed, {}, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return _as_ort_values(self.run(output_names, input_dict_ort_values, run_options))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._results = []
        positions = self._signature.positions(list(iobinding._outputs))
        bound = {
            p: target for p, target in zip(positions, iobinding._outputs.values(), strict=False) if target
        }
        iobinding._results = _as_ort_values(self._execute(positions, iobinding._inputs, bound, run_options))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, and then call `callback(outputs, user_data, error)`, with "" for no error."""
        feeds = dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, message)
            except Exception:
                # The pool would swallow it.
                sys.excepthook(*sys.exc_info())

        _background().submit(work)

    async def arun(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """`run`, awaited without blocking the event loop."""
        return await asyncio.to_thread(self.run, output_names, dict(input_feed), run_options)

    def _execute(
        self,
        positions: Sequence[int],
        input_feed: Mapping[str, Any],
        bound: Mapping[int, OrtValue | str],
        run_options: RunOptions | None,
    ) -> list[Any]:
        state, profiler = self._state, self._profiler
        feeds = self._signature.check(input_feed)
        overridden = self._signature.overridden(feeds)
        prepared = self._variant(state, overridden) if overridden else state.prepared
        inputs = [feeds.get(name) for name in prepared.program.inputs]
        targets = {position: bound.get(position, self._locations[position]) for position in positions}
        context = RunContext(run_options and (lambda: run_options.terminate), profiler and profiler.record)
        context.check_stop()
        with self._span("model_run"):
            if state.captures and (graph_id := _graph_id(run_options)) >= 0:
                results: list[Any] = self._replay(state, graph_id, prepared, inputs, targets, context)
                self._verify_once(state, prepared, feeds, [value._content for value in results])
                return [results[position] for position in positions]
            on_device = {p for p, target in targets.items() if getattr(target, "location", target) == DEVICE}
            results = prepared.program.run(inputs, on_device, context)
            self._verify_once(state, prepared, feeds, results)
            delivered = {
                position: self._deliver(position, results[position], target)
                for position, target in targets.items()
            }
            return [delivered[position] for position in positions]

    def _variant(self, state: _State, overridden: frozenset[str]) -> Prepared:
        with self._lock:
            prepared = state.variants.pop(overridden, None)
            prepared = prepared or Prepared(
                state.model, state.providers, self._options, overridden=overridden, path=self._model_path
            )
            state.variants = dict([*state.variants.items(), (overridden, prepared)][-_MAX_OVERRIDE_VARIANTS:])
            return prepared

    def _deliver(self, position: int, result: Any, target: OrtValue | str) -> Any:
        if target == CPU:
            return result
        what = f"output {self._signature.output_names[position]!r}"
        if not isinstance(result, np.ndarray | DeviceTensor):
            raise InvalidArgument(f"{what} is not a tensor, so it can only be returned on the CPU")
        if isinstance(target, OrtValue):
            target._assign(result, f"the value bound to {what}")
            return target
        if result.dtype.hasobject:
            raise InvalidArgument(f"{what} is a string tensor, which cannot live in {target}")
        if 0 in result.shape:
            return OrtValue(on_host(result))
        if target == DEVICE and not isinstance(result, DeviceTensor):
            result = upload(self._device_provider(), result)
        return OrtValue(result, target)

    def _replay(
        self,
        state: _State,
        graph_id: int,
        prepared: Prepared,
        inputs: list[Any],
        targets: Mapping[int, OrtValue | str],
        context: RunContext,
    ) -> list[OrtValue]:
        names = self._signature.output_names
        for position, target in targets.items():
            if isinstance(target, str) and target != DEVICE:
                raise InvalidArgument(
                    f"graph capture needs output {names[position]!r} in a gpu-buffer, not on {target}"
                )
        graph = state.captured.get(graph_id) or state.captured.setdefault(
            graph_id, CapturedGraph(self._device_provider())
        )
        allocated = {position: target for position, target in targets.items() if isinstance(target, OrtValue)}
        return graph.run(prepared.program, names, inputs, allocated, context)

    def _verify_once(
        self, state: _State, prepared: Prepared, feeds: Mapping[str, Any], results: Sequence[Any]
    ) -> None:
        if not self._unverified:
            return
        if prepared.is_random or prepared.is_compiled:
            cause = "draws random numbers" if prepared.is_random else "is compiled for one provider"
            warnings.warn(f"the model {cause}, so it cannot be verified against the CPU", stacklevel=4)
        else:
            cpu = ProviderList(["cpu"], None, threads=self._options.intra_op_num_threads, may_fall_back=False)
            plain = SessionOptions(GraphOptimizationLevel.ORT_DISABLE_ALL)
            reference = Prepared(state.model, cpu, plain, overridden=self._signature.overridden(feeds))
            expected = reference.program.run(
                [feeds.get(name) for name in reference.program.inputs], (), RunContext()
            )
            tolerance = self._options._config.get("session.verify_tolerance")
            verify(
                self._signature.output_names,
                results,
                expected,
                None if tolerance is None else float(tolerance),
            )
        self._unverified = False

    def _device_provider(self) -> Provider:
        return self._state.providers.started[0]

    # Changing and closing

    def update_initializer(self, name: str, array: np.ndarray | OrtValue) -> None:
        """Give an initializer new contents of the same type and shape, for every later run."""
        with self._lock:
            state = self._state
            model = state.model.clone()
            replace_initializers(model, {name: np.asarray(array)})
            updated = self._prepare(model, state.providers)
            updated.captured = state.captured
            self._open = updated

    def set_providers(
        self,
        providers: Sequence[ProviderRequest] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        with self._lock:
            self._open = self._prepare(self._state.model, self._start(providers, provider_options))
        self._state.prepared.warn_of_fallback()

    def disable_fallback(self) -> None:
        """Make `set_providers` raise if a provider cannot start. A failed run is never retried elsewhere."""
        self._may_change_provider = False

    def enable_fallback(self) -> None:
        self._may_change_provider = not self._options._flag(NO_FALLBACK)

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        self._state.captured.pop(graph_annotation_id, None)

    def end_profiling(self) -> str:
        """Write the Chrome trace and return its path, or "" if profiling is off."""
        profiler, self._profiler = self._profiler, None
        return "" if profiler is None else profiler.write()

    def close(self) -> None:
        """Let go of weights and device memory, as soon as the runs in flight have ended."""
        with self._lock:
            self._open = None
            self._options = SessionOptions()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Describing

    def placement(self) -> list[NodePlacement]:
        """Each node of the optimised graph, bodies included, with its provider and the reason."""
        return list(self._state.prepared.placement)

    def describe_providers(self) -> dict[str, dict[str, str]]:
        return {provider.name: provider.describe() for provider in self._state.providers.started}

    def get_providers(self) -> list[str]:
        return [provider.onnxruntime_name for provider in self._state.providers.started]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {
            provider.onnxruntime_name: dict(provider.options) for provider in self._state.providers.started
        }

    def get_session_options(self) -> SessionOptions:
        return self._options._copy()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._state.prepared.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._signature.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_profiling_start_time_ns(self) -> int:
        return 0 if self._profiler is None else self._profiler.start_time_ns


def _as_ort_values(results: Sequence[Any]) -> list[OrtValue]:
    return [result if isinstance(result, OrtValue) else OrtValue(result) for result in results]


def _graph_id(run_options: RunOptions | None) -> int:
    text = "0" if run_options is None else run_options._config.get("gpu_graph_id", "0")
    try:
        return int(text)
    except ValueError:
        raise InvalidArgument(f"gpu_graph_id must be an integer, not {text!r}") from None


@functools.cache
def _background() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(thread_name_prefix="modeleditor-run")
