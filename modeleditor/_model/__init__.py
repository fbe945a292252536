"""`Model`, and how it is shown."""

from modeleditor._model.model import load as load  # the name that a pickled model holds
