"""Choosing the sizes at which to try a model, and what the trials say together."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from modeleditor._editing.extraction import needed
from modeleditor._editing.sizes.facts import Fact
from modeleditor._editing.sizes.trial import Obstacle, SizeTrial, TrialStage
from modeleditor._graph.graphs import fed_inputs, reads
from modeleditor._graph.specs import Dim, Dims, Spec, spec_of

Axis = tuple[ir.Value, int]
_Sizes = dict[Axis, tuple[int, int | None]]  # the old size, and the new one unless it is free

_MAX_ATTEMPTS = 32  # at finding the other inputs that must change with this one
_STAND_INS = (64, 1, 224)  # for the dimensions that are free already
_FAR_APART = (7, 32, 64, 224, 448, 1024, 16384)


@dataclasses.dataclass
class Effect:
    obstacle: str | None = None  # a node that has the old size built in, and how
    # The axes of each value whose size may change, and the functions that such values pass through.
    axes: dict[ir.Value, set[int]] = dataclasses.field(default_factory=dict)
    functions: set[ir.OperatorIdentifier] = dataclasses.field(default_factory=set)


class _Attempt(NamedTuple):
    finding: Obstacle | None
    baseline: SizeTrial
    trials: list[SizeTrial]


class _SizeSearch:
    def __init__(self, model: ir.Model, *, exact: bool = False) -> None:
        self.stage = TrialStage(model, exact=exact)
        self.dims: dict[ir.Value, Dims] = {
            value: dims for value in fed_inputs(model.graph) if (dims := spec_of(value).dims) is not None
        }
        self._baselines: dict[frozenset[tuple[Axis, int]], tuple[SizeTrial, int]] = {}

    def axes(self) -> Iterator[tuple[Axis, Dim]]:
        return (((value, axis), dim) for value, dims in self.dims.items() for axis, dim in enumerate(dims))

    def named(self, name: Dim) -> set[Axis]:
        return {axis for axis, dim in self.axes() if isinstance(name, str) and dim == name}

    def inputs(self, sizes: Mapping[Axis, int], stand_in: int) -> dict[ir.Value, Fact]:
        facts = {}
        for value, dims in self.dims.items():
            # A model must work with its defaults, so they count as constants.
            default = None if value.const_value is None else self.stage.constant(value)
            known = dims if default is None else default.dims
            filled = (
                sizes.get((value, at), stand_in if not isinstance(d, int) else d)
                for at, d in enumerate(known)
            )
            spec = Spec(spec_of(value).kind, tuple(filled))
            is_constant = default is not None and default.spec == spec and not self.stage.exact
            facts[value] = default if default and is_constant else Fact(spec)
        return facts

    def baseline(self, olds: Mapping[Axis, int]) -> tuple[SizeTrial, int]:
        """The trial at the old sizes, and the size that suits the other free dimensions best."""
        key = frozenset(item for item in olds.items() if item[1] != self.dims[item[0][0]][item[0][1]])
        if key not in self._baselines:
            others = any(not isinstance(dim, int) and axis not in olds for axis, dim in self.axes())
            tried = []
            for size in dict.fromkeys((_STAND_INS[0], *olds.values(), *_STAND_INS)):
                tried.append((SizeTrial(self.stage, self.inputs(olds, size)), size))
                if not others or not tried[-1][0].failures:
                    break
            self._baselines[key] = min(tried, key=lambda item: len(item[0].failures))
        return self._baselines[key]

    def trial(self, sizes: Mapping[Axis, tuple[int, int]]) -> tuple[SizeTrial, SizeTrial]:
        baseline, stand_in = self.baseline({axis: old for axis, (old, _) in sizes.items()})
        changed = {value for value, _ in sizes}
        inputs = {
            value: fact if value in changed else baseline.facts[value] or fact
            for value, fact in self.inputs({axis: new for axis, (_, new) in sizes.items()}, stand_in).items()
        }
        return baseline, SizeTrial(self.stage, inputs, baseline, list(dict.fromkeys(sizes.values())))

    def attempt(self, sizes: _Sizes) -> _Attempt:
        """A new size must work. For a free one, two others must."""
        old, new = next(iter(sizes.values()))
        probes = _other_sizes(old) if new is None else [new]
        passed, failures = [], []
        for probe in probes:
            baseline, trial = self.trial(
                {axis: (a, probe if b is None else b) for axis, (a, b) in sizes.items()}
            )
            if not trial.findings:
                passed.append(trial)
            elif trial.findings[0].fails:
                failures.append(trial.findings[0])
            else:
                return _Attempt(trial.findings[0], baseline, [])
            if len(passed) == min(len(probes), 2):
                return _Attempt(None, baseline, passed)
        return _Attempt(failures[0], baseline, [])

    def search(self, sizes: _Sizes) -> _Attempt:
        """Inputs are changed one at a time, so the others may follow this one wherever that helps."""
        axis, change = next(iter(sizes.items()))
        first, tried = self.attempt(sizes), [sizes]
        finding = first.finding
        while finding is not None:
            furthest = sizes, finding
            for more in self._companions(axis, *change, finding.root):
                wider = {**sizes, **{other: change for other in more if other not in sizes}}
                if wider in tried or len(tried) > _MAX_ATTEMPTS:
                    continue
                tried.append(wider)
                outcome = self.attempt(wider)
                if outcome.finding is None:
                    return outcome
                if outcome.finding.step > furthest[1].step:
                    furthest = wider, outcome.finding
            if furthest[0] is sizes:
                break
            sizes, finding = furthest
        return first._replace(finding=finding)

    def _companions(self, changed: Axis, old: int, new: int | None, node: ir.Node) -> Iterator[set[Axis]]:
        """Sets of axes that could be the same dimension as the changed one, the likeliest first."""
        alike = [
            (value, at)
            for (value, at), dim in self.axes()
            if (dim in (old, new) or not isinstance(dim, int))
            and value.const_value is None
            and (value is not changed[0] or (old > 1 and new is None))
        ]
        upstream = set(needed(reads(node), set())[1])
        near = [axis for axis in alike if axis[0] in upstream and axis != changed]
        near.sort(key=lambda axis: axis[1] != changed[1])
        groups = [{axis for axis in alike if axis[1] == at} for _, at in near[:1]]
        groups.append({(value, at) for value, at in alike if self.dims[value][at] == old > 1})
        for value, at in near:
            groups.append({(v, a) for v, a in alike if (self.dims[v], a) == (self.dims[value], at)})
        for group in (*groups, *({axis} for axis in near)):
            yield group.union(*(self.named(self.dims[value][at]) for value, at in group))


def _other_sizes(old: int) -> list[int]:
    """Multiples suit strides, and smaller sizes a table of positions. A 1 would pass by broadcasting."""
    if old < 2:
        return [2, 3]
    smaller = (old // 2, 3 * old // 4) if old > 3 else (old + 1, old + 2)
    return list(dict.fromkeys((2 * old, 3 * old, *smaller)))


def _record(effect: Effect, baseline: SizeTrial, trial: SizeTrial) -> None:
    effect.functions |= trial.functions
    for value, fact in trial.facts.items():
        old = baseline.facts.get(value)
        if fact is None or old is None or fact is old:
            continue
        rank = len(spec_of(value).dims or ())
        comparable = rank == len(old.dims) == len(fact.dims)
        effect.axes.setdefault(value, set()).update(
            axis
            for axis in range(rank)
            if not comparable or fact.dims[axis] is None or old.dims[axis] != fact.dims[axis]
        )


def effect_of_resizing(model: ir.Model, source: ir.Value, dims: Dims) -> Effect:
    """What follows if an input's fixed sizes become others, or free."""
    search, effect = _SizeSearch(model), Effect()
    changes = [
        ((source, axis), old, new)
        for axis, (old, new) in enumerate(zip(search.dims[source], dims, strict=True))
        if isinstance(old, int) and old != new
    ]
    fixed: _Sizes = {axis: (old, new) for axis, old, new in changes if isinstance(new, int)}
    edits = [fixed] if fixed else []
    for axis, old, new in changes:
        if not isinstance(new, int):
            edits.append(dict.fromkeys((axis, *search.named(new)), (old, None)))
    for sizes in edits:
        finding, baseline, trials = search.search(sizes)
        if finding is not None:
            return Effect(finding.text)
        for trial in trials:
            _record(effect, baseline, trial)
    return effect


def entries_to_open(model: ir.Model, axes: Sequence[Axis], old: int) -> dict[ir.Node, int]:
    """The Reshape nodes that have these axes' size in a constant target, each with the entry that has it."""
    search = _SizeSearch(model)
    opened: dict[ir.Node, int] = {}
    search.stage.opened = opened
    search.search(dict.fromkeys(axes, (old, None)))
    return opened


def effect_of_feeding(model: ir.Model, given: Mapping[ir.Value, Dims | None]) -> Effect:
    """What follows if named dimensions feed a model's fixed sizes.

    A model that fails at other sizes says so when it runs. The obstacle here is one that does not.
    """
    search, effect = _SizeSearch(model), Effect()
    groups: dict[str, dict[Axis, tuple[int, int]]] = {}
    for value, dims in given.items():
        for axis, (old, name) in enumerate(zip(search.dims.get(value, ()), dims or (), strict=False)):
            if isinstance(old, int) and isinstance(name, str):
                groups.setdefault(name, {})[value, axis] = old, max(2 * old, 2)
    for name, sizes in groups.items():
        baseline, trial = search.trial(sizes)
        if not trial.findings:
            _record(effect, baseline, trial)
        elif not trial.findings[-1].fails:
            return Effect(f"{name!r} is free here, but {trial.findings[0].text}")
    return effect


def changes_between_rounds(model: ir.Model, result: ir.Value) -> bool:
    """Whether a result of a loop's body is seen to have another shape in the second round."""
    return result in _SizeSearch(model).baseline({})[0].unsteady


def two_baselines(
    model: ir.Model, olds: Mapping[Axis, int]
) -> tuple[TrialStage, tuple[SizeTrial, SizeTrial]]:
    """Trials at the old sizes that differ in the other free dimensions, and so show what depends on those."""
    search = _SizeSearch(model, exact=True)
    at = functools.cache(lambda size: SizeTrial(search.stage, search.inputs(olds, size)))
    if all(isinstance(dim, int) or axis in olds for axis, dim in search.axes()):
        return search.stage, (at(1), at(1))

    @functools.cache
    def flaws(size: int) -> int:
        lacking = [fact for fact in at(size).facts.values() if fact and not all(fact.dims)]
        return len(at(size).failures) + len(lacking)

    def best(sizes: Sequence[int]) -> int:
        return next((size for size in sizes if not flaws(size)), None) or min(sizes, key=flaws)

    # Far apart, so that a size which is clamped or rounded shows its dependence too.
    low = best(_FAR_APART)
    return search.stage, (at(low), at(best([size for size in reversed(_FAR_APART) if size != low])))
