"""Whether a repaired model still means what the original does, also on inputs that the search never saw."""

from __future__ import annotations

from modeleditor import Model

from ..._cases.trial import Feeds
from ..._errors import ResultsChanged
from ..._findings.examining import OracleFailure, Subject
from ..._oracle import judge
from ..original import RUN_ERRORS, Runner
from ..steps import Recipe
from ..verification import Verification, Verifier
from .checker import trial_of


def compare(original: Model, repaired: Model, feeds: Feeds, seed: int) -> Verification:
    """As for `simplify`. Raises `ResultsChanged`."""

    def on(given: Feeds | None) -> Verification:
        return Verifier(original, [], Recipe(original, {}, None), given, seed).verify(repaired)

    try:
        return on(feeds)
    except ResultsChanged:
        # Inputs that show a fault are often ill-conditioned, and then two right forms differ by more.
        if not _is_within_bounds(original, repaired, feeds):
            raise
    outcome = on(None)
    outcome.confirmed.append("on the inputs of the check, all outputs are within the original's bounds")
    return outcome


def _is_within_bounds(original: Model, repaired: Model, feeds: Feeds) -> bool:
    try:
        outputs = Runner(repaired).run(feeds)
        expectation = Subject(trial_of(original, feeds)).expectation
    except (OracleFailure, *RUN_ERRORS):
        return False
    return judge(expectation, [outputs[name] for name in expectation.names]).worst_ratio <= 1
