"""The editor's exceptions."""


class ModelError(ValueError):
    """A model, or a change to one, is not valid."""


class ModelFileError(ModelError):
    """A model's file or its weights cannot be read or written as they are."""


class UnsafePathError(ModelFileError):
    """A model refers to a file outside its own folder."""
