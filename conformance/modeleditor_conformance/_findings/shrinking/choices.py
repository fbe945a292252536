"""Hypothesis's shrinker, started from a recorded sequence of choices.

This is the only file that uses `hypothesis.internal`. The public API shrinks only what Hypothesis has drawn
itself: `@example` and `@reproduce_failure` do not shrink, and the database's entries have a private format.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

from hypothesis import HealthCheck, Phase, Verbosity, settings
from hypothesis.errors import FlakyStrategyDefinition
from hypothesis.internal.conjecture.data import ConjectureData, Status
from hypothesis.internal.conjecture.engine import ConjectureRunner, RunIsComplete
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.internal.escalation import InterestingOrigin

from ..._generators.drawing import Source

_SETTINGS = settings(
    database=None,
    deadline=None,
    phases=[Phase.shrink],
    max_examples=10**9,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
    backend="hypothesis",
)


class _PlainProvider(HypothesisProvider):
    """Leaves out the constants that Hypothesis collects from whichever modules are imported."""

    def _maybe_draw_constant(self, *arguments: object, **keywords: object) -> None:
        return None


def shrink_choices(choices: Sequence[int], still_fails: Callable[[Source], bool]) -> None:
    """Call `still_fails` with ever simpler sources, until none is left or it raises."""
    origin = InterestingOrigin.from_exception(AssertionError())

    raised: list[BaseException] = []

    def test(data: ConjectureData) -> None:
        try:
            failed = still_fails(lambda count: data.draw_integer(0, count - 1))
        except (Exception, KeyboardInterrupt) as error:
            raised.append(error)
            raise
        if failed:
            data.mark_interesting(origin)

    runner = ConjectureRunner(test, settings=_SETTINGS, random=random.Random(0), ignore_limits=True)
    runner.provider = _PlainProvider
    try:
        first = runner.cached_test_function(tuple(choices))
        if first.status is Status.INTERESTING:
            runner.shrink(first, lambda result: result.status is Status.INTERESTING)  # type: ignore[arg-type]
    except RunIsComplete:
        pass
    except FlakyStrategyDefinition:
        # Hypothesis takes a test that an exception cut short for one that draws inconsistently.
        if raised:
            raise raised[0] from None
        raise
