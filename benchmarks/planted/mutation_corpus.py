"""Tells whether a slip changes some result, by comparing the runtime with its sound self. No oracle is asked.

The corpus is ONNX's node cases and generated cases of a seed that the hunt does not use.
As a script, it replays the cases of the files that it is given and prints the first that differs.
"""

from __future__ import annotations

import json
import pickle
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from mutation_sources import EDITOR, PACKAGE, Mutant, package_of

from modeleditor_conformance._cases.trial import Trial
from modeleditor_conformance._generators import labels
from modeleditor_conformance._generators.drawing import Origin, draw
from modeleditor_conformance._running.plan import Plan, case_counts
from modeleditor_conformance._targets import Outcome
from modeleditor_conformance._targets.backends.runtime import RuntimeBackend
from modeleditor_conformance._targets.workers.execution import execute

CASES_PER_LABEL = {"cpu": 30, "webgpu": 15}
# Those of ONNX's own runner. A smaller change is another way to round.
RTOL, ATOL, HALF_RTOL = 1e-3, 1e-7, 2**-6


@dataclass
class Corpus:
    labels: dict[Path, str] = field(default_factory=dict)
    """Each stored case, with its label."""
    reaching: dict[Any, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """The cases that ran a line of Python, by file and number, or a line of WGSL, by its text."""

    def cases_for(self, mutant: Mutant) -> list[Path]:
        if mutant.is_wgsl:
            fragment = mutant.wgsl_fragment()
            return sorted(
                {case for line, cases in self.reaching.items() if fragment in line for case in cases}
            )
        source = (package_of(mutant.path) / mutant.path).read_text("utf-8")
        is_in_function = source.splitlines()[mutant.line - 1][0] == " "
        return self.reaching[mutant.path, mutant.line if is_in_function else None]


def record(provider: str, seed: int, folder: Path) -> Corpus:
    """Store each case with the sound runtime's outputs, and note what it reaches."""
    corpus, backend = Corpus(), RuntimeBackend(provider, {})
    reached: set[Any] = set()
    _note_shaders(reached)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for number, (label, trial) in enumerate([*_node_cases(), *_generated(provider, seed)]):
            reached.clear()
            sys.settrace(_tracer(reached) if provider == "cpu" else None)
            outcome = execute(backend, trial, Path(scratch))
            sys.settrace(None)
            is_random = label.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))
            if outcome.verdict or (is_random and _change(outcome, execute(backend, trial, Path(scratch)))):
                continue
            path = folder / f"{provider}-{number}"
            path.write_bytes(pickle.dumps((trial, outcome)))
            corpus.labels[path] = label
            for line in reached:
                corpus.reaching[line].append(path)
    return Corpus(corpus.labels, defaultdict(list, corpus.reaching))


def _generated(provider: str, seed: int) -> Iterator[tuple[str, Trial]]:
    plan = Plan(targets=(), cases=CASES_PER_LABEL[provider] * len(labels()))
    for label, count in case_counts(plan, labels()).items():
        for index in range(count):
            yield label, draw(Origin(seed, label, index, False)).trial


def _node_cases() -> Iterator[tuple[str, Trial]]:
    from onnx.backend.test.loader import load_model_tests

    for case in load_model_tests(kind="node"):
        if case.model and case.data_sets and len(case.model.graph.node) == 1:
            values = [
                onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
                for value in case.data_sets[0][0]
            ]
            values = [np.asarray(value) if isinstance(value, np.generic) else value for value in values]
            feeds = dict(zip((value.name for value in case.model.graph.input), values, strict=False))
            yield case.model.graph.node[0].op_type, Trial(case.model, feeds)


def _tracer(reached: set[Any]) -> Any:
    runtime, editor = f"{PACKAGE}/", f"{EDITOR}/"

    def on_call(frame: Any, event: str, argument: Any) -> Any:
        path = frame.f_code.co_filename.removeprefix(runtime).removeprefix(editor)
        if not path.startswith(("_cpu/", "_operators/", "_passes/", "_rewrites/")):
            return None
        reached.add((path, None))

        def on_line(frame: Any, event: str, argument: Any) -> Any:
            reached.add((path, frame.f_lineno))
            return on_line

        return on_line

    return on_call


def _note_shaders(reached: set[Any]) -> None:
    from modeleditor_runtime._webgpu.device import device
    from modeleditor_runtime._webgpu.shaders import shaders

    pipeline, lines = device.Device.pipeline, {}

    def noting(self: Any, key: Any, source: str | None = None) -> Any:
        if key not in lines:
            lines[key] = {sys.intern(line.strip()) for line in shaders.render(key).splitlines()}
        reached.update(lines[key])
        return pipeline(self, key, source)

    device.Device.pipeline = noting  # type: ignore[method-assign]


def _change(sound: Outcome, outcome: Outcome) -> str:
    """A provider that declines gives no other result, and a shader that does not compile is too easy."""
    if outcome.verdict in ("error", "crash"):
        return "" if "wgpuDeviceCreate" in outcome.message else "error"
    if outcome.verdict in ("unsupported", "fell_back"):
        return ""
    return "" if not outcome.verdict and _alike(sound.outputs, outcome.outputs) else "value"


def _alike(sound: Any, other: Any) -> bool:
    if type(sound) is not type(other):
        return False
    if isinstance(sound, dict):
        return sound.keys() == other.keys() and all(_alike(sound[key], other[key]) for key in sound)
    if isinstance(sound, list):
        return len(sound) == len(other) and all(map(_alike, sound, other))
    sound, other = np.asarray(sound), np.asarray(other)
    if (sound.dtype, sound.shape) != (other.dtype, other.shape):
        return False
    if "float" not in sound.dtype.name:
        return np.array_equal(sound, other)
    rtol = HALF_RTOL if sound.itemsize <= 2 else RTOL
    with np.errstate(all="ignore"):
        return np.allclose(other.astype(float), sound.astype(float), rtol, ATOL, equal_nan=True)


def _replay(provider: str, paths: list[str]) -> None:
    backend = RuntimeBackend(provider, {})
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            trial, sound = pickle.loads(Path(path).read_bytes())
            # Said first, since the case may crash or hang.
            print(json.dumps([path, "crash"]), flush=True)
            if change := _change(sound, execute(backend, trial, Path(scratch))):
                return print(json.dumps([path, change]))
    print(json.dumps(["", ""]))


if __name__ == "__main__":
    _replay(sys.argv[1], sys.argv[2:])
