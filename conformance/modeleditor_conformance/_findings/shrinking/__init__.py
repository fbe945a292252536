"""Making a failure small: its variation, its graph, its generator's choices, its shapes and its values."""

from .shrinker import Shrinker

__all__ = ["Shrinker"]
