"""Compares a changed model with the original, and says what that could and could not show."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

import modeleditor_runtime as rt
from modeleditor import Model, ModelError
from modeleditor.internal import ir_shape

from .._cases.trial import Feeds
from .._check.feeding.input_files import Inputs, read_sets
from .._check.feeding.inputs import given_inputs
from .._check.specimen import name_of
from .._errors import ConformanceError, ResultsChanged
from .._oracle.estimate import COMPUTING_FLOATS, as_real
from .closeness import are_identical, tensors_in
from .freeing import Freed, FreedCheck
from .original import RUN_ERRORS, Original, Runner, Sample, Undecided, some_outputs
from .sampling import Sampler
from .steps import Recipe

_MOST_SAMPLES = 5


@dataclass
class Verification:
    confirmed: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


class Verifier:
    """Runs the original once, and then judges any number of results of one recipe."""

    def __init__(
        self,
        whole: Model,
        outputs: list[str],
        recipe: Recipe,
        inputs: Inputs | None,
        seed: int,
        is_excused: Callable[[Sample, str, Any], bool] = lambda sample, name, output: False,
    ) -> None:
        """`is_excused` has the last word on an output that differs by more than rounding usually does."""
        self._is_excused = is_excused
        self._recipe = recipe
        self._original = original = Original(whole.extract(outputs=outputs) if outputs else whole)
        self._unverifiable = dict(original.unverifiable)
        self._samples: list[Sample] = []
        self._freed: list[FreedCheck] = []
        self._sampler = Sampler(original, self._common_inputs(), seed)
        if original.names:
            taken = {value.name for value in self._sampler.graph.inputs}
            graph = whole.to_ir().graph if outputs else original.specimen.graph
            sets = [given_inputs(graph, given) for _, given in read_sets(graph, inputs)]
            self._take_samples(*({name: x for name, x in given.items() if name in taken} for given in sets))

    def _common_inputs(self) -> ir.Graph:
        """The original's graph, with the sizes that the recipe fixes. A freed axis keeps its old size."""
        graph, start = self._original.specimen.graph, self._recipe.start
        shapes = {value.name: value.shape for value in start.inputs}
        old_sizes = {freed.name: freed.old_size for freed in self._freed_dimensions()}
        for value in graph.inputs:
            if isinstance(value.type, ir.TensorType) and (shape := shapes.get(name_of(value))) is not None:
                names = self._new_names(name_of(value))
                value.shape = ir_shape(
                    tuple(
                        dim if isinstance(dim, int) else old_sizes.get(new or "", new)
                        for dim, new in zip(shape, names, strict=True)
                    )
                )
        return graph

    def _new_names(self, name: str) -> list[str | None]:
        """Those of an input's dimensions, once they are freed."""
        free, shape = self._recipe.free, self._recipe.start.value(name).shape or ()
        kept = [dim if isinstance(dim, str) else None for dim in shape]
        return [free.get((name, i)) or free.get((name, i - len(shape))) or old for i, old in enumerate(kept)]

    def _freed_dimensions(self) -> list[Freed]:
        start = self._recipe.start
        sizes = {
            new: (start.value(name).shape or ())[axis] for (name, axis), new in self._recipe.free.items()
        }
        places = [
            (v.name, axis, new) for v in start.inputs for axis, new in enumerate(self._new_names(v.name))
        ]
        return [
            Freed(freed, size, [(name, axis) for name, axis, new in places if new == freed])
            for freed, size in sizes.items()
            if isinstance(size, int)
        ]

    def _take_samples(self, given: Feeds, *more: Feeds) -> None:
        original, sampler = self._original, self._sampler
        try:
            original.start()
        except rt.Error as error:
            self._unverifiable |= dict.fromkeys(
                original.names, f"the runtime cannot run the original: {error}"
            )
            return
        self._samples = samples = [*sampler.samples(given), *map(sampler.given, more)]
        if not samples:
            reason = f"the original needs real inputs (--inputs), as made-up ones fail: {sampler.refusal}"
            self._unverifiable |= dict.fromkeys(original.names, reason)
            return
        for _ in range(_MOST_SAMPLES - len(samples)):
            if any(map(self._shows_nothing, original.names)):
                samples += filter(None, [sampler.attempt(sampler.sizes_of(samples[0]))])
        reason = "it is NaN or constant on the inputs tried, which shows nothing; give others (--inputs)"
        self._unverifiable |= dict.fromkeys(filter(self._shows_nothing, original.names), reason)
        self._freed = [FreedCheck(freed, sampler, samples[0]) for freed in self._freed_dimensions()]

    def _shows_nothing(self, name: str) -> bool:
        """Whether the output ought to follow the inputs, and does not."""
        if name not in self._original.variable:
            return False
        results = [sample.outputs[name] for sample in self._samples]
        if len(results) > 1 and all(are_identical(results[0], other) for other in results[1:]):
            return True
        seen: set[object] = set()
        for tensor in itertools.chain.from_iterable(map(tensors_in, results)):
            elements = (
                tensor[np.isfinite(as_real(tensor))] if tensor.dtype in COMPUTING_FLOATS else tensor.ravel()
            )
            if (elements != elements[:1]).any():
                return False
            seen.update(elements[:1].tolist())
        # One real input can give one number only.
        is_lone_number = len(results) == 1 and sum(tensor.size for tensor in tensors_in(results[0])) == 1
        return len(seen) < 2 - is_lone_number

    def verify(self, result: Model) -> Verification:
        """Raises `ResultsChanged`."""
        self._require_valid(result)
        unverifiable, outcome = dict(self._unverifiable), Verification()
        if self._samples:
            try:
                runner = self._original.runner(result)
            except rt.Unsupported as error:
                unverifiable |= dict.fromkeys(
                    self._original.names, f"the runtime cannot run the result: {error}"
                )
            except rt.Error as error:
                raise ResultsChanged(f"the result does not load: {error}") from None
            else:
                unverifiable |= self._compare(runner)
                outcome = self._account(
                    runner, [name for name in self._original.names if name not in unverifiable]
                )
        for reason in dict.fromkeys(unverifiable.values()):
            outcome.gaps.append(
                f"{some_outputs([name for name in unverifiable if unverifiable[name] == reason])}: {reason}"
            )
        return outcome

    def _require_valid(self, result: Model) -> None:
        start = self._recipe.start
        for role, before, after in (
            ("inputs", start.inputs, result.inputs),
            ("outputs", start.outputs, result.outputs),
        ):
            old, new = ([f"{value.name}: {value.dtype}" for value in values] for values in (before, after))
            if old != new:
                raise ResultsChanged(f"the {role} are {new}, where the original's are {old}")
        if (fault := _fault_of(result)) and not _fault_of(self._original.model):
            if not self._samples and self._sampler.refusal:
                raise ConformanceError(f"the original does not run at these sizes: {self._sampler.refusal}")
            raise ResultsChanged(f"the result is not valid: {fault}")

    def _compare(self, runner: Runner) -> dict[str, str]:
        """Why some outputs could not be judged."""
        undecided = {}
        for sample in self._samples:
            at = f"with {sizes}, " if (sizes := _sizes(self._sampler.sizes_of(sample))) else ""
            try:
                outputs = runner.run(sample.feeds)
            except RUN_ERRORS as error:
                raise ResultsChanged(f"{at}the result does not run: {error}") from None
            for name in self._original.names:
                try:
                    found = self._original.difference(sample, name, outputs[name])
                    if found and not self._is_excused(sample, name, outputs[name]):
                        raise ResultsChanged(f"{at}output {name!r} {found}")
                except Undecided as doubt:
                    undecided[name] = str(doubt)
        return undecided

    def _account(self, runner: Runner, good: list[str]) -> Verification:
        outcome = Verification()
        tried = [self._sampler.sizes_of(sample) for sample in self._samples]
        if good:
            sets = f"{len(tried)} sets of inputs" if len(tried) > 1 else "1 set of inputs"
            at = "; ".join(dict.fromkeys(filter(None, map(_sizes, tried))))
            outcome.confirmed.append(
                f"{some_outputs(good)} as in the original, on {sets}" + (f" ({at})" if at else "")
            )
            if stuck := {
                name: size for name, size in tried[0].items() if all(t[name] == size for t in tried)
            }:
                outcome.gaps.append(
                    f"sizes other than {_sizes(stuck)}: the original took none of those tried"
                )
        for freed in self._freed:
            confirmed, gaps = freed.check(runner, good)
            outcome.confirmed += confirmed
            outcome.gaps += gaps
        return outcome


def _fault_of(model: Model) -> str | None:
    try:
        model.check()
    except ModelError as error:
        return str(error)
    return None


def _sizes(sizes: dict[str, int]) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
