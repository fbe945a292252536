"""Strategies and an assertion for other projects' pytest suites."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._cases.case import Case
from ._cases.trial import Variation
from ._findings.examining import Subject, examine
from ._generators.drawing import draw_variation, trial_of
from ._targets import Target

if TYPE_CHECKING:
    from hypothesis.strategies import DrawFn, SearchStrategy

    from modeleditor_reports import Verdict


def variations(case: Case) -> SearchStrategy[Variation]:
    """The Hypothesis strategy for the circumstances of a case. It shrinks towards a plain run."""
    from hypothesis import strategies

    @strategies.composite
    def variation(draw: DrawFn) -> Variation:
        return draw_variation(lambda count: draw(strategies.integers(0, count - 1)), case)

    return variation()


def assert_conforms(
    target: Target, case: Case, variation: Variation | None = None, *, require_support: bool = False
) -> Verdict:
    """Run a case on an open target, and raise AssertionError if it is wrong, raises, crashes or hangs.

    Returns the verdict. With `require_support`, "unsupported" and "fell_back" raise too.
    """
    __tracebackhide__ = True
    result = examine(target, Subject(trial_of(case, variation or Variation())))
    if result.failed or (require_support and result.verdict in ("unsupported", "fell_back")):
        changes = result.outcome.variation.changes()
        circumstances = f" with {changes}" if changes else ""
        raise AssertionError(f"{target.name}: {result.verdict} on {case!r}{circumstances}: {result.message}")
    return result.verdict
