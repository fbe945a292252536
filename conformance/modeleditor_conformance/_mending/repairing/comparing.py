"""Whether a repaired model still means what the original does, also on inputs that the search never saw."""

from __future__ import annotations

from typing import Any

import numpy as np

from modeleditor import Model

from ..._cases.trial import Feeds
from ..._findings.examining import OracleFailure, Subject
from ..._oracle.estimate import distance, magnitude
from ..._oracle.judgement import judge_estimates
from ..original import Sample
from ..steps import Recipe
from ..verification import Verification, Verifier
from .checker import trial_of

# Of an output's largest element. The bounds of a deep model are so wide that they would excuse anything.
_MOST_EXCUSED = 0.02


def compare(original: Model, repaired: Model, feed_sets: list[Feeds], seed: int) -> Verification:
    """As for `simplify`. Raises `ResultsChanged`."""

    def is_within_bounds(sample: Sample, name: str, output: Any) -> bool:
        """Two right forms differ by more than a few roundings on long sums and ill-conditioned inputs."""
        expected = sample.outputs[name]
        if not isinstance(expected, np.ndarray) or expected.shape != np.shape(output):
            return False
        try:
            expectation = Subject(trial_of(original.extract(outputs=[name]), sample.feeds)).expectation
        except OracleFailure:
            return False
        with np.errstate(all="ignore"):
            is_near = distance(expected, output).max() <= _MOST_EXCUSED * magnitude(expected).max()
        return bool(is_near) and judge_estimates([name], expectation.estimates(), [output]).worst_ratio <= 1

    return Verifier(original, [], Recipe(original, {}, None), feed_sets, seed, is_within_bounds).verify(
        repaired
    )
