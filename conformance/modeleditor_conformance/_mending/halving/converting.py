"""`convert`: a model in a half type that still gives the original's outputs, with the evidence."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from modeleditor import Model

from ..._check.allowances import DEFAULT_TOLERANCE, elements_of
from ..._check.checking import Targets, open_targets, require_tolerance, stand_in_for
from ..._check.feeding.decoding import DEFAULT_STEPS, feeds_of_sets
from ..._check.feeding.input_files import Inputs, read_sets
from ..._check.ideal import random_values
from ..._check.specimen import Source, Specimen
from ..._check.untested import made_up, never_ran
from ..._errors import ConformanceError, ResultsChanged
from ..._oracle.estimate import as_real
from .narrowing import Item, Narrowing
from .proving import proven
from .search import Sample, Search

HALF_TYPES = {"float16": ir.DataType.FLOAT16, "bfloat16": ir.DataType.BFLOAT16}


@dataclass(frozen=True)
class Conversion:
    """A converted model, and the facts about it."""

    model: Model
    converted: int
    """How many nodes compute in the half type."""
    kept: dict[str, str]
    """By name, why each of the others stays in float32."""
    kept_weights: dict[str, str]
    errors: dict[str, float]
    """The largest, as a share of an output's range: in the half type's own arithmetic, and on each target."""
    sets: int
    """How many sets of inputs and decode steps were verified."""
    unverified: list[str]
    """The outputs that could not be, as they are random or hold no finite number."""
    untested: list[str]
    """Which inputs were made up, and which branches never ran."""


def convert(
    model: Source,
    to: Any = "float16",
    *,
    inputs: Inputs,
    targets: Targets = (),
    tolerance: float | None = None,
    dims: Mapping[str, int] | None = None,
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    timeout: float = 600.0,
    progress: Callable[[str], object] | None = None,
) -> Conversion:
    """Convert as much of a float32 model as is safe to `to`, "float16" or "bfloat16". `model` is not changed.

    `inputs`, `dims`, `steps`, `seed` and `timeout` are as for `check`. The outputs stay within `tolerance`
    (by default 1%) of their range, in the half type's own arithmetic and on each of the `targets`.

    Raises `ResultsChanged` if no conversion achieves that, `ConformanceError` if it cannot be tried, and
    `modeleditor.ModelError` for a bad model.
    """
    half = to if isinstance(to, str) else np.dtype(to).name
    if half not in HALF_TYPES:
        raise ConformanceError(f"a model is converted to {' or '.join(HALF_TYPES)}, not to {half}")
    require_tolerance(tolerance)
    tolerance, tell = tolerance or DEFAULT_TOLERANCE, progress or (lambda step: None)
    specimen = Specimen(model)
    given = read_sets(specimen.graph, inputs)
    sets = feeds_of_sets(specimen.graph, given, dims or {}, seed)
    narrowing = Narrowing(specimen, HALF_TYPES[half], ir.DataType.FLOAT, lowers=True)
    if not narrowing.nodes:
        raise ConformanceError(f"{specimen.title} has no node in float32 that could be converted")
    with contextlib.ExitStack() as cleanup:
        opened = open_targets(targets, timeout, cleanup)
        search = Search(narrowing, sets, tolerance, steps, stand_in_for(specimen, opened), tell)
        unverified = _unverifiable(search.samples)
        try:
            result, errors = proven(search, opened, tolerance, tell)
        except ResultsChanged as failure:
            hint = "`modeleditor check` names the node, and `modeleditor repair` may get round it"
            raise ResultsChanged(f"{failure}\n{hint}") from None
    reasons = dict[Item, str]([*narrowing.fixed.items(), *search.reasons.items()])
    weights = {value.name or "": why for value, why in reasons.items() if isinstance(value, ir.Value)}
    weights |= {value.name or "": "it is the default of an input" for value in narrowing.defaults}
    return Conversion(
        result,
        len(narrowing.moved(search.kept)),
        {node.name or "": reasons[node] for node in specimen.listed if node in reasons},
        weights,
        errors,
        len(search.samples),
        unverified,
        [*never_ran(specimen.graph, search.entered), *made_up(specimen.graph, given)],
    )


def _unverifiable(samples: list[Sample]) -> list[str]:
    def is_void(sample: Sample, index: int) -> bool:
        result = sample.answer.results[index]
        return result.is_float and not np.isfinite(as_real(elements_of(result.value))).any()

    names, random = samples[0].answer.names, random_values(samples[0].specimen)
    found = [n for i, n in enumerate(names) if n in random or all(is_void(sample, i) for sample in samples)]
    if len(found) == len(names):
        raise ConformanceError(
            "no conversion can be verified: every output is random, or has no finite number on these inputs"
        )
    return found
