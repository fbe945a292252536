"""Finds out what a target supports, in two rounds: every operator, then more cases inside the draft."""

from __future__ import annotations

import contextlib
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np
from onnx.parser import parse_model

from modeleditor_reports.internal import DECLINED

from .._cases.case import Case
from .._cases.trial import Trial
from .._claims.claims import FEATURES, Claims, Limits, Precision
from .._claims.drafting import Observation, draft_claims
from .._claims.traits import traits_of
from .._errors import ConformanceError
from .._findings.examining import Examination, OracleFailure, Subject, examine, hang_timeout
from .._generators.assembly import assemble
from .._generators.choices import Emphasis
from .._generators.drawing import NoClaimedCase, Origin, draw
from .._generators.possible import possible
from .._generators.registry import find_generator, operators
from .._oracle import judge
from .._targets import Target, open_target
from .bench import Bench, Product, Settings
from .crew import Crew, Progress
from .plan import Plan, select_labels

_SEED = 2**53 + 1  # which no run takes, so that the claims are not fitted to the cases that test them
_TRIES_OF_A_TYPE, _MOST_HANGS = 4, 2


@dataclass(frozen=True)
class Probe:
    label: str
    count: int
    claims: Claims | None = None
    """None in the first round, which also gives each type its turn."""

    @property
    def units(self) -> int:
        return self.count

    def run(self, bench: Bench, product: Product) -> None:
        (name,) = bench.settings.targets
        target, seen, hangs = bench.target(name), product.observations, 0
        product.results.targets[name] = target.info
        for case in self._cases(seen):
            try:
                result = examine(target, Subject(Trial(case.model, case.feeds)), hang_timeout(target))
            except OracleFailure:
                continue
            own = [traits for operator, traits in traits_of(result.trial) if operator == self.label]
            if result.verdict != "unspecified" or result.judgement:
                seen.append(_observation(frozenset().union(*own), result, target))
            if (hangs := hangs + (result.verdict == "timeout")) == _MOST_HANGS:
                break

    def _cases(self, seen: list[Observation]) -> Iterator[Case]:
        def plain(limits: Limits, attempt: int) -> Case:
            numbers = random.Random(f"{self.label}/{limits.types}/{attempt}")
            return assemble(find_generator(self.label), numbers.randrange, Emphasis(limits=limits))

        first = 0 if self.claims is None else self.count
        with contextlib.suppress(NoClaimedCase):
            for index in range(first, first + self.count):
                yield draw(Origin(_SEED, self.label, index, False, claims=self.claims)).case
        if self.claims is not None:
            return
        # Where few run, those few may be the commonest in real models.
        for attempt in range(sum(o.is_refused for o in seen) // 2):
            yield plain(Limits(types=("float32",), without=FEATURES), attempt)
        for name in (
            possible(self.label, ["float32"]).get("type", ()) if not all(o.is_refused for o in seen) else ()
        ):
            for attempt in range(_TRIES_OF_A_TYPE):
                if not any(f"type {name}" in o.traits and not o.is_refused for o in seen):
                    yield plain(Limits(types=(name,), without=FEATURES), attempt)


def _observation(traits: frozenset[str], result: Examination, target: Target) -> Observation:
    if result.verdict in (*DECLINED, "error"):
        return Observation(
            traits, "raised" if result.failed else "declined", result.message.partition("\n")[0]
        )
    if not result.failed:
        return Observation(traits, "right")

    def suffices(claimed: Precision) -> bool:
        outputs = result.outcome.outputs or []
        return (
            judge(
                result.subject.expectation, outputs, arithmetic=target.arithmetic, claimed=claimed
            ).worst_ratio
            <= 1
        )

    coarser = get_args(Precision)[1:] if result.symptom == "value" else ()
    return Observation(traits, "faulty", precision=next((p for p in coarser if suffices(p)), None))


def _refusal_of_a_default(plan: Plan) -> str:
    """No operator's own cases feed an input that has a default."""
    graph = "g (float[1] x) => (float[1] y) <float[1] x = {1}> { y = Relu(x) }"
    model = parse_model(f'<ir_version: 8, opset_import: ["": 13]> {graph}')
    with open_target(plan.targets[0], timeout=plan.timeout) as target:
        result = examine(target, Subject(Trial(model, {"x": np.full(1, 2, np.float32)})))
    return result.message if result.verdict == "unsupported" else ""


def probe(plan: Plan, cases: int, progress: Progress) -> tuple[Claims, dict[str, str], dict[str, str]]:
    """The claims, notes on them, and the target's versions. `cases` are those of an operator and a round."""
    observed: dict[str, list[Observation]] = defaultdict(list)
    facts: dict[str, str] = {}
    problems: list[str] = []

    def receive(job: Probe, product: Product) -> bool:
        observed[job.label] += product.observations
        facts.update(product.results.targets.get(plan.targets[0], {}))
        problems.extend(product.problems)
        return not problems

    labels, claims = sorted(set(select_labels(plan.patterns)) & set(operators())), None
    with contextlib.closing(Crew(plan.gateways, progress)) as crew:
        for stage in ("Probing", "Refining"):
            jobs = [Probe(label, cases, claims) for label in labels]
            crew.carry_out(stage, jobs, Settings(plan.targets, plan.timeout, plan.profile), receive)
            if problems:
                raise ConformanceError(problems[0])
            claims, notes = draft_claims(observed)
            labels = [label for label in labels if claims.limits_of(label)]
    assert claims is not None
    if refusal := _refusal_of_a_default(plan):
        claims, notes["input_defaults"] = claims.lacking(("input_defaults",)), refusal
    return claims, notes, facts
