"""`InferenceSession`, with onnxruntime's interface."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import sys
import threading
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir

from modeleditor.internal import own_copy

from .._config_keys import check_dynamic_key, check_session_keys
from .._errors import Error, Fail, InvalidArgument, ModelLoadCanceled
from .._forking import no_fork
from .._graph.loading import ModelSource, load_model, replace_initializers, source_path
from .._graph.placement import NodePlacement
from .._interface.catalogue import known_providers
from .._interface.lineup import Lineup, ProviderRequest
from .._interface.provider import Provider
from .._options import RunOptions, SessionOptions
from .._program.context.writing import ContextWriter
from .assignment import OrtEpAssignedSubgraph, assigned_subgraphs, ep_device_of, homes, memory_info_of
from .binding import IOBinding
from .choices import apply_model_config, disable_optimizers, providers_of, start_providers
from .context_data import fetch_context_data
from .optimized_model import save_optimized
from .profiling import Profiler
from .runner import Runner
from .signature import ModelMetadata, NodeArg
from .values.devices import OrtDevice, OrtEpDevice, OrtMemoryInfo
from .values.ort_value import OrtValue


class InferenceSession:
    """A model made ready to run. Any number of threads may run one session at once."""

    _forced_provider: ClassVar[ProviderRequest | None] = None

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[ProviderRequest] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        disabled_optimizers: Iterable[str] | None = None,
        read_config_from_model: bool = True,
        **kwargs: Any,
    ) -> None:
        if kwargs:
            warnings.warn(f"InferenceSession has no use for {', '.join(kwargs)}", stacklevel=2)
        given = sess_options or SessionOptions()
        options = given._copy()
        check_session_keys(options._config, (cls.config_prefix() for cls in known_providers()))
        disable_optimizers(options, disabled_optimizers or ())
        self._path = source_path(path_or_bytes)
        self._model_path = self._path and str(self._path)  # libraries read onnxruntime's
        self._lock = threading.Lock()
        self._failures: weakref.WeakSet[Error] = weakref.WeakSet()
        self._may_change_provider = bool(int(enable_fallback))
        writer = ContextWriter.from_options(options, self._path)
        profiler = Profiler(options.profile_file_prefix)
        with no_fork:
            _require_not_cancelled(given)
            with profiler.span("model_loading_uri" if self._path else "model_loading_array"):
                model = load_model(path_or_bytes, options)
                fetch_context_data(model, options)
            if int(read_config_from_model):
                apply_model_config(options, model)
            _require_not_cancelled(given)
            with profiler.span("session_initialization"):
                started = self._start(providers, provider_options, options, model)
                self._open: Runner | None = Runner(model, started, options, self._path, writer)
            _require_not_cancelled(given)
            if options.optimized_model_filepath:
                save_optimized(model, options)
        self._profiler = profiler if options.enable_profiling else None
        if options.enable_profiling:
            weakref.finalize(self, profiler.write_if_forgotten)
        self._runner.prepared.report(options)

    def _start(
        self,
        requests: Sequence[ProviderRequest] | None,
        provider_options: Sequence[Mapping[str, Any]] | None,
        options: SessionOptions,
        model: ir.Model,
    ) -> Lineup:
        if self._forced_provider is not None:
            requests, provider_options = [self._forced_provider], None
        requests = requests or providers_of(options, model)
        return start_providers(requests, provider_options, options, self._may_change_provider)

    @property
    def _sess(self) -> Self:
        """onnxruntime's compiled session, from which programs make a `SessionIOBinding`."""
        return self

    @property
    def _runner(self) -> Runner:
        runner = self._open
        if runner is None:
            raise Fail("the session is closed")
        return runner

    @property
    def _providers(self) -> Lineup:
        return self._runner.providers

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
        return self._run(output_names, input_feed, {}, run_options)

    def _run(
        self,
        names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        bound: Mapping[str, Any],
        options: RunOptions | None,
    ) -> list[Any]:
        try:
            is_plain = options is None and self._profiler is None and not bound
            if is_plain and (results := self._runner.run_plainly(names, feeds)) is not None:
                return results
            with self._span("model_run"):
                return self._runner.run(names, feeds, bound, options, self._profiler)
        except Error as error:
            self._failures.add(error)  # its frames stay, for a debugger, until `close`
            raise
        except Exception as error:
            _clear_frames(error)
            raise

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return _as_ort_values(self.run(output_names, input_dict_ort_values, run_options))

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: Sequence[OrtValue],
        fetch_names: Sequence[str],
        fetches: list[OrtValue],
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Write into the values that `fetches` has, or if it is empty fill it with new ones."""
        binding = self.io_binding()
        for name, value in zip(feed_names, feeds, strict=True):
            binding.bind_ortvalue_input(name, value)
        targets: Sequence[OrtValue | OrtDevice] = fetches or fetch_devices
        for name, target in zip(fetch_names, targets, strict=True):
            if isinstance(target, OrtValue):
                binding.bind_ortvalue_output(name, target)
            else:
                binding.bind_output(name, target._place.device_type, target.device_id())
        self.run_with_iobinding(binding, run_options)
        fetches[:] = binding.get_outputs()

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: Any,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(
            shape, element_type, device_type, device_id, vendor_id, session=self
        )

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._begin_run()
        bound = iobinding._outputs
        iobinding._end_run(_as_ort_values(self._run(list(bound), iobinding._inputs, bound, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, then call `callback(outputs, user_data, error)`, with "" for no error."""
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

    # Changing and closing

    def update_initializer(self, name: str, array: np.ndarray | OrtValue) -> None:
        """Give an initializer a copy of an array of the same type and shape, for every later run."""
        with no_fork, self._lock:
            old = self._runner
            model = old.model.clone()
            replace_initializers(model, {name: own_copy(array)})
            new = Runner(model, old.providers, old.options, self._path)
            new.captured = old.captured
            self._open = new

    def set_providers(
        self,
        providers: Sequence[ProviderRequest] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        with no_fork, self._lock:
            old = self._runner
            started = self._start(providers, provider_options, old.options, old.model)
            self._open = Runner(old.model.clone(), started, old.options, self._path)
        self._runner.prepared.report(old.options)

    def disable_fallback(self) -> None:
        """Make `set_providers` raise if a provider cannot start. A failed run is never retried elsewhere."""
        self._may_change_provider = False

    def enable_fallback(self) -> None:
        self._may_change_provider = True

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """No provider has options that change while it runs."""
        for key in options:
            check_dynamic_key(key)

    def get_tuning_results(self) -> list[Any]:
        """No provider tunes itself in a session."""
        return []

    def set_tuning_results(
        self, results: Sequence[Mapping[str, Any]], *, error_on_invalid: bool = False
    ) -> None:
        for result in results:
            message = f"no provider of the session takes tuning results for {result.get('ep')!r}"
            if error_on_invalid:
                raise InvalidArgument(message)
            warnings.warn(message, stacklevel=2)

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        self._runner.captured.pop(graph_annotation_id, None)

    def end_profiling(self) -> str:
        """Write the Chrome trace and return its path, or "" if profiling is off."""
        profiler, self._profiler = self._profiler, None
        return "" if profiler is None else profiler.write()

    def close(self) -> None:
        """Let go of weights and device memory, as soon as the runs in flight have ended."""
        with no_fork, self._lock:
            self._open = None
            for error in list(self._failures):
                _clear_frames(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Describing

    def placement(self) -> list[NodePlacement]:
        """Each node of the optimised graph, bodies included, with its provider and the reason."""
        return list(self._runner.prepared.placement)

    def get_provider_graph_assignment_info(self) -> list[OrtEpAssignedSubgraph]:
        runner = self._runner
        return assigned_subgraphs(runner.prepared, runner.providers)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return list(map(memory_info_of, self._homes(self.get_inputs())))

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return list(map(memory_info_of, self._homes(self.get_outputs())))

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return list(map(ep_device_of, self._homes(self.get_inputs())))

    def _homes(self, arguments: Sequence[NodeArg]) -> list[Provider]:
        runner = self._runner
        return homes(runner.prepared, runner.providers, (argument.name for argument in arguments))

    def describe_providers(self) -> dict[str, dict[str, str]]:
        return {provider.name: provider.describe() for provider in self._providers}

    def get_providers(self) -> list[str]:
        return [provider.onnxruntime_name for provider in self._providers]

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {provider.onnxruntime_name: dict(provider.options) for provider in self._providers}

    def get_session_options(self) -> SessionOptions:
        return self._runner.options._copy()

    def get_inputs(self) -> list[NodeArg]:
        return list(self._runner.signature.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._runner.prepared.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._runner.signature.overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata._of(self._runner.model)

    def get_profiling_start_time_ns(self) -> int:
        return 0 if self._profiler is None else self._profiler.start_time_ns


def _require_not_cancelled(options: SessionOptions) -> None:
    if options._load_cancelled:
        raise ModelLoadCanceled("the session was not made: the load cancellation flag is set")


def _as_ort_values(results: Sequence[Any]) -> list[OrtValue]:
    return [result if isinstance(result, OrtValue) else OrtValue(result) for result in results]


def _clear_frames(error: BaseException | None) -> None:
    """A failed run's frames hold the weights for as long as anything holds its exception."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or (error.__context__ if error.__suppress_context__ else None)


@functools.cache
def _background() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="modeleditor-run")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_background.cache_clear)  # its threads stay in the parent
