"""One model on one list of providers: checks feeds, runs, and puts each output where it is wanted."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from cachetools import LRUCache

from modeleditor.internal import release_weights

from .._environment import threads_for
from .._errors import Fail, InvalidArgument, InvalidValue
from .._forking import no_fork
from .._graph.loading import watch_weights
from .._interface.lineup import Lineup
from .._interface.provider import DeviceTensor, RunContext, on_host
from .._interface.sequences import handed_out
from .._options import GraphOptimizationLevel, RunOptions, SessionOptions, parse_flag
from .._program.context.writing import ContextWriter
from .capture import CapturedGraph
from .preparation import Prepared
from .profiling import Profiler
from .signature import Signature
from .values.locations import CPU, ON_HOST, location_of, upload
from .values.ort_value import OrtValue
from .verification import verify

Target = OrtValue | str
"""Where an output goes: into a pre-allocated value, or to a location."""

_MAX_OVERRIDE_VARIANTS = 4


class Runner:
    """A session replaces or drops its runner whole, so a run in flight keeps what it began with."""

    def __init__(
        self,
        model: ir.Model,
        providers: Lineup,
        options: SessionOptions,
        path: Path | None,
        writer: ContextWriter | None = None,
    ) -> None:
        """Takes `model` for its own."""
        weakref.finalize(self, release_weights, model).atexit = False
        self.model, self.providers, self.options, self._path = model, providers, options, path
        self._watch = watch_weights(model)
        self._require_same_weights()
        self.signature = Signature(model)
        self._captures = self._is_asked_for("enable_graph_capture")
        self._locations = self._preferred_locations((self._captures and providers.preferred.location) or CPU)
        if writer is not None and self.signature.overridable:
            # The context model must still take these as inputs, so they cannot be compiled in.
            overridable = [argument.name for argument in self.signature.overridable]
            Prepared(model, providers, options, overridden=overridable, writer=writer).close()
            writer = None
        self.prepared = Prepared(model, providers, options, path=path, writer=writer)
        if self._captures and (obstacle := self.prepared.obstacle_to_capture(providers.preferred)):
            self.prepared.close()
            raise Fail(f"the graph cannot be captured: {obstacle}")
        self.captured: dict[int, CapturedGraph] = {}
        self._unverified = options.verify or self._is_asked_for("verify")
        self._variants: LRUCache[frozenset[str], Prepared] = LRUCache(_MAX_OVERRIDE_VARIANTS)
        self._variants_lock = threading.Lock()
        is_plain = not self._captures and all(location == CPU for location in self._locations)
        self._checks = self.signature.plain_checks(self.prepared.program.inputs) if is_plain else None

    def _is_asked_for(self, option: str) -> bool:
        return parse_flag(option, self.providers.session_options.get(option, False))

    def _require_same_weights(self) -> None:
        if complaint := self._watch.complaint():
            raise Fail(complaint)

    def _preferred_locations(self, default: str) -> list[str]:
        preferred, names = self.options.preferred_output_location or default, self.signature.output_names
        by_name = dict.fromkeys(names, preferred) if isinstance(preferred, str) else preferred
        self.signature.positions(list(by_name))
        return [location_of(by_name.get(name, default), self.providers) for name in names]

    def run_plainly(self, names: Sequence[str] | None, feeds: Mapping[str, Any]) -> list[Any] | None:
        """The short way, for arrays that need no conversion. None, with nothing done, for other feeds."""
        checks = self._checks
        if checks is None or self._unverified or len(feeds) != len(checks):
            return None
        inputs = []
        for name, dtype, fits in checks:
            x = feeds.get(name)
            if type(x) is not np.ndarray or x.dtype != dtype or not (x.flags.c_contiguous and fits(x.shape)):
                return None
            inputs.append(x)
        positions, watch = names and self.signature.positions(names), self._watch
        if watch.is_needed:
            self._require_same_weights()
        results = self.prepared.program.run(inputs, (), RunContext())
        if watch.has_files:
            self._require_same_weights()
        if not self.signature.gives_only_tensors:
            results = list(map(handed_out, results))
        return [results[position] for position in positions] if positions else results

    def run(
        self,
        names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        bound: Mapping[str, Target | None],
        run_options: RunOptions | None,
        profiler: Profiler | None,
    ) -> list[Any]:
        signature = self.signature
        for adapter in run_options._adapters if run_options else ():
            input_feed = {**input_feed, **adapter._parameters}
        positions, feeds = signature.positions(names), signature.check(input_feed)
        overridden = signature.overridden(feeds)
        self._require_same_weights()
        # Held to the end of the run, as other threads may push a variant out and so close it.
        prepared = self._variant(overridden) if overridden else self.prepared
        program = prepared.program
        inputs = [feeds.get(name) for name in program.inputs]
        targets = {p: bound.get(signature.output_names[p]) or self._locations[p] for p in positions}
        context = RunContext(
            should_stop=(lambda: run_options.terminate) if run_options else None,
            record=profiler.record if profiler else None,
        )
        context.check_stop()
        if self._captures and (graph_id := _graph_id(run_options)) >= 0:
            graph = self.captured.get(graph_id) or self.captured.setdefault(
                graph_id, CapturedGraph(self.providers.preferred)
            )
            # The replay may write over its inputs.
            original = {name: on_host(x) for name, x in feeds.items()} if self._unverified else None
            values = graph.run(program, signature.output_names, inputs, targets, context)
            if original is not None:
                self._verify(original, [value._content for value in values])
            return [values[position] for position in positions]
        on_device = {p for p, target in targets.items() if getattr(target, "location", target) not in ON_HOST}
        if bound and not self._unverified:
            tensors = {p: x._content for p in on_device if isinstance(x := targets[p], OrtValue)}
            context.overwritable = program.overwritable(inputs, tensors)
        results = list(map(handed_out, program.run(inputs, on_device, context)))
        if self._watch.has_files:
            self._require_same_weights()
        if self._unverified:
            self._verify(feeds, results)
        for position, target in targets.items():
            if target != CPU:
                results[position] = self._deliver(signature.output_names[position], results[position], target)
        return [results[position] for position in positions]

    def _variant(self, overridden: frozenset[str]) -> Prepared:
        """The program for runs that feed these initializers. The usual one has them folded and packed."""
        with no_fork, self._variants_lock:
            if overridden not in self._variants:
                self._variants[overridden] = Prepared(
                    self.model, self.providers, self.options, overridden=overridden, path=self._path
                )
            return self._variants[overridden]

    def _deliver(self, name: str, result: Any, target: Target) -> OrtValue:
        if not isinstance(result, np.ndarray | DeviceTensor):
            raise InvalidArgument(f"output {name!r} is not a tensor, so it can only be returned on the CPU")
        if isinstance(target, OrtValue):
            target._assign(result, f"the value bound to output {name!r}")
            return target
        if result.dtype.hasobject:
            raise InvalidArgument(f"output {name!r} is a string tensor, which cannot live in {target}")
        if 0 in result.shape:
            return OrtValue(on_host(result))
        if target not in ON_HOST and getattr(result, "location", None) != target:
            result = upload(self.providers.owner(target), on_host(result))
        return OrtValue(result, target)

    def _verify(self, feeds: Mapping[str, Any], results: Sequence[Any]) -> None:
        if self.prepared.is_random or self.prepared.is_compiled:
            cause = "draws random numbers" if self.prepared.is_random else "is compiled for one provider"
            warnings.warn(f"the model {cause}, so it cannot be verified against the CPU", stacklevel=4)
        else:
            threads, plain = (
                threads_for(self.options),
                SessionOptions(GraphOptimizationLevel.ORT_DISABLE_ALL),
            )
            with no_fork:
                cpu = Lineup(["cpu"], None, threads=threads, may_fall_back=False)
                reference = Prepared(self.model, cpu, plain, overridden=self.signature.overridden(feeds))
            expected = reference.program.run(
                [feeds.get(name) for name in reference.program.inputs], (), RunContext()
            )
            verify(
                self.signature.output_names,
                results,
                list(map(handed_out, expected)),
                self.options.verify_tolerance,
            )
        self._unverified = False


def _graph_id(run_options: RunOptions | None) -> int:
    text = "0" if run_options is None else run_options._config.get("gpu_graph_id", "0")
    try:
        return int(text)
    except ValueError:
        raise InvalidValue(f"gpu_graph_id must be an integer, not {text!r}") from None
