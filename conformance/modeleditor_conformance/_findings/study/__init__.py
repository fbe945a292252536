"""Varies a shrunk failure, to learn what its fault needs and which other failures share it."""

from .causes import Study, study, with_causes_of_parts
from .explanations import explain, key_of

__all__ = ["Study", "explain", "key_of", "study", "with_causes_of_parts"]
