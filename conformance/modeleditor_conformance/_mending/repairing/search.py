"""The search for a form of one node that the targets get right.

It tries every form, the cheapest first. Then it repairs the nodes that fail inside those forms, a level
deeper each time. Whatever comes of that is judged as a whole, by the bounds of the original node.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from modeleditor.internal import Form, Patch, Survey, all_forms

from ..._cases.trial import Feeds
from ..._cases.variants import identical
from ..._errors import ConformanceError
from .trials import Bench, Grade, Result, Trials
from .values import Values

MOST_LEVELS = 3
MOST_RUNS = 400
_MOST_RUNS_AGAINST_FALLBACK = 60
_MOST_BARRIERS = 4  # places to try in one form

Judge = Callable[[Patch], Result]


@dataclass(frozen=True)
class Solution:
    patch: Patch
    steps: tuple[tuple[str, Form], ...]
    """Each form, after the operator that it was applied to. The first is the node's own."""
    grade: Grade


@dataclass
class Search:
    """What the problems of one repair share."""

    bench: Bench
    favourites: dict[str, Form] = field(default_factory=dict)
    """The form that last worked, by operator."""
    limit: int = 0

    @property
    def is_spent(self) -> bool:
        return self.bench.runs >= self.limit

    def solve(self, problem: Problem, above: Grade, levels: int = MOST_LEVELS) -> Solution | None:
        """A solution that passes or, failing that, one that is better than `above`."""
        self.limit = self.bench.runs + (_MOST_RUNS_AGAINST_FALLBACK if above else MOST_RUNS)
        best = None
        for solution in problem.solutions(levels):
            if solution.grade > (best.grade if best else above):
                best = solution
                self.limit = min(self.limit, self.bench.runs + _MOST_RUNS_AGAINST_FALLBACK)
            if solution.grade is Grade.PASSES:
                break
        if best:
            self.favourites.update(best.steps[::-1])
        return best


class Problem:
    """One node, and the judge of what may replace it."""

    def __init__(
        self,
        search: Search,
        survey: Survey,
        node: ir.Node,
        runs: Sequence[Feeds],
        judge: Judge,
        path: tuple[tuple[str, Form], ...] = (),
    ) -> None:
        self.search, self.node, self.judge, self.path = search, node, judge, path
        self._original = survey.patch(node)
        names = {new: value.name for new, value in survey.operands(node).items()}
        self.runs = [{new: run[old] for new, old in names.items() if old in run} for run in runs]
        self._attempts: dict[Form, _Attempt | None] = {}
        self.tried: list[Form] = []

    def solutions(self, levels: int) -> Iterator[Solution]:
        """Those that do not fail. What worked for a like node goes first, at any level."""
        forms = [form for form in self._original.forms() if (self.node.op_type, form) not in self.path]
        favourite = self.search.favourites.get(self.node.op_type)
        if favourite in forms and (attempt := self._attempt(favourite)):
            for level in range(1, levels + 1):
                yield from self._at(level, [attempt])
        attempts = sorted(filter(None, map(self._attempt, forms)), key=lambda attempt: attempt.cost)
        distinct = {attempt.patch.structure: attempt for attempt in attempts[::-1]}
        attempts = [attempt for attempt in attempts if distinct[attempt.patch.structure] is attempt]
        yield from self._at(1, attempts)
        # A form that avoids the operator has more likely left the fault behind.
        attempts.sort(key=lambda attempt: attempt.keeps_operator)
        if any(operator == self.node.op_type for operator, _ in self.path):
            attempts = [attempt for attempt in attempts if not attempt.keeps_operator]
        for level in range(2, levels + 1):
            yield from self._at(level, attempts)

    def is_same_as(self, other: Problem) -> bool:
        return self._original.structure == other._original.structure and identical(self.runs, other.runs)

    def _attempt(self, form: Form) -> _Attempt | None:
        if form not in self._attempts:
            patch = self._original.in_form(form)
            self._attempts[form] = None if patch is None else _Attempt(self, form, patch)
        return self._attempts[form]

    def _at(self, level: int, attempts: list[_Attempt]) -> Iterator[Solution]:
        for attempt in attempts:
            if self.search.is_spent:
                return
            if attempt.form not in self.tried:
                self.tried.append(attempt.form)
            solution = attempt.as_it_is if level == 1 else attempt.mended(level - 1)
            if solution and solution.grade:
                yield solution


class _Attempt:
    def __init__(self, problem: Problem, form: Form, patch: Patch) -> None:
        self._problem, self.form, self.patch = problem, form, patch
        self._step = problem.node.op_type, form
        self.cost = patch.cost + form.cost
        self.keeps_operator = bool(patch.model.find(problem.node.op_type))

    @functools.cached_property
    def _result(self) -> Result:
        return self._problem.judge(self.patch)

    @property
    def as_it_is(self) -> Solution:
        return Solution(self.patch, (self._step,), self._result.grade)

    @functools.cached_property
    def _inner(self) -> list[Problem]:
        """Its own nodes that fail alone or, if its results are right, that fall back."""
        problem, survey, found = self._problem, Survey(self.patch.model), []
        search, nodes = problem.search, [node for node in survey.graph if node.op_type != "Constant"]
        if self._result.grade:
            prefix = f"{problem.node.name}/"
            fallen = {name.removeprefix(prefix) for name in self._result.fallen}
            is_heir_fallen = problem.node.name in fallen
            nodes = [n for n in nodes if n.name in fallen or (is_heir_fallen and n.op_type == self._step[0])]
        try:
            runs = Values(survey, problem.runs, search.bench.targets).read_by(nodes) if nodes else []
        except ConformanceError:
            return []
        for node in nodes:
            if search.is_spent:
                return []
            trials = Trials(search.bench, survey.excerpt([node]), runs)
            if self._result.grade or not trials.as_it_is().grade:
                judge = functools.partial(trials.patched, node.name or "")
                found.append(Problem(search, survey, node, runs, judge, (*problem.path, self._step)))
        return [] if any(map(problem.is_same_as, found)) else found

    @functools.cached_property
    def _unfused(self) -> Solution | None:
        """No node of it fails alone, so the target may have fused them back into the faulty operator."""
        if self.keeps_operator or self._result.grade:
            return None
        survey, barrier = Survey(self.patch.model), all_forms()["barrier_after"]
        nodes = [node for node in survey.graph if node.op_type != "Constant" and node.successors()]
        for node in nodes[:: len(nodes) // _MOST_BARRIERS + 1][::-1]:
            inner = survey.patch(node)
            if self._problem.search.is_spent or not inner.forms() or not (guarded := inner.in_form(barrier)):
                continue
            model = self.patch.model.copy()
            guarded.put(model, node.name or "")
            if grade := self._problem.judge(patch := Patch(model)).grade:
                return Solution(patch, (self._step, (node.op_type, barrier)), grade)
        return None

    def mended(self, levels: int) -> Solution | None:
        if self._result.grade is Grade.PASSES:
            return None
        if not self._inner:
            return self._unfused if levels == 1 else None
        model, steps = self.patch.model.copy(), [self._step]
        for inner in self._inner:
            better = (found for found in inner.solutions(levels) if found.grade > self._result.grade)
            if (solution := next(better, None)) is None:
                return None
            inner.search.favourites.setdefault(*solution.steps[0])
            solution.patch.put(model, inner.node.name or "")
            steps += solution.steps
        patch = Patch(model)
        return Solution(patch, tuple(dict.fromkeys(steps)), self._problem.judge(patch).grade)
