"""For the modules that an entry point in the group `modeleditor.generators` names."""

from ._generators.draft import Draft
from ._generators.registry import generator
from ._oracle.definitions.registry import define

__all__ = ["Draft", "define", "generator"]
