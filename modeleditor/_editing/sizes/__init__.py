"""Finding out whether a model still works when an input has another size.

The graph is tried on shapes alone, at the old size and at others, and the trials are compared node by node.
"""

from modeleditor._editing.sizes.search import (
    Effect,
    changes_between_rounds,
    effect_of_feeding,
    effect_of_resizing,
)

__all__ = ["Effect", "changes_between_rounds", "effect_of_feeding", "effect_of_resizing"]
