"""The editor's exceptions."""

from modeleditor._terminal import printable


class ModelError(ValueError):
    """A model, or a change to one, is not valid."""

    def __str__(self) -> str:
        return printable(super().__str__(), keep="\n")


class ModelFileError(ModelError):
    """A model's file or its weights cannot be read or written as they are."""


class UnsafePathError(ModelFileError):
    """A model refers to a file outside its own folder."""
