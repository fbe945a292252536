"""Targets: the things under test, each in a worker process of its own."""

from .backend import Backend, Outcome, Placement, Script
from .catalogue import target_names
from .workers.process import Target, open_target

__all__ = ["Backend", "Outcome", "Placement", "Script", "Target", "open_target", "target_names"]
