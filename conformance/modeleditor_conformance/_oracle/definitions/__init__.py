"""What each operator means, written from its specification in plain NumPy, one family to a module.

Nothing here may import the runtime or the editor: these definitions are the witnesses against them.
"""

import importlib
import pkgutil

from .registry import NotDefined, defaults_of, evaluate, is_defined

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["NotDefined", "defaults_of", "evaluate", "is_defined"]
