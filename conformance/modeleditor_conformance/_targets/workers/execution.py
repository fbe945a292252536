"""Carries out one trial on a backend, inside the worker process."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from ..._cases.trial import KERNEL_CHOICES, Feeds, Trial, Variation
from ..._cases.variants import identical, other_values, sibling, with_named_nodes, with_weights_fed
from ..backend import Backend, NotApplicable, Outcome, Refusal, Script


def make_concrete(backend: Backend, trial: Trial) -> Trial:
    """The trial as this backend runs it: weights fed, and the warm-up and the neighbour spelt out."""
    model, feeds, variation = with_named_nodes(trial.model), trial.feeds, trial.variation
    if not model.graph.initializer:
        variation = variation.without("storage")
    cpu_nodes = tuple(position for position in variation.cpu_nodes if position < len(model.graph.node))
    variation = dataclasses.replace(
        variation, cpu_nodes=cpu_nodes if len(cpu_nodes) < len(model.graph.node) else ()
    )
    if not feeds and variation.storage != "fed":
        # Otherwise constant folding would answer in the target's place.
        variation = dataclasses.replace(variation, optimization="none")
    variation = backend.applicable(model, variation)

    warmup = trial.warmup_feeds if variation.warmup and variation.location != "captured" else None
    if variation.storage == "fed":
        model, (feeds, fed_warmup) = with_weights_fed(model, feeds, warmup or {})
        warmup = fed_warmup if warmup else None
    if not warmup and (variation.warmup or variation.location == "captured"):
        warmup = other_values(model, feeds)
    earlier = (*trial.earlier, (sibling(model), feeds)) if variation.neighbour else trial.earlier
    return Trial(model, feeds, variation, warmup, earlier)


def execute(backend: Backend, trial: Trial, folder: Path) -> Outcome:
    concrete = make_concrete(backend, trial)
    try:
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(_empty, folder)
            outcome = _run(backend, concrete, folder, cleanup)
    except NotApplicable as limit:
        variation = trial.variation.without(*limit.args)
        return execute(backend, dataclasses.replace(trial, variation=variation), folder)
    except Exception as error:
        outcome = refusal(backend.classify(error), backend.wording(error), error)
    outcome.variation = concrete.variation
    outcome.spent = outcome.symptom == "device-lost" or not backend.is_usable()
    return outcome


def refusal(verdict: Refusal, message: str, error: Exception) -> Outcome:
    crash = "died" if isinstance(error, ChildProcessError) else "device-lost"
    return Outcome(None, verdict, message, {"crash": crash, "timeout": "timeout"}.get(verdict, ""))


def script_for(backend: Backend, trial: Trial) -> tuple[Trial, Script, Script]:
    """The concrete trial, with the target's script for it and for each earlier model."""
    concrete = make_concrete(backend, trial)
    earlier = [backend.script(model, _for_earlier(concrete.variation)) for model, _ in concrete.earlier]
    main = backend.script(concrete.model, concrete.variation)
    return concrete, main, max(earlier, key=lambda script: len(script.helpers), default=main)


def _run(backend: Backend, trial: Trial, folder: Path, cleanup: contextlib.ExitStack) -> Outcome:
    def open_session(model: ModelProto, variation: Variation) -> Any:
        session = backend.open(model, variation, folder)
        cleanup.callback(backend.close, session)
        return session

    def run_aside(session: Any, feeds: Feeds, variation: Variation) -> None:
        # These inputs were not vetted by the oracle, so a refusal of them is no finding.
        with contextlib.suppress(Exception):
            backend.run(session, copy.deepcopy(feeds), variation)

    plain = _for_earlier(trial.variation)
    others = []
    for model, feeds in trial.earlier:
        with contextlib.suppress(Exception):
            others.append((open_session(model, plain), feeds))
            run_aside(*others[-1], plain)

    session = open_session(trial.model, trial.variation)
    if trial.warmup_feeds is not None:
        run_aside(session, trial.warmup_feeds, trial.variation)
    given = copy.deepcopy(trial.feeds)
    try:
        returned = backend.run(session, given, trial.variation)
    except Exception:
        # The fallback's faults are not the target's.
        outcome = Outcome(placement=backend.placement(session, trial.model, trial.variation))
        if _mark_fallback(outcome):
            return outcome
        raise
    outcome = Outcome(_detached(returned), placement=backend.placement(session, trial.model, trial.variation))
    if _mark_fallback(outcome):
        return outcome

    if trial.warmup_feeds is not None:
        run_aside(session, trial.warmup_feeds, trial.variation)
    for other, feeds in others:
        run_aside(other, feeds, plain)
    if changed := [name for name, value in trial.feeds.items() if not identical(value, given.get(name))]:
        outcome.verdict, outcome.symptom = "wrong", "input-changed"
        outcome.message = f"the run changed its input {changed[0]!r}"
    elif (others or trial.warmup_feeds is not None) and not identical(outcome.outputs, _detached(returned)):
        outcome.verdict, outcome.symptom = "wrong", "output-changed"
        outcome.message = "a later run changed an output that had already been returned"
    return outcome


def _mark_fallback(outcome: Outcome) -> bool:
    fallen = next((entry for entry in outcome.placement if entry.fell_back), None)
    if fallen:
        outcome.verdict = "fell_back"
        outcome.message = f"{fallen.op_type} ran on {fallen.provider}: {fallen.reason}".rstrip(": ")
    return fallen is not None


def _for_earlier(variation: Variation) -> Variation:
    return variation.without(*variation.changes().keys() - {"optimization", *KERNEL_CHOICES})


def _detached(value: Any) -> Any:
    """A copy in the forms that the judge knows. Nothing of the target's own classes leaves its process."""
    if value is None:
        return None
    if isinstance(value, list | tuple):
        return [_detached(item) for item in value]
    if isinstance(value, dict):
        return copy.deepcopy(value)
    array = np.array(value, order="C")
    if array.dtype.kind in "OSU":
        texts = [
            item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in array.flat
        ]
        return np.array(texts, object).reshape(array.shape)
    return array


def _empty(folder: Path) -> None:
    if any(folder.iterdir()):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
