"""Says what a model must compute, how far a result may stray, and whether a target's does."""

from .expectation import Expectation, expect
from .judgement import Judgement, judge
from .precision import Arithmetic
from .walk import CannotEvaluate

__all__ = ["Arithmetic", "CannotEvaluate", "Expectation", "Judgement", "expect", "judge"]
