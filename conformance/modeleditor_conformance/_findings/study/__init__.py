"""Varies a shrunk failure, to learn what its fault needs and which other failures share it."""

from .causes import Study, study

__all__ = ["Study", "study"]
