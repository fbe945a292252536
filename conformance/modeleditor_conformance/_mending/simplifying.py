"""`simplify`: a smaller model that computes the same, with the evidence."""

from __future__ import annotations

import bisect
import functools
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import modeleditor
from modeleditor import Model, ModelError
from modeleditor_runtime.internal import SIMPLIFY_RULES

from .._check.feeding.input_files import Inputs
from .._check.specimen import Source
from .._errors import ConformanceError, ResultsChanged
from .steps import FOLDING, Axis, Recipe, require_known, value_names, with_interface
from .verification import Verification, Verifier


@dataclass(frozen=True)
class Simplification:
    """A simplified model, and the facts about it."""

    model: Model
    before: Counter[str]
    """How many nodes each operator had, in subgraphs too."""
    after: Counter[str]
    rules: Counter[str]
    """How often each rule fired."""
    confirmed: list[str]
    """What the comparison with the original showed."""
    unverified: list[str]
    """What it could not show, and why."""

    @property
    def verified(self) -> bool:
        return not self.unverified


def simplify(
    model: Source,
    *,
    dims: Mapping[str, int] | None = None,
    free: Mapping[Axis, str] | None = None,
    rename_dims: Mapping[str, str] | None = None,
    outputs: str | Sequence[str] = (),
    opset: int | None = None,
    plain: bool = False,
    skip: str | Collection[str] = (),
    verify: bool = True,
    inputs: Inputs | None = None,
    seed: int = 0,
) -> Simplification:
    """Simplify a copy of `model`, which shares its untouched weights, and verify it against the original.

    `dims` fixes named dimensions, `free` maps (input, axis) to the name of a dimension that is to take any
    size, and `rename_dims` maps old names to new. `outputs` are the values to keep, which may be inner ones.
    `plain` writes onnxruntime's own operators out as standard ones. `skip` names rules. `inputs` is a
    mapping or a .npz file; what it leaves out is made up from `seed`.

    Raises `ResultsChanged` if verification fails, `ConformanceError` for a bad option, and
    `modeleditor.ModelError` for a bad model or an edit that cannot be made.
    """
    skip = [skip] if isinstance(skip, str) else list(skip)
    require_known(skip, SIMPLIFY_RULES, "rule")
    dims, free = dims or {}, free or {}
    if both := [name for name in free.values() if name in dims]:
        raise ConformanceError(f"dimension {both[0]!r} is both freed and fixed; fix it in a second command")
    original = model if isinstance(model, Model) else modeleditor.load(model)
    kept = value_names(original, [outputs] if isinstance(outputs, str) else outputs)
    recipe = Recipe(with_interface(original, rename_dims or {}, dims, kept), free, opset, plain)
    result, fired = recipe.follow(skip)
    outcome = Verification(gaps=["verification was switched off"])
    if verify:
        verifier = Verifier(original, kept, recipe, inputs, seed)
        try:
            outcome = verifier.verify(result)
        except ResultsChanged as failure:
            raise _with_blame(
                failure, lambda more: verifier.verify(recipe.follow([*skip, *more])[0])
            ) from None
    return Simplification(result, _census(original), _census(result), fired, outcome.confirmed, outcome.gaps)


def _census(model: Model) -> Counter[str]:
    return Counter(f"{node.domain}.{node.op_type}".lstrip(".") for node in model.find())


def _with_blame(
    failure: ResultsChanged, verify_without: Callable[[Collection[str]], object]
) -> ResultsChanged:
    """Bisect from the last rule backwards: the first ones, such as folding, only let a faulty one fire."""

    @functools.cache
    def passes(skipped: frozenset[str]) -> bool:
        try:
            verify_without(skipped)
        except (ResultsChanged, ModelError):
            return False
        return True

    rules = list(SIMPLIFY_RULES)[::-1]
    if not passes(frozenset(rules)):
        rules = [rule for rule in rules if rule not in FOLDING]  # which freeing or conversion may need
    if not passes(frozenset(rules)):
        return ResultsChanged(f"{failure}\nSkipping rules does not mend it")
    blamed: list[str] = []
    while not blamed or not passes(frozenset(blamed)):
        last = bisect.bisect_left(
            range(len(rules)), True, key=lambda i: passes(frozenset(blamed + rules[: i + 1]))
        )
        blamed.append(rules[last])
        rules = rules[:last]
    options = " ".join(f"--skip {rule}" for rule in blamed)
    return ResultsChanged(f"{failure}\nIt passes with {options}", tuple(blamed))
