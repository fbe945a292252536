"""Varies a shrunk failure, to learn what its fault needs and which other failures share it."""

from .causes import with_causes_of_parts
from .explanations import explain, key_of
from .studying import UNREPEATABLE, Study, study, study_of_unrepeatable

__all__ = [
    "UNREPEATABLE",
    "Study",
    "explain",
    "key_of",
    "study",
    "study_of_unrepeatable",
    "with_causes_of_parts",
]
