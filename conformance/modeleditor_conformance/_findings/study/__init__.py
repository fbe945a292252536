"""Varies a shrunk failure, to learn what its fault needs and which other failures share it."""

from .causes import Study, study, with_causes_of_parts

__all__ = ["Study", "study", "with_causes_of_parts"]
